//! Says when a PUT has become slower than most.

use std::collections::VecDeque;
use std::time::Duration;

const SAMPLES_KEPT: usize = 128;
const SAMPLES_PER_ESTIMATE: usize = 8;
const FIRST_GUESS: Duration = Duration::from_millis(250);
/// A PUT of this size takes about twice as long as an empty one.
const DOUBLING_BYTES: f64 = (2 << 20) as f64;
/// Below this, the noise of a busy machine would set off hedges.
const DELAY_MIN: Duration = Duration::from_millis(10);

/// Recent PUT latencies, each scaled to that of an empty PUT.
#[derive(Debug)]
pub struct Latencies {
    samples: VecDeque<Duration>,
    unused_samples: usize,
    slow: Duration,
}

fn size_factor(bytes: usize) -> f64 {
    1.0 + bytes as f64 / DOUBLING_BYTES
}

impl Latencies {
    pub fn new() -> Self {
        Self { samples: VecDeque::new(), unused_samples: 0, slow: FIRST_GUESS }
    }

    pub fn record(&mut self, latency: Duration, bytes: usize) {
        if self.samples.len() == SAMPLES_KEPT {
            self.samples.pop_front();
        }
        self.samples.push_back(latency.div_f64(size_factor(bytes)));
        self.unused_samples += 1;
        if self.unused_samples == SAMPLES_PER_ESTIMATE {
            let mut sorted = Vec::from(self.samples.clone());
            sorted.sort_unstable();
            // The 90th percentile, unless the latencies are so even that a second try cannot win.
            self.slow = sorted[sorted.len() * 9 / 10].max(sorted[sorted.len() / 2] * 2);
            self.unused_samples = 0;
        }
    }

    pub fn hedge_delay(&self, bytes: usize) -> Duration {
        self.slow.max(DELAY_MIN).mul_f64(size_factor(bytes))
    }
}
