//! S2's v1 API, translated onto a star. Basins are buckets, and the streams are the same streams.
//!
//! `s2-api` gives the types of everything but records, which go straight between the wire and a
//! batch. `docs/s2.md` lists what differs from S2.

mod caller;
mod catalog;
mod extract;
mod failure;
mod records;
mod wire;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, delete, get};
use nova_runtime_real::server::{Edge, Service};
use s2_api::v1::error::ErrorCode;

use self::caller::Caller;
use self::catalog::{basins, streams, tokens};
use self::failure::{Failure, Result};

const HEALTH_PATH: &str = "/health";

/// Every handler but the health check's takes a [`Caller`] first, which checks the token.
pub fn service(edge: Arc<Edge>) -> Service {
    let basin =
        get(basins::get).put(basins::ensure).patch(basins::reconfigure).delete(basins::delete);
    let stream =
        get(streams::get).put(streams::ensure).patch(streams::reconfigure).delete(streams::delete);
    let router = Router::new()
        .route("/v1/basins", get(basins::list).post(basins::create))
        .route("/v1/basins/{basin}", basin)
        .route("/v1/streams", get(streams::list).post(streams::create))
        .route("/v1/streams/{stream}", stream)
        .route("/v1/streams/{stream}/records", get(records::read).post(records::append))
        .route("/v1/streams/{stream}/records/tail", get(records::check_tail))
        .route("/v1/access-tokens", get(tokens::list).post(tokens::issue))
        .route("/v1/access-tokens/{id}", delete(tokens::revoke))
        .route("/v1/metrics", any(no_metrics))
        .route("/v1/metrics/{*names}", any(no_metrics))
        .route("/v1/locations", any(no_locations))
        .route("/v1/locations/default", any(no_locations))
        .route(HEALTH_PATH, get(health))
        .fallback(unknown_route)
        .method_not_allowed_fallback(wrong_method)
        .with_state(edge);
    Service {
        router,
        refusal: |error| Failure::from(error).into_response(),
        health_path: HEALTH_PATH,
    }
}

async fn health(edge: State<Arc<Edge>>) -> Result<&'static str> {
    edge.check_ready()?;
    Ok("OK")
}

async fn no_metrics(_: Caller) -> Failure {
    Failure::unsupported("usage metrics: scrape /metrics on its own port")
}

async fn no_locations(_: Caller) -> Failure {
    Failure::no_locations()
}

async fn unknown_route(_: Caller, uri: Uri) -> Response {
    let message = format!("S2's API has no route {:?}: encode a / in a name as %2F", uri.path());
    (StatusCode::NOT_FOUND, Failure::new(ErrorCode::BadPath, message)).into_response()
}

async fn wrong_method(_: Caller) -> Response {
    let message = "this route does not take this method: the Allow header lists its methods";
    (StatusCode::METHOD_NOT_ALLOWED, Failure::new(ErrorCode::BadPath, message)).into_response()
}
