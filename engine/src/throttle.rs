//! A stream's throughput bound.

use std::time::Duration;

use crate::time::Time;

/// How far ahead of its rate a stream may run.
const BURST: Duration = Duration::from_millis(100);

/// A leaky bucket that lets a batch of any size in on credit, and makes the next one wait.
#[derive(Debug, Default)]
pub struct Throttle {
    debt_bytes: f64,
    as_of: Time,
}

impl Throttle {
    /// Takes the bytes, or says how long to wait. The rate may differ from call to call.
    pub fn take(&mut self, now: Time, bytes: usize, bytes_per_second: u64) -> Result<(), Duration> {
        let rate = bytes_per_second.max(1) as f64;
        self.debt_bytes = (self.debt_bytes - (now - self.as_of).as_secs_f64() * rate).max(0.0);
        self.as_of = self.as_of.max(now);
        let ahead = Duration::from_secs_f64(self.debt_bytes / rate);
        if ahead > BURST {
            return Err(ahead - BURST);
        }
        self.debt_bytes += bytes as f64;
        Ok(())
    }
}
