//! Fleets of real stars on MinIO, through crashes, freezes and storage faults.
//!
//! These tests judge what was acknowledged and read. How fast is for the benchmarks.

mod bounds;
mod express;
mod failover;
mod late_writer;
mod placement;
mod readers;
mod upload;

use tokio::sync::{Mutex, MutexGuard};

/// A test runs up to five servers, so two tests at once would starve each other on a small machine.
async fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::const_new(());
    TURN.lock().await
}
