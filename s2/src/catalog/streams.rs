//! Creating, listing, configuring and deleting streams.

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use nova_model::{Api, Error, ErrorKind, List, NewStream, Op, StreamKey, StreamName, StreamRef};
use s2_api::v1::config::{StreamConfig, StreamReconfiguration};
use s2_api::v1::stream::{CreateStreamRequest, ListStreamsResponse, StreamInfo};

use super::{
    ListQuery, config, conflict_when_missing, created, date, ensured, first_shown, request_digest,
};
use crate::caller::Caller;
use crate::extract::{Basin, Fields, OnStream, Query};
use crate::failure::{Failure, Result};

/// `None` for a key that has no name left without the token's prefix.
fn info(caller_prefix: &str, key: &StreamKey, created_ms: u64) -> Option<StreamInfo> {
    let name = key.as_str().strip_prefix(caller_prefix)?.parse().ok()?;
    Some(StreamInfo { name, created_at: date(created_ms), deleted_at: None, cipher: None })
}

fn new_stream(config: Option<StreamConfig>) -> Result<NewStream> {
    config::new_stream(config.unwrap_or_default().try_into()?)
}

pub async fn list(
    caller: Caller,
    Basin(bucket): Basin,
    Query(query): Query<ListQuery>,
) -> Result<Json<ListStreamsResponse>> {
    let (mut list, prefix) = (List::from(query), caller.hidden_prefix());
    list.prefix.insert_str(0, prefix);
    list.after.insert_str(0, prefix);
    let keys = |list| caller.access.list_streams(bucket.clone(), list);
    let show = |keys| async {
        let dated = caller.discreetly(caller.edge.star.date_streams(&bucket, keys)).await?;
        Ok(dated.iter().filter_map(|(key, ms)| info(prefix, key, *ms)).collect())
    };
    let (streams, has_more) = first_shown(list, keys, show).await.map_err(Failure::of_basin)?;
    Ok(Json(ListStreamsResponse { streams, has_more }))
}

pub async fn create(
    caller: Caller,
    Basin(bucket): Basin,
    headers: HeaderMap,
    Fields(CreateStreamRequest { stream, config }): Fields<CreateStreamRequest>,
) -> Result<Response> {
    let name = StreamName { bucket, key: caller.key(&stream)? };
    let star = caller.star_for_stream(Op::CreateStream, &name)?;
    let new = NewStream { request: request_digest(&headers, &config)?, ..new_stream(config)? };
    let made =
        caller.discreetly(star.provide_stream(&name, &new)).await.map_err(Failure::of_basin)?;
    Ok(created(made, info(caller.hidden_prefix(), &name.key, made.at_ms)))
}

pub async fn ensure(
    OnStream(caller, name): OnStream,
    Fields(config): Fields<Option<StreamConfig>>,
) -> Result<Response> {
    let (star, new) = (caller.star_for_stream(Op::CreateStream, &name)?, new_stream(config)?);
    let info = |created_ms| info(caller.hidden_prefix(), &name.key, created_ms);
    match caller.discreetly(star.provide_stream(&name, &new)).await {
        Ok(made) => return Ok(created(made, info(made.at_ms))),
        Err(error) if error.kind == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(Failure::of_basin(error)),
    }
    let (basin, found, dated) = futures::try_join!(
        star.bucket_settings(&name.bucket),
        star.get_stream(name.clone().into()),
        star.date_streams(&name.bucket, vec![name.key.clone()]),
    )
    .map_err(|error| conflict_when_missing(caller.access.discreet(error)))?;
    let gone = || conflict_when_missing(Error::not_found(format!("{name} has just been deleted")));
    let (_, created_ms) = dated.into_iter().next().ok_or_else(gone)?;
    // A default that nobody chose must not cost a stream its history.
    let both = new.fallback_retention_seconds.zip(found.config.retention_seconds);
    let fallback_retention_seconds = both.map(|(default, current)| default.max(current));
    let wanted = basin.config_of(&NewStream { fallback_retention_seconds, ..new });
    let patch = config::whole_patch(&wanted)?;
    let differs = patch.applied_to(&found.config) != found.config;
    if differs {
        let stream = StreamRef { name: found.name, id: Some(found.stream_id) };
        caller.access.update_stream(stream, patch).await.map_err(conflict_when_missing)?;
    }
    Ok(ensured(differs, info(created_ms)))
}

pub async fn get(OnStream(caller, name): OnStream) -> Result<Json<StreamConfig>> {
    match caller.access.get_stream(name.clone().into()).await {
        Ok(found) => Ok(Json(config::of_stream(&found.config).into())),
        Err(error) => Err(caller.explain(&name, error).await),
    }
}

pub async fn reconfigure(
    OnStream(caller, name): OnStream,
    Fields(change): Fields<StreamReconfiguration>,
) -> Result<Json<StreamConfig>> {
    caller.permit(Op::UpdateStream, &name)?;
    let basin = caller.basin_settings(&name.bucket).await?;
    let patch = config::patch_of_change(change.try_into()?, &basin)?;
    let changed = caller.access.update_stream(name.into(), patch).await?;
    Ok(Json(config::of_stream(&changed.config).into()))
}

pub async fn delete(OnStream(caller, name): OnStream) -> Result<StatusCode> {
    match caller.access.delete_stream(name.clone().into()).await {
        Ok(()) => Ok(StatusCode::ACCEPTED),
        Err(error) => Err(caller.explain(&name, error).await),
    }
}
