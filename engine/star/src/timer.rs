//! Waiting, on the runtime's clock.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use nova_engine::time::Time;

use crate::ports::Clock;

#[derive(Clone)]
pub struct Timer(pub Arc<dyn Clock>);

impl Timer {
    pub fn now(&self) -> Time {
        self.0.now()
    }

    pub fn wall_ms(&self) -> u64 {
        self.0.wall_ms()
    }

    pub async fn sleep(&self, duration: Duration) {
        if !duration.is_zero() {
            self.0.sleep_until(self.now() + duration).await;
        }
    }

    /// `None` if `work` takes longer. Work that is ready at once sets no timer.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.sleep(limit) => None,
        }
    }

    pub fn alarm(&self) -> Alarm {
        Alarm { timer: self.clone(), armed: None }
    }
}

/// The one deadline of a machine. It may ring early, which spares a new timer for every event.
pub struct Alarm {
    timer: Timer,
    armed: Option<(Time, BoxFuture<'static, ()>)>,
}

impl Alarm {
    pub async fn ring_by(&mut self, deadline: Option<Time>) {
        if let Some(deadline) = deadline
            && self.armed.as_ref().is_none_or(|(armed, _)| deadline < *armed)
        {
            self.armed = Some((deadline, self.timer.0.sleep_until(deadline)));
        }
        match &mut self.armed {
            Some((_, sleep)) => sleep.await,
            None => pending().await,
        }
        self.armed = None;
    }
}
