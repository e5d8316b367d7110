//! Decides when a chain's pool is cut into a flight.

use std::collections::VecDeque;
use std::time::Duration;

use crate::time::Time;

/// With each this many flights under way, a flight must be larger again to be cut at once. A busy
/// chain so makes fewer, larger PUTs, and its own acks release what waits.
const FLIGHTS_PER_STEP: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct CutPolicy {
    pub interval: Duration,
    pub bytes_worthwhile: usize,
    pub bytes_max: usize,
}

/// Large flights go at once. Small ones average one per interval, and a quiet chain's goes at once.
#[derive(Debug)]
pub struct Flusher<T> {
    policy: CutPolicy,
    pool: VecDeque<Pooled<T>>,
    pool_bytes: usize,
    /// The earliest that the next small flight may go. Never more than an interval ahead.
    small_flight_at: Time,
}

#[derive(Debug)]
struct Pooled<T> {
    item: T,
    bytes: usize,
    arrived: Time,
}

impl<T> Flusher<T> {
    pub fn new(policy: CutPolicy) -> Self {
        Self { policy, pool: VecDeque::new(), pool_bytes: 0, small_flight_at: Time::default() }
    }

    /// Returns whether the entry could bring the next cut forward.
    pub fn handle_entry(&mut self, now: Time, bytes: usize, item: T) -> bool {
        self.pool.push_back(Pooled { item, bytes, arrived: now });
        self.pool_bytes += bytes;
        self.pool.len() == 1 || self.pool_bytes >= self.policy.bytes_worthwhile
    }

    /// From now on nothing waits, as when the chain is about to be released.
    pub fn hurry(&mut self) {
        (self.policy.interval, self.small_flight_at) = Default::default();
    }

    /// Call it only when the chain has room for another flight.
    pub fn poll_cut(&mut self, now: Time, flights_under_way: usize) -> Option<Vec<T>> {
        let CutPolicy { interval, bytes_worthwhile, bytes_max } = self.policy;
        let due = self.poll_deadline()? <= now;
        let large = bytes_worthwhile.saturating_mul(1 + flights_under_way / FLIGHTS_PER_STEP);
        if !due && self.pool_bytes < large.min(bytes_max) {
            return None;
        }
        let (mut flight, mut bytes) = (Vec::new(), 0);
        while let Some(pooled) =
            self.pool.pop_front_if(|next| flight.is_empty() || bytes + next.bytes <= bytes_max)
        {
            bytes += pooled.bytes;
            flight.push(pooled.item);
        }
        self.pool_bytes -= bytes;
        if due && self.pool.is_empty() {
            self.small_flight_at = now + interval;
        }
        Some(flight)
    }

    pub fn poll_deadline(&self) -> Option<Time> {
        self.oldest_arrival().map(|arrived| self.small_flight_at.max(arrived))
    }

    pub fn oldest_arrival(&self) -> Option<Time> {
        self.pool.front().map(|pooled| pooled.arrived)
    }

    /// Empties the pool of entries that were never in a flight, so no seal can adopt them (rule 7).
    pub fn abandon(&mut self) -> Vec<T> {
        self.pool_bytes = 0;
        self.pool.drain(..).map(|pooled| pooled.item).collect()
    }
}
