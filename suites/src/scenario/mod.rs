//! What the fleet suite and the benchmarks both run. A scenario fails if nova breaks a guarantee,
//! and returns what it measured for the caller to judge.

pub mod failover;
pub mod outage;
pub mod puts;
pub mod zones;
