//! What every request meets first, on any of a star's ports.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use hyper::StatusCode;
use nova_model::{Error, ErrorKind};
use tower::ServiceExt;

use super::Edge;

/// Of the path, the query, and the headers' names and values.
pub(super) const HEAD_BYTES_MAX: usize = 16 << 10;
pub(super) const HEADERS_MAX: usize = 100;

/// Another API, on a port of its own. It checks tokens itself.
#[derive(Clone)]
pub struct Service {
    pub router: axum::Router,
    /// The API's form of an error that keeps a request from its router.
    pub refusal: fn(Error) -> Response,
    /// It is answered even when other requests are shed.
    pub health_path: &'static str,
}

/// What serves a port.
pub(super) trait Handler: Clone + Send + Sync + 'static {
    /// `refusal` is why the request should be turned away, if it should.
    fn answer(
        self,
        edge: &Edge,
        request: Request,
        refusal: Option<Error>,
    ) -> impl Future<Output = Response> + Send;
}

impl Handler for Service {
    async fn answer(self, edge: &Edge, request: Request, refusal: Option<Error>) -> Response {
        let is_vital = request.uri().path() == self.health_path;
        match edge.enter_request(&request, is_vital, refusal) {
            Ok(_place) => self.router.oneshot(request).await.into_response(),
            Err(error) => (self.refusal)(error),
        }
    }
}

pub(super) async fn answer(
    edge: Arc<Edge>,
    handler: impl Handler,
    mut request: Request,
    shed: Option<Error>,
) -> Response {
    let origins = &edge.options.cors_origins;
    if let Some(response) = origins.preflight(&request) {
        return response;
    }
    let oversized = oversized_head(&request);
    let (is_oversized, page) = (oversized.is_some(), origins.admit(&mut request));
    let mut response = handler.answer(&edge, request, oversized.or(shed)).await;
    if is_oversized && response.status() == StatusCode::PAYLOAD_TOO_LARGE {
        *response.status_mut() = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
    }
    origins.share(page, response.headers_mut());
    response
}

fn oversized_head(request: &Request) -> Option<Error> {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let headers = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
    let message = if request.headers().len() > HEADERS_MAX {
        format!("this request has over {HEADERS_MAX} headers")
    } else if target + headers.sum::<usize>() > HEAD_BYTES_MAX {
        format!("this request's URL and headers are over their {HEAD_BYTES_MAX} byte limit")
    } else {
        return None;
    };
    Some(Error::new(ErrorKind::TooLarge, message))
}
