//! The populations that the server caps. The star caps sessions and subscriptions itself.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use nova_model::{Error, ErrorKind, Result};
use nova_star::Admission;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::read_answers::ReadAnswers;
use super::{Edge, Options};

/// Requests that have no answer yet, over all connections.
pub(super) const REQUESTS_MAX: usize = 32_768;
/// Each of these has sent up to one window or read buffer of its body.
const WAITING_APPENDS_MAX: usize = 1024;

pub(super) struct Limits {
    pub connections: Cap,
    pub sse_connections: Cap,
    pub requests: Cap,
    waiting_appends: Cap,
    pub read_answers: ReadAnswers,
}

impl Limits {
    pub fn new(options: &Options) -> Self {
        use ErrorKind::{Overloaded, TooManyConnections};
        Self {
            connections: Cap::new(
                options.connections_max,
                "connections (--max-connections)",
                TooManyConnections,
            ),
            sse_connections: Cap::new(
                options.sse_connections_max,
                "SSE connections (--max-sse-connections)",
                TooManyConnections,
            ),
            requests: Cap::new(REQUESTS_MAX, "unanswered requests", Overloaded),
            waiting_appends: Cap::new(WAITING_APPENDS_MAX, "appends waiting for room", Overloaded),
            read_answers: ReadAnswers::default(),
        }
    }
}

pub(super) struct Cap {
    places: Arc<Semaphore>,
    limit: usize,
    population: &'static str,
    kind: ErrorKind,
}

impl Cap {
    fn new(limit: usize, population: &'static str, kind: ErrorKind) -> Self {
        let places = Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS)));
        Self { places, limit, population, kind }
    }

    /// Takes a place, or logs a shed.
    pub fn enter(&self) -> Result<OwnedSemaphorePermit> {
        self.places.clone().try_acquire_owned().map_err(|_| {
            let Self { limit, population, .. } = self;
            tracing::warn!("shed a caller: at the limit of {limit} {population}");
            let remedy = "retry later, or use another star";
            Error::new(self.kind, format!("at the limit of {limit} {population}: {remedy}"))
        })
    }
}

impl Edge {
    /// Room for the body of a single append. Sessions have a cap of their own, so they ask the star.
    pub(super) async fn admit(&self, bytes: usize) -> Result<Admission> {
        // Unconstrained, or tokio's pause of a busy task would be taken for a full budget.
        let mut admission = pin!(tokio::task::unconstrained(self.star.admit(bytes)));
        if let Poll::Ready(admission) = futures::poll!(&mut admission) {
            return admission;
        }
        let _place = self.limits.waiting_appends.enter()?;
        admission.await
    }
}
