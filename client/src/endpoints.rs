//! Which star to try, when to try again, and what to say when trying ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::future::BoxFuture;
use nova_model::{Api, Error, ErrorKind, ProducerId, RETRY_AFTER, Result};
use parking_lot::Mutex;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use tokio::time::{Instant, sleep, timeout};

use crate::ClientOptions;

const PAUSE_MIN: Duration = Duration::from_millis(10);
/// A pause is this fraction of the outage so far, so a short one is overslept by very little.
const PAUSE_DIVISOR: u32 = 8;

/// What sending a request twice could do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It changes nothing.
    None,
    /// It carries a condition that only one copy can meet, however late another arrives.
    Guarded,
    /// Both copies could take effect.
    Unguarded,
}

pub(crate) struct Endpoints {
    connections: Vec<Arc<dyn Api>>,
    /// Where new work starts. One call's failure spares the others the same wait.
    preferred: AtomicUsize,
    random: Mutex<ChaCha8Rng>,
    pub options: ClientOptions,
}

impl Endpoints {
    pub fn new(connections: Vec<Arc<dyn Api>>, options: ClientOptions) -> Result<Self> {
        if connections.is_empty() {
            return Err(Error::invalid("a client needs at least one endpoint"));
        }
        let random = match options.seed {
            Some(seed) => ChaCha8Rng::seed_from_u64(seed),
            None => {
                let mut seed = [0; 32];
                getrandom::fill(&mut seed).map_err(|error| {
                    Error::unavailable(format!("the system gave no random bytes: {error}"))
                })?;
                ChaCha8Rng::from_seed(seed)
            }
        };
        Ok(Self {
            connections,
            preferred: AtomicUsize::new(0),
            random: Mutex::new(random),
            options,
        })
    }

    pub fn new_producer_id(&self) -> ProducerId {
        let mut random = self.random.lock();
        let id = format!("{:016x}{:016x}", random.next_u64(), random.next_u64());
        id.parse().expect("32 hex digits are a producer id")
    }

    pub async fn call<'a, T>(
        &'a self,
        effect: Effect,
        attempt: impl FnMut(&'a dyn Api) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        self.attempts().run(effect, attempt).await
    }

    /// For one call.
    pub fn attempts(&self) -> Attempts<'_> {
        Attempts {
            endpoints: self,
            index: self.preferred.load(Relaxed),
            patience: self.options.retry_for,
            timeout: self.options.attempt_timeout,
            failures: 0,
            failing_since: None,
        }
    }

    /// For a producer or reader that is under way.
    pub fn resumptions(&self) -> Attempts<'_> {
        Attempts { patience: self.options.resume_for, ..self.attempts() }
    }

    /// Between zero and half of `span`.
    fn jitter(&self, span: Duration) -> Duration {
        span / 2048 * (self.random.lock().next_u32() % 1024)
    }
}

/// One piece of work's way round the endpoints.
pub(crate) struct Attempts<'a> {
    endpoints: &'a Endpoints,
    index: usize,
    patience: Duration,
    timeout: Duration,
    failures: usize,
    failing_since: Option<Instant>,
}

impl<'a> Attempts<'a> {
    /// Starts that many endpoints further on, to spread work over the fleet.
    pub fn skipping(self, count: usize) -> Self {
        Self { index: (self.index + count) % self.endpoints.connections.len(), ..self }
    }

    /// For a request that asks the star to wait.
    pub fn allowing(self, wait: Duration) -> Self {
        Self { timeout: self.timeout.saturating_add(wait), ..self }
    }

    pub fn connection(&self) -> &'a dyn Api {
        &*self.endpoints.connections[self.index]
    }

    /// Repeats `attempt` for as long as that is safe and worthwhile.
    pub async fn run<T>(
        &mut self,
        effect: Effect,
        mut attempt: impl FnMut(&'a dyn Api) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let mut unclear = false;
        loop {
            let mut error = match answer_within(self.timeout, attempt(self.connection())).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            if error.kind == ErrorKind::OutcomeUnknown {
                match effect {
                    Effect::None => error.kind = ErrorKind::Unavailable,
                    Effect::Guarded => unclear = true,
                    Effect::Unguarded => {
                        self.move_on();
                        return Err(error);
                    }
                }
            }
            if let Err(error) = self.recover_from(error).await {
                return Err(if unclear { after_unclear_attempt(error) } else { error });
            }
        }
    }

    /// Moves to the next endpoint and waits as long as is due, or hands back an error that another
    /// attempt cannot mend. The caller has made sure that another attempt is safe.
    pub async fn recover_from(&mut self, error: Error) -> Result<()> {
        if !error.kind.may_succeed_later() {
            return Err(error);
        }
        self.move_on();
        self.failures += 1;
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        let endpoint_count = self.endpoints.connections.len();
        if failing_for >= self.patience && self.failures >= endpoint_count {
            let (failures, seconds) = (self.failures, failing_for.as_secs_f64());
            let message = format!("{error} (gave up at attempt {failures}, after {seconds:.1} s)");
            return Err(Error::new(error.kind, message));
        }
        tracing::debug!(code = error.kind.code(), %error, "trying again");

        let round_is_over = self.failures.is_multiple_of(endpoint_count);
        let pause = match error.kind {
            // The full budget may be the holder's, which every other star forwards to.
            ErrorKind::Overloaded => RETRY_AFTER,
            _ if !round_is_over => return Ok(()),
            ErrorKind::TooManyConnections => RETRY_AFTER,
            _ => (failing_for / PAUSE_DIVISOR).clamp(PAUSE_MIN, RETRY_AFTER),
        };
        sleep(pause + self.endpoints.jitter(pause)).await;
        Ok(())
    }

    /// Work is getting done, so the next failure begins a new outage.
    pub fn note_progress(&mut self) {
        (self.failures, self.failing_since) = (0, None);
    }

    fn move_on(&mut self) {
        let next = (self.index + 1) % self.endpoints.connections.len();
        let _ = self.endpoints.preferred.compare_exchange(self.index, next, Relaxed, Relaxed);
        self.index = next;
    }
}

pub(crate) async fn answer_within<T>(
    limit: Duration,
    attempt: impl Future<Output = Result<T>>,
) -> Result<T> {
    let silence = |_| Error::outcome_unknown(format!("the star gave no answer within {limit:?}"));
    timeout(limit, attempt).await.map_err(silence)?
}

/// A refusal may be the work of an earlier attempt, so it cannot be passed on as "not stored".
pub(crate) fn after_unclear_attempt(error: Error) -> Error {
    if error.kind == ErrorKind::OutcomeUnknown {
        return error;
    }
    let code = error.kind.code();
    Error::outcome_unknown(format!(
        "an earlier attempt may have taken effect, and the last one got {code}: {error}"
    ))
}
