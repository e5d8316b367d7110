//! The operating system's clocks and randomness.

use std::time::{Instant, SystemTime};

use futures::FutureExt;
use futures::future::{self, BoxFuture};
use nova_star::ports::{Clock, Entropy, Time};

#[derive(Clone, Copy, Debug)]
pub struct SystemClock {
    origin: Instant,
}

impl Default for SystemClock {
    fn default() -> Self {
        Self { origin: Instant::now() }
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Time {
        Time(self.origin.elapsed())
    }

    fn wall_ms(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
    }

    fn sleep_until(&self, deadline: Time) -> BoxFuture<'static, ()> {
        match self.origin.checked_add(deadline.0) {
            None => future::pending().boxed(),
            // tokio rounds a deadline up to its next millisecond, even one that has passed.
            Some(deadline) if deadline <= Instant::now() => tokio::task::yield_now().boxed(),
            Some(deadline) => tokio::time::sleep_until(deadline.into()).boxed(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SystemEntropy;

impl Entropy for SystemEntropy {
    fn next_u64(&self) -> u64 {
        getrandom::u64().expect("the operating system gives random numbers")
    }
}
