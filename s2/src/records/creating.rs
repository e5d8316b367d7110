//! Streams that a request creates by using them.

use axum::http::HeaderMap;
use nova_model::{ErrorKind, NewStream, StreamName, StreamRef};
use s2_api::v1::config::StreamConfigHeader;

use crate::caller::Caller;
use crate::catalog::config;
use crate::extract::header;
use crate::failure::{Failure, Result};

/// The stream that the request creates, if it is missing and its basin says so.
pub fn stream_to_create(headers: &HeaderMap) -> Result<NewStream> {
    // Ignoring it would store in the clear what its sender takes to be encrypted.
    if headers.contains_key("s2-encryption-key") {
        return Err(Failure::no_encryption());
    }
    let given: Option<StreamConfigHeader> = header(headers, "s2-stream-config")?;
    config::new_stream(given.map(|given| given.0).unwrap_or_default())
}

/// Creates the stream and tries again, if it is missing and its basin says so. Only a token that
/// may read the stream is told that it is missing.
pub async fn creating_on_read<T, F: Future<Output = nova_model::Result<T>>>(
    caller: &Caller,
    name: &StreamName,
    new: &NewStream,
    attempt: impl Fn(StreamRef) -> F,
) -> Result<T> {
    let missing = match attempt(name.clone().into()).await {
        Err(error) if error.kind == ErrorKind::NotFound => error,
        result => return Ok(result?),
    };
    // Boxed, because it is rare and large.
    Box::pin(async {
        let star = &caller.edge.star;
        if !caller.basin_settings(&name.bucket).await?.create_on_read {
            return Err(missing.into());
        }
        caller.permit_config(name, new)?;
        caller.discreetly(star.create_for_use(name, new)).await.map_err(Failure::of_basin)?;
        Ok(attempt(name.clone().into()).await?)
    })
    .await
}
