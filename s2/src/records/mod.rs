//! Appends, reads and tails.

mod append;
mod append_session;
mod creating;
mod extent;
mod read;
mod subscription;

use std::convert::Infallible;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue};
use axum::response::Response;
use bytes::Bytes;
use futures::{Stream, StreamExt};
use s2_api::data::Format;

pub use self::append::append;
pub use self::read::{check_tail, read};
use crate::extract::header;
use crate::failure::Result;
use crate::wire::{frame, proto};

const EVENTS_MEDIA_TYPE: &str = "text/event-stream";

#[derive(Clone, Copy)]
enum Media {
    Json(Format),
    Proto,
    Events(Format),
    Session,
}

impl Media {
    /// By the first media type in a header. JSON is the default.
    fn in_header(headers: &HeaderMap, name: HeaderName) -> Result<Self> {
        let text = headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let first = text.split([',', ';']).next().unwrap_or_default().trim();
        let is = |media_type| first.eq_ignore_ascii_case(media_type);
        if is(frame::MEDIA_TYPE) {
            return Ok(Self::Session);
        }
        if is(proto::MEDIA_TYPE) || is("application/x-protobuf") {
            return Ok(Self::Proto);
        }
        let format = header(headers, "s2-format")?.unwrap_or_default();
        Ok(if is(EVENTS_MEDIA_TYPE) { Self::Events(format) } else { Self::Json(format) })
    }
}

fn respond(media_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

fn respond_in_chunks(
    media_type: &'static str,
    chunks: impl Stream<Item = Bytes> + Send + 'static,
) -> Response {
    let mut response = respond(media_type, Body::from_stream(chunks.map(Ok::<_, Infallible>)));
    // Proxies would otherwise hold chunks back, to buffer or to compress them.
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}
