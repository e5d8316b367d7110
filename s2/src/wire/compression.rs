//! gzip and zstd, for bodies and for a session's messages.

use std::io::{self, Read, Write};

use axum::http::HeaderMap;
use axum::http::header::CONTENT_ENCODING;
use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use nova_model::{Error, ErrorKind};
use nova_runtime_real::ENCODED_BATCH_BYTES_MAX;
use s2_api::v1::error::ErrorCode;
pub use s2_api::v1::stream::s2s::CompressionAlgorithm as Algorithm;

use crate::failure::{Failure, Result};

/// Anything smaller is sent as it is.
const COMPRESSED_BYTES_MIN: usize = 1024;
/// 8 MiB, which is the most that zstd may ask of a decoder over HTTP (RFC 9659).
const ZSTD_WINDOW_LOG_MAX: u32 = 23;
const ZSTD_FASTEST_LEVEL: i32 = 1;

pub fn name(algorithm: Algorithm) -> &'static str {
    match algorithm {
        Algorithm::None => "identity",
        Algorithm::Zstd => "zstd",
        Algorithm::Gzip => "gzip",
    }
}

pub fn of_body(headers: &HeaderMap) -> Result<Algorithm> {
    let Some(given) = headers.get(CONTENT_ENCODING) else { return Ok(Algorithm::None) };
    let is_given = |it: &Algorithm| given.as_bytes().eq_ignore_ascii_case(name(*it).as_bytes());
    [Algorithm::None, Algorithm::Zstd, Algorithm::Gzip].into_iter().find(is_given).ok_or_else(
        || {
            Failure::new(
                ErrorCode::BadHeader,
                format!("content-encoding is gzip or zstd, not {given:?}"),
            )
        },
    )
}

/// The least room for an append. The length of what is compressed says nothing of its batch's.
pub fn room_min(algorithm: Algorithm) -> usize {
    if algorithm == Algorithm::None { 0 } else { ENCODED_BATCH_BYTES_MAX }
}

/// Stops as soon as the result passes `limit`.
pub fn expand(algorithm: Algorithm, bytes: Bytes, limit: usize) -> nova_model::Result<Bytes> {
    let mut expanded = Vec::new();
    let mut read =
        |decoder: &mut dyn Read| decoder.take(limit as u64 + 1).read_to_end(&mut expanded);
    let length = match algorithm {
        Algorithm::None => return Ok(bytes),
        Algorithm::Gzip => read(&mut MultiGzDecoder::new(&bytes[..])),
        Algorithm::Zstd => zstd::Decoder::with_buffer(&bytes[..]).and_then(|mut decoder| {
            decoder.window_log_max(ZSTD_WINDOW_LOG_MAX)?;
            read(&mut decoder)
        }),
    };
    match length {
        Ok(length) if length <= limit => Ok(expanded.into()),
        Ok(_) => {
            Err(Error::new(ErrorKind::TooLarge, format!("it decompresses to over {limit} bytes")))
        }
        Err(cause) => Err(Error::invalid(format!("it is not valid {}: {cause}", name(algorithm)))),
    }
}

/// `None` if the bytes had better go as they are.
pub fn shrink(algorithm: Algorithm, bytes: &[u8]) -> Option<Vec<u8>> {
    let gzip = || -> io::Result<_> {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes)?;
        encoder.finish()
    };
    let shrunk = match algorithm {
        _ if bytes.len() < COMPRESSED_BYTES_MIN => return None,
        Algorithm::None => return None,
        Algorithm::Gzip => gzip(),
        Algorithm::Zstd => zstd::bulk::compress(bytes, ZSTD_FASTEST_LEVEL),
    };
    let mut shrunk = shrunk.ok().filter(|shrunk| shrunk.len() < bytes.len())?;
    // Budgets count an answer by its length.
    shrunk.shrink_to_fit();
    Some(shrunk)
}
