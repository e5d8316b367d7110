//! Basins, streams and access tokens.

pub mod basins;
pub mod config;
pub mod scope;
pub mod streams;
pub mod tokens;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use nova_model::{Created, List, Listing, RequestDigest};
use s2_api::v1::error::ErrorCode;
use s2_common::resources::{PROVISION_RESULT_HEADER, RequestToken};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::extract::header;
use crate::failure::{Failure, Result};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ListQuery {
    prefix: String,
    start_after: String,
    /// 0 is the default.
    limit: u64,
}

impl From<ListQuery> for List {
    fn from(ListQuery { prefix, start_after, limit }: ListQuery) -> Self {
        Self { prefix, after: start_after, limit: (limit > 0).then_some(limit) }
    }
}

/// The first page that has anything to show, and whether there are more. An SDK goes on from a
/// page's last name, so it would take an empty one for the end.
async fn first_shown<N: ToString, T, Names, Shown>(
    mut list: List,
    names: impl Fn(List) -> Names,
    show: impl Fn(Vec<N>) -> Shown,
) -> nova_model::Result<(Vec<T>, bool)>
where
    Names: Future<Output = nova_model::Result<Listing<N>>>,
    Shown: Future<Output = nova_model::Result<Vec<T>>>,
{
    loop {
        let Listing { names, has_more } = names(list.clone()).await?;
        let last = names.last().filter(|_| has_more).map(N::to_string);
        let shown = show(names).await?;
        match last {
            Some(last) if shown.is_empty() => list.after = last,
            _ => return Ok((shown, has_more)),
        }
    }
}

/// A retry is a create with the same token and the same config.
fn request_digest(headers: &HeaderMap, config: &impl Serialize) -> Result<Option<RequestDigest>> {
    Ok(header::<RequestToken>(headers, "s2-request-token")?.map(|token| {
        let request = serde_json::to_vec(&(token, config)).expect("plain data encodes");
        let mut digest = [0; 16];
        blake3::Hasher::new().update(&request).finalize_xof().fill(&mut digest);
        RequestDigest(u128::from_be_bytes(digest))
    }))
}

fn date(ms: u64) -> OffsetDateTime {
    let since_1970 = time::Duration::milliseconds(ms.try_into().unwrap_or(i64::MAX));
    OffsetDateTime::UNIX_EPOCH.saturating_add(since_1970)
}

fn created(Created { is_new, .. }: Created, info: impl Serialize) -> Response {
    provided(StatusCode::CREATED, if is_new { "created" } else { "noop" }, info)
}

/// The answer to an ensure of something that existed.
fn ensured(was_changed: bool, info: impl Serialize) -> Response {
    provided(StatusCode::OK, if was_changed { "updated" } else { "noop" }, info)
}

fn provided(status: StatusCode, outcome: &'static str, info: impl Serialize) -> Response {
    (status, [(PROVISION_RESULT_HEADER.clone(), outcome)], Json(info)).into_response()
}

/// For an ensure whose subject was deleted under it. A retry will create it.
fn conflict_when_missing(error: nova_model::Error) -> Failure {
    Failure::when_missing(ErrorCode::TransactionConflict)(error)
}
