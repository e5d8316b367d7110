//! The routes that tell about the star itself.

use std::sync::LazyLock;

use axum::Json;
use nova_model::{Api, Fleet};

use super::extract::{Caller, Nothing, Query};
use super::openapi::Document;
use super::{Answer, Failure, Shared, routes};

pub(super) async fn fleet(caller: Caller, _: Query<Nothing>) -> Answer<Fleet> {
    Ok(Json(caller.fleet().await?))
}

pub(super) async fn openapi(_: Caller) -> Document {
    static DOCUMENT: LazyLock<Document> = LazyLock::new(|| routes::all().into_document());
    DOCUMENT.clone()
}

/// It asks nothing of the store: a restart would not cure an outage.
pub(super) async fn health() -> &'static str {
    "ok\n"
}

pub(super) async fn readiness(edge: Shared) -> Result<&'static str, Failure> {
    edge.check_ready()?;
    Ok("ready\n")
}
