//! Time as an input.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A point on one star's monotonic clock, as the time since that clock began. It cannot read one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub Duration);

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// How long to wait after `failures` failures in a row. The first retry is at once, since the
/// commonest failure is a pooled connection that the store had already closed.
pub fn retry_delay(failures: u32) -> Duration {
    const FIRST: Duration = Duration::from_millis(5);
    const LONGEST: Duration = Duration::from_millis(500);
    match failures.checked_sub(2) {
        None => Duration::ZERO,
        Some(doublings) => (FIRST * (1 << doublings.min(10))).min(LONGEST),
    }
}
