//! A stream's `max_bytes_per_second`, and the line of appends that wait at it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use nova_engine::marks::Mark;
use nova_engine::stream::Entry;
use nova_engine::throttle::Throttle;
use nova_model::Result;
use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;

use super::LoadedStream;
use crate::budget::shed;

/// The first in line looks again this often, in case the bound has been raised.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The star's room for appends that wait at a bound has space for this many streams' lines.
const LINES_MIN: usize = 2;

#[derive(Default)]
pub(super) struct Bound {
    throttle: Mutex<Throttle>,
    first_in_line: AsyncMutex<()>,
    /// Of the appends in the line, which a newcomer must not pass.
    waiting_bytes: AtomicUsize,
}

struct InLine<'a> {
    bound: &'a Bound,
    bytes: usize,
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        self.bound.waiting_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl LoadedStream {
    pub(super) async fn wait_at_bound(&self, bytes: usize, patience: Duration) -> Result<()> {
        let (env, bound) = (self.env(), &self.bound);
        let rate = || self.sequencer.lock().committed().config.max_bytes_per_second;
        let take = || {
            let rate = rate();
            bound.throttle.lock().take(env.timer.now(), bytes, rate)
        };
        if bound.waiting_bytes.load(Ordering::Relaxed) == 0 && take().is_ok() {
            return Ok(());
        }
        let weight = bytes + Entry::OVERHEAD_BYTES;
        let ahead = bound.waiting_bytes.fetch_add(weight, Ordering::Relaxed);
        let _in_line = InLine { bound, bytes: weight };
        let wait_in_line = async {
            let _first = bound.first_in_line.lock().await;
            while let Err(wait) = take() {
                env.timer.sleep(wait.clamp(Duration::from_millis(1), RECHECK_INTERVAL)).await;
            }
        };
        // Waiting appends hold intake, which other streams' producers need too.
        if ahead < env.throttled.limit() / LINES_MIN
            && let Some(_room) = env.throttled.try_take(weight)
            && env.timer.within(patience, wait_in_line).await.is_some()
        {
            return Ok(());
        }
        let message = format!(
            "{} is at its max_bytes_per_second of {}: send less, or raise it",
            self.name,
            rate()
        );
        Mark::ShedAtBound.hit();
        Err(shed(&env.metrics, "max_bytes_per_second", message))
    }
}
