//! Basins, which are buckets.

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use nova_model::{Api, BucketName, BucketSettings, Error, ErrorKind, Op};
use s2_api::v1::basin::{
    BasinInfo, BasinState, CreateBasinRequest, EnsureBasinRequest, ListBasinsResponse,
};
use s2_api::v1::config::{BasinConfig, BasinReconfiguration};
use s2_common::basin::BasinName;
use s2_common::config as s2;
use s2_common::location::LocationName;

use super::{
    ListQuery, config, conflict_when_missing, created, date, ensured, first_shown, request_digest,
};
use crate::caller::Caller;
use crate::extract::{Fields, Query, Segment};
use crate::failure::{Failure, Result};

fn info(name: BasinName, created_ms: u64) -> BasinInfo {
    let created_at = date(created_ms);
    BasinInfo { name, location: None, created_at, deleted_at: None, state: BasinState::Active }
}

fn checked(config: Option<BasinConfig>, location: Option<LocationName>) -> Result<s2::BasinConfig> {
    if location.is_some() {
        return Err(Failure::no_locations());
    }
    Ok(config.map(TryInto::try_into).transpose()?.unwrap_or_default())
}

/// Buckets whose names S2 does not allow are left out, since one would fail an SDK's whole list.
pub async fn list(
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Result<Json<ListBasinsResponse>> {
    let show = |buckets| async {
        let dated = caller.discreetly(caller.edge.star.date_buckets(buckets)).await?.into_iter();
        Ok(dated.filter_map(|(name, ms)| Some(info(name.as_str().parse().ok()?, ms))).collect())
    };
    let (basins, has_more) =
        first_shown(query.into(), |list| caller.access.list_buckets(list), show).await?;
    Ok(Json(ListBasinsResponse { basins, has_more }))
}

pub async fn create(
    caller: Caller,
    headers: HeaderMap,
    Fields(CreateBasinRequest { basin, config, location }): Fields<CreateBasinRequest>,
) -> Result<Response> {
    let (bucket, request) = (basin.parse()?, request_digest(&headers, &config)?);
    let star = caller.star_for_bucket(Op::CreateBucket, &bucket)?;
    let settings = config::settings_of(checked(config, location)?, &BucketSettings::default())?;
    let made = caller.discreetly(star.provide_bucket(&bucket, settings, request)).await?;
    Ok(created(made, info(basin, made.at_ms)))
}

pub async fn ensure(
    caller: Caller,
    Segment(basin): Segment<BasinName>,
    Fields(request): Fields<Option<EnsureBasinRequest>>,
) -> Result<Response> {
    let bucket = basin.parse()?;
    let star = caller.star_for_bucket(Op::CreateBucket, &bucket)?;
    let wanted = request.map(|it| checked(it.config, it.location)).transpose()?.unwrap_or_default();
    let settings = config::settings_of(wanted.clone(), &BucketSettings::default())?;
    match caller.discreetly(star.provide_bucket(&bucket, settings, None)).await {
        Ok(made) => return Ok(created(made, info(basin, made.at_ms))),
        Err(error) if error.kind == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    let edit = |old: &BucketSettings| {
        let new = config::settings_of(wanted.clone(), old).expect("it was checked above");
        if new != *old {
            caller.access.permit(Op::UpdateBucket, Some(&bucket), None)?;
        }
        Ok::<_, Error>(new)
    };
    let (old, new) =
        caller.discreetly(star.edit_bucket(&bucket, edit)).await.map_err(conflict_when_missing)?;
    Ok(ensured(new != old.settings, info(basin, old.created_ms)))
}

pub async fn get(
    caller: Caller,
    Segment(bucket): Segment<BucketName>,
) -> Result<Json<BasinConfig>> {
    caller.access.permit(Op::GetBucket, Some(&bucket), None)?;
    Ok(Json(config::of_basin(&caller.basin_settings(&bucket).await?).into()))
}

pub async fn reconfigure(
    caller: Caller,
    Segment(bucket): Segment<BucketName>,
    Fields(change): Fields<BasinReconfiguration>,
) -> Result<Json<BasinConfig>> {
    let star = caller.star_for_bucket(Op::UpdateBucket, &bucket)?;
    let change = s2::BasinReconfiguration::try_from(change)?;
    let changed = |old: &BucketSettings| {
        config::settings_of(config::of_basin(old).reconfigure(change.clone()), old)
    };
    // Only what the change itself names can be refused, whatever it is applied to.
    changed(&BucketSettings::default())?;
    let edit = |old: &BucketSettings| Ok(changed(old).expect("it was checked above"));
    let (_, new) =
        caller.discreetly(star.edit_bucket(&bucket, edit)).await.map_err(Failure::of_basin)?;
    Ok(Json(config::of_basin(&new).into()))
}

pub async fn delete(caller: Caller, Segment(bucket): Segment<BucketName>) -> Result<StatusCode> {
    caller.access.delete_bucket(bucket, true).await.map_err(Failure::of_basin)?;
    Ok(StatusCode::ACCEPTED)
}
