//! Seeded randomness.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::distr::uniform::{SampleRange, SampleUniform};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Clones share one sequence. Each part of a run has its own, so that none shifts another's draws.
#[derive(Clone, Debug)]
pub struct Dice(Arc<Mutex<ChaCha8Rng>>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(ChaCha8Rng::seed_from_u64(seed))))
    }

    pub fn fork(&self) -> Self {
        Self::new(self.number())
    }

    pub fn number(&self) -> u64 {
        self.0.lock().random()
    }

    pub fn within<T: SampleUniform>(&self, range: impl SampleRange<T>) -> T {
        self.0.lock().random_range(range)
    }

    pub fn chance(&self, probability: f64) -> bool {
        probability > 0.0 && self.0.lock().random_bool(probability)
    }

    pub fn maybe<T>(&self, probability: f64, draw: impl FnOnce() -> T) -> Option<T> {
        self.chance(probability).then(draw)
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.within(0..choices.len())].clone()
    }

    pub fn shuffle<T>(&self, items: &mut [T]) {
        items.shuffle(&mut *self.0.lock());
    }

    /// From `low` to `high`, with each order of magnitude as likely as any other.
    pub fn scale(&self, low: u64, high: u64) -> u64 {
        let drawn = self.within((low as f64 + 1.0).ln()..(high as f64 + 2.0).ln()).exp();
        (drawn as u64 - 1).clamp(low, high)
    }

    pub fn millis(&self, low: u64, high: u64) -> Duration {
        Duration::from_millis(self.scale(low, high))
    }
}
