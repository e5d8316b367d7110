//! The populations that the server caps. The star caps sessions and subscriptions itself.

use std::sync::Arc;

use nova_model::{BudgetUse, Error, ErrorKind, Result};
use nova_star::{Budgets, ShedCounter, Star};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Options;
use super::body::APPEND_BODY_BYTES_MAX;
use super::read_answers::ReadAnswers;

/// Requests that have no answer yet, over all connections.
pub(super) const REQUESTS_MAX: usize = 32_768;
/// Each of these has sent up to one window or read buffer of its body.
const WAITING_APPENDS_MAX: usize = 1024;

pub(super) struct Limits {
    pub connections: Cap,
    pub sse_connections: Cap,
    /// Open HTTP/2 calls, beyond the few that each connection may always have.
    pub calls: Cap,
    pub requests: Cap,
    pub waiting_appends: Cap,
    /// Bodies of unknown length that are being read. Each reserves far more than it will need.
    pub unsized_bodies: Semaphore,
    pub read_answers: ReadAnswers,
}

impl Limits {
    pub fn new(options: &Options, star: &Star) -> Self {
        use ErrorKind::{Overloaded, TooManyConnections};
        let cap = |name, limit: usize, population, kind| {
            let limit = limit.min(Semaphore::MAX_PERMITS);
            let (places, sheds) = (Arc::new(Semaphore::new(limit)), star.shed_counter(name));
            Cap { name, places, limit, population, kind, sheds }
        };
        let Budgets { intake_bytes, subscriptions, producer_sessions, .. } =
            star.settings().budgets;
        // Twice, for the links that other stars open on behalf of theirs.
        let calls_max = REQUESTS_MAX + 2 * (subscriptions + producer_sessions);
        Self {
            connections: cap(
                "connections",
                options.connections_max,
                "connections (--max-connections)",
                TooManyConnections,
            ),
            sse_connections: cap(
                "sse_connections",
                options.sse_connections_max,
                "SSE connections (--max-sse-connections)",
                TooManyConnections,
            ),
            calls: cap("calls", calls_max, "open HTTP/2 calls", Overloaded),
            requests: cap("requests", REQUESTS_MAX, "unanswered requests", Overloaded),
            waiting_appends: cap(
                "waiting_appends",
                WAITING_APPENDS_MAX,
                "appends waiting for room",
                Overloaded,
            ),
            unsized_bodies: Semaphore::new((intake_bytes / 4 / APPEND_BODY_BYTES_MAX).max(1)),
            read_answers: ReadAnswers::default(),
        }
    }

    pub fn usage(&self) -> [BudgetUse; 5] {
        let Self { connections, sse_connections, calls, requests, waiting_appends, .. } = self;
        [connections, sse_connections, calls, requests, waiting_appends].map(Cap::usage)
    }
}

pub(super) struct Cap {
    /// In metrics.
    name: &'static str,
    pub sheds: ShedCounter,
    places: Arc<Semaphore>,
    limit: usize,
    population: &'static str,
    kind: ErrorKind,
}

impl Cap {
    fn usage(&self) -> BudgetUse {
        let used = self.limit - self.places.available_permits();
        BudgetUse { name: self.name.into(), used: used as u64, limit: self.limit as u64 }
    }

    /// Takes a place, or logs a shed.
    pub fn enter(&self) -> Result<OwnedSemaphorePermit> {
        self.places.clone().try_acquire_owned().map_err(|_| {
            let Self { limit, population, .. } = self;
            self.sheds.count();
            tracing::warn!("shed a caller: at the limit of {limit} {population}");
            let remedy = "retry later, or use another star";
            Error::new(self.kind, format!("at the limit of {limit} {population}: {remedy}"))
        })
    }
}
