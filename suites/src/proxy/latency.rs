//! A model of S3's latency: a log-normal wait for the first byte, then a fixed transfer rate.
//!
//! AWS publishes no percentiles. These lie among the figures that third parties have measured.

use std::time::Duration;

use rand_distr::{Distribution, LogNormal};

/// The 99th percentile of the standard normal distribution.
const NORMAL_P99: f64 = 2.326;

pub(super) struct Latency {
    median_ms: f64,
    p99_ms: f64,
    mib_per_second: f64,
}

impl Latency {
    pub(super) fn of(express: bool, write: bool) -> Self {
        let (median_ms, p99_ms, mib_per_second) = match (express, write) {
            (false, true) => (35.0, 140.0, 80.0),
            (false, false) => (20.0, 90.0, 80.0),
            (true, true) => (6.0, 12.0, 100.0),
            (true, false) => (4.0, 9.0, 100.0),
        };
        Self { median_ms, p99_ms, mib_per_second }
    }

    pub(super) fn sample(&self, bytes: usize, rng: &mut impl rand::Rng) -> Duration {
        let spread = (self.p99_ms / self.median_ms).ln() / NORMAL_P99;
        let first_byte = LogNormal::new(self.median_ms.ln(), spread).expect("the spread is finite");
        let transfer = bytes as f64 / f64::from(1 << 20) / self.mib_per_second;
        Duration::from_secs_f64(first_byte.sample(rng) / 1000.0 + transfer)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    #[test]
    fn samples_have_the_stated_percentiles_and_transfer_rate() {
        let (latency, mut rng) = (Latency::of(false, true), StdRng::seed_from_u64(1));
        let mut samples: Vec<_> = (0..100_000).map(|_| latency.sample(8 << 20, &mut rng)).collect();
        samples.sort();
        let transfer_ms = 100;
        assert!((34..36).contains(&(samples[50_000].as_millis() - transfer_ms)));
        assert!((135..145).contains(&(samples[99_000].as_millis() - transfer_ms)));
    }
}
