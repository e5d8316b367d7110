//! Waiting for a condition instead of for a length of time.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep, timeout_at};

/// How long to wait for what takes a moment on an idle machine.
pub const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Repeats `attempt` until it succeeds. After [`PATIENCE`], fails with its last error.
pub async fn eventually<T, F>(what: &str, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + PATIENCE;
    let gave_up = || format!("gave up waiting for {what}");
    loop {
        match timeout_at(deadline + PATIENCE, attempt()).await.with_context(gave_up)? {
            Err(_) if Instant::now() < deadline => sleep(POLL_INTERVAL).await,
            outcome => return outcome.with_context(gave_up),
        }
    }
}

/// A turn for a test that runs several servers. Two at once would starve each other on a small
/// machine.
pub async fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::const_new(());
    TURN.lock().await
}
