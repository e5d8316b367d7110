//! What every handler shares, on any of a star's ports.

use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::Request;
use bytes::Bytes;
use nova_model::{Error, Page, Result};
use nova_star::Star;
use tokio::sync::OwnedSemaphorePermit;

use super::Options;
use super::guard::Guard;
use super::limits::Limits;

/// The star, and the limits that all its interfaces count against together.
pub struct Edge {
    pub star: Star,
    pub(super) options: Options,
    pub(super) limits: Limits,
    guard: Guard,
    ready: AtomicBool,
}

impl Edge {
    pub(super) fn new(star: Star, options: &Options) -> Self {
        let limits = Limits::new(options, &star);
        let guard = Guard::new(&options.advertise, star.settings().root_token.is_some());
        Self { star, options: options.clone(), limits, guard, ready: false.into() }
    }

    pub(super) fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    /// False while the star starts, and from the moment that it drains.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed) && self.star.is_ready()
    }

    /// The answer to a load balancer's check.
    pub fn check_ready(&self) -> Result<()> {
        let unready = || Error::unavailable("this star is starting or shutting down");
        self.is_ready().then_some(()).ok_or_else(unready)
    }

    /// A place among the unanswered requests, for one that the guard lets pass. A vital request
    /// needs no place, and is answered despite a `refusal`.
    pub(super) fn enter_request(
        &self,
        request: &Request,
        is_vital: bool,
        refusal: Option<Error>,
    ) -> Result<Option<OwnedSemaphorePermit>> {
        self.guard.check(request)?;
        match refusal {
            _ if is_vital => Ok(None),
            Some(refusal) => Err(refusal),
            None => self.limits.requests.enter().map(Some),
        }
    }

    /// A place under `--max-sse-connections`.
    pub fn enter_sse(&self) -> Result<OwnedSemaphorePermit> {
        self.limits.sse_connections.enter()
    }

    /// The answer to a read, counted until its caller has taken it. The page may be cut short.
    pub fn encode_read(&self, page: Page, encode: impl Fn(Page) -> Bytes) -> Bytes {
        self.limits.read_answers.encode(page, encode)
    }
}
