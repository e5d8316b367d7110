//! Room for a single append, which is found before its body is read.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use nova_model::{Error, ErrorKind, Result};
use nova_star::Admission;
use tokio::sync::SemaphorePermit;

use super::Edge;
use super::body::{APPEND_BODY_BYTES_MAX, declared_length, read_body};
use super::limits::Limits;

const UNSIZED_WAIT_MAX: Duration = Duration::from_secs(10);

impl Edge {
    /// Waits for room, and only then reads an append's body. `decode` also gives the size of what
    /// it made, which stays admitted until the caller has its answer.
    ///
    /// A compressed body may decode to `room_min` bytes, however short it is. All the room is taken
    /// at once: appends that each held a part could keep each other waiting.
    pub async fn read_append<T, E: From<Error>>(
        &self,
        body: Body,
        room_min: usize,
        decode: impl FnOnce(Bytes) -> Result<(T, usize), E>,
    ) -> Result<(T, Admission), E> {
        let length = declared_length(&body, APPEND_BODY_BYTES_MAX)?;
        let _turn = if length.is_none() { Some(self.admit_unsized().await?) } else { None };
        let room = length.unwrap_or(APPEND_BODY_BYTES_MAX).max(room_min);
        let mut admission = self.admit(room).await?;
        let (append, bytes) = decode(read_body(body, APPEND_BODY_BYTES_MAX).await?)?;
        admission.shrink(bytes);
        Ok((append, admission))
    }

    /// A turn to read a body of unknown length, so that slow ones cannot reserve the whole intake.
    async fn admit_unsized(&self) -> Result<SemaphorePermit<'_>> {
        let Limits { unsized_bodies, waiting_appends, .. } = &self.limits;
        if let Ok(turn) = unsized_bodies.try_acquire() {
            return Ok(turn);
        }
        let _place = waiting_appends.enter()?;
        let turn = tokio::time::timeout(UNSIZED_WAIT_MAX, unsized_bodies.acquire()).await;
        turn.ok().and_then(Result::ok).ok_or_else(|| {
            let problem = "too many chunked appends are arriving slowly";
            waiting_appends.sheds.count();
            tracing::warn!("shed a caller: {problem}");
            Error::new(ErrorKind::Overloaded, format!("{problem}: send Content-Length"))
        })
    }

    /// Room for a single append's body. Sessions have a cap of their own, so they ask the star.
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
