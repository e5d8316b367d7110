//! The parts of a request. Unknown fields are ignored, as S2 ignores them.

use std::fmt::Display;
use std::str::FromStr;

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use nova_model::{BucketName, StreamName};
use nova_runtime_real::server::{SMALL_BODY_BYTES_MAX, read_body};
use nova_runtime_real::without_bom;
use s2_api::v1::error::ErrorCode;
use serde::de::DeserializeOwned;

use crate::caller::Caller;
use crate::failure::{Failure, Result};
use crate::wire::compression;

/// The `S2-Basin` header. It may name any bucket, even one whose name S2 would not allow.
pub struct Basin(pub BucketName);

/// The one name in the path.
pub struct Segment<T>(pub T);

/// A caller, and the stream that its path and `S2-Basin` name.
pub struct OnStream(pub Caller, pub StreamName);

pub struct Query<T>(pub T);

/// A small JSON body. An empty one is `null`.
pub struct Fields<T>(pub T);

pub fn header<T: FromStr<Err: Display>>(
    headers: &HeaderMap,
    name: &'static str,
) -> Result<Option<T>> {
    let refusal =
        |cause: &dyn Display| Failure::new(ErrorCode::BadHeader, format!("{name}: {cause}"));
    let Some(value) = headers.get(name) else { return Ok(None) };
    let text = value.to_str().map_err(|cause| refusal(&cause))?;
    text.parse().map(Some).map_err(|cause| refusal(&cause))
}

pub fn query<T: DeserializeOwned>(parts: &Parts) -> Result<T> {
    serde_urlencoded::from_str(parts.uri.query().unwrap_or_default())
        .map_err(|cause| Failure::new(ErrorCode::BadQuery, format!("in the query: {cause}")))
}

fn bad_path(cause: impl Display) -> Failure {
    Failure::new(ErrorCode::BadPath, format!("in the path: {cause}"))
}

impl<S: Sync> FromRequestParts<S> for Basin {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let missing = || Failure::new(ErrorCode::BadHeader, "name the basin in an S2-Basin header");
        header(&parts.headers, "s2-basin")?.map(Self).ok_or_else(missing)
    }
}

impl<S: Send + Sync, T: FromStr<Err: Display>> FromRequestParts<S> for Segment<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Path(text) =
            Path::<String>::from_request_parts(parts, state).await.map_err(bad_path)?;
        text.parse().map(Self).map_err(bad_path)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for OnStream
where
    Caller: FromRequestParts<S, Rejection = Failure>,
{
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let caller = Caller::from_request_parts(parts, state).await?;
        let Basin(bucket) = Basin::from_request_parts(parts, state).await?;
        let Path(text) =
            Path::<String>::from_request_parts(parts, state).await.map_err(bad_path)?;
        let key = caller.key(&text).map_err(bad_path)?;
        Ok(Self(caller, StreamName { bucket, key }))
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        query(parts).map(Self)
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Fields<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let algorithm = compression::of_body(request.headers())?;
        let body = read_body(request.into_body(), SMALL_BODY_BYTES_MAX).await?;
        let body = compression::expand(algorithm, body, SMALL_BODY_BYTES_MAX)?;
        let json = without_bom(&body);
        serde_json::from_slice(if json.is_empty() { b"null" } else { json })
            .map(Self)
            .map_err(|cause| Failure::new(ErrorCode::BadJson, format!("in the body: {cause}")))
    }
}
