//! Background tasks.

use std::future::pending;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::task::JoinHandle;

/// Stops its task when dropped.
pub struct Owned(JoinHandle<()>);

impl Owned {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Starts `work` now, and runs it to its end even if the caller stalls or goes away.
pub fn detached<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> BoxFuture<'static, T> {
    let handle = tokio::spawn(work);
    Box::pin(async move {
        match handle.await {
            Ok(output) => output,
            // Nobody aborts the task, so the runtime is going down, and takes the caller with it.
            Err(error) if error.is_cancelled() => pending().await,
            Err(error) => panic!("{error}"),
        }
    })
}

/// Detached work whose result many can wait for.
pub type Joint<T> = Shared<BoxFuture<'static, T>>;

pub fn joint<T: Clone + Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Joint<T> {
    detached(work).shared()
}
