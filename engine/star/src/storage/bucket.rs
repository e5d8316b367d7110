//! One bucket, with the retries and hedges that its runtime leaves out.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt, TryStreamExt};
use nova_engine::marks::Mark;
use nova_engine::time::{Time, retry_delay};
use nova_model::StoreRequests;
use parking_lot::Mutex;

use crate::budget::Budget;
use crate::metrics::Metrics;
use crate::ports::{ListPage, ListRequest, Listed, Object, Put, Store, StoreError, Version};
use crate::timer::Timer;

const READ_PATIENCE: Duration = Duration::from_secs(15);
const WRITE_PATIENCE: Duration = Duration::from_secs(120);
const HEDGE_AFTER: Duration = Duration::from_millis(200);
/// A transfer that is slower than this is worth a second try.
const SLOW_BYTES_PER_SECOND: f64 = (16 << 20) as f64;
const HEDGES_MAX: usize = 16;
/// A bucket that has failed every request for this long is out of the star's reach.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(3);
pub const NAMES_PER_REQUEST: usize = 1000;
/// A store works through a bulk delete name by name, and a long one holds up the flights beside it.
const BACKGROUND_DELETE_NAMES: usize = 32;

#[derive(Clone)]
pub struct Bucket {
    pub(super) store: Arc<dyn Store>,
    common: Arc<Common>,
    /// From the first to the last failure since a request succeeded.
    failing: Arc<Mutex<Option<Range<Time>>>>,
}

struct Common {
    timer: Timer,
    metrics: Arc<Metrics>,
    hedges: Budget,
    requests: Mutex<StoreRequests>,
}

impl Bucket {
    pub fn new(store: Arc<dyn Store>, timer: Timer, metrics: Arc<Metrics>, hedge: bool) -> Self {
        let hedges = Budget::new("hedges", if hedge { HEDGES_MAX } else { 0 });
        let common = Arc::new(Common { timer, metrics, hedges, requests: Mutex::default() });
        Self { store, common, failing: Arc::default() }
    }

    /// Another bucket that shares this one's counters and limits.
    pub(super) fn sibling(&self, store: Arc<dyn Store>) -> Self {
        Self { store, common: self.common.clone(), failing: Arc::default() }
    }

    pub fn timer(&self) -> &Timer {
        &self.common.timer
    }

    pub(super) fn metrics(&self) -> &Metrics {
        &self.common.metrics
    }

    /// Of this bucket and its siblings.
    pub fn requests(&self) -> StoreRequests {
        *self.common.requests.lock()
    }

    /// Whether requests keep failing, and none succeeds. A star that stops asking forgets it.
    pub fn is_unreachable(&self) -> bool {
        self.failing.lock().as_ref().is_some_and(|Range { start, end }| {
            *end - *start >= UNREACHABLE_AFTER && self.timer().now() - *end < READ_PATIENCE
        })
    }

    fn note_attempt(&self, succeeded: bool) {
        let mut failing = self.failing.lock();
        *failing = (!succeeded).then(|| {
            let now = self.timer().now();
            let recent = failing.take().filter(|failing| now - failing.end < READ_PATIENCE);
            recent.map_or(now, |failing| failing.start)..now
        });
    }

    /// One attempt, for as long as it takes.
    pub async fn try_get(
        &self,
        name: &str,
        range: Option<Range<u64>>,
    ) -> Result<Option<Object>, StoreError> {
        self.common.requests.lock().gets += 1;
        self.store.get(name, range).await
    }

    /// One attempt, for as long as it takes.
    pub async fn try_put(
        &self,
        name: &str,
        pieces: Vec<Bytes>,
        replaces: Option<&Version>,
    ) -> Result<Put, StoreError> {
        self.common.requests.lock().puts += 1;
        // Flights and documents are written without `persist`.
        self.store.put(name, pieces, replaces).await.inspect(|_| self.note_attempt(true))
    }

    /// `size` is a guess, which says how long the read should take.
    pub async fn get(&self, name: &str, size: u64) -> Result<Option<Object>, StoreError> {
        self.persist(READ_PATIENCE, size, || self.try_get(name, None)).await
    }

    pub async fn get_range(
        &self,
        name: &str,
        range: Range<u64>,
    ) -> Result<Option<Bytes>, StoreError> {
        let size = range.end - range.start;
        let object = self.persist(READ_PATIENCE, size, || self.try_get(name, Some(range.clone())));
        Ok(object.await?.map(|object| object.bytes))
    }

    /// Makes sure that the object exists. Only for a name that is never offered other bytes.
    pub async fn create(&self, name: &str, pieces: &[Bytes]) -> Result<(), StoreError> {
        let attempt = || async {
            match self.try_put(name, pieces.to_vec(), None).await? {
                Put::Stored(_) => Ok(()),
                Put::Refused if self.try_get(name, Some(0..1)).await?.is_some() => {
                    Mark::CreateFoundStored.hit();
                    Ok(())
                }
                Put::Refused => {
                    Mark::CreateMetConflict.hit();
                    Err(StoreError::Failed(format!("a write to {name} met a conflict")))
                }
            }
        };
        // Writes take longer than reads, and their hedges cost more.
        let size = 4 * pieces.iter().map(|piece| piece.len() as u64).sum::<u64>() + (4 << 20);
        self.persist(WRITE_PATIENCE, size, attempt).await
    }

    pub async fn delete(&self, names: &[String]) -> Result<(), StoreError> {
        for names in names.chunks(NAMES_PER_REQUEST) {
            let attempt = || {
                self.common.requests.lock().deletes += 1;
                self.store.delete(names)
            };
            self.persist(WRITE_PATIENCE, 256 << 20, attempt).await?;
        }
        Ok(())
    }

    /// Deletes in the background. The auditor finds whatever this leaves.
    pub fn delete_soon(&self, names: Vec<String>) {
        if !names.is_empty() {
            let bucket = self.clone();
            tokio::spawn(async move {
                for names in names.chunks(BACKGROUND_DELETE_NAMES) {
                    bucket.timer().within(READ_PATIENCE, bucket.delete(names)).await?.ok()?;
                }
                Some(())
            });
        }
    }

    pub async fn list_page(&self, request: &ListRequest) -> Result<ListPage, StoreError> {
        let attempt = || {
            self.common.requests.lock().lists += 1;
            self.store.list(request)
        };
        self.persist(READ_PATIENCE, 32 << 20, attempt).await
    }

    /// The pages of a listing, each fetched when it is asked for.
    pub fn pages(
        &self,
        prefix: &str,
        after: Option<String>,
    ) -> impl Stream<Item = Result<Vec<Listed>, StoreError>> + Unpin + use<> {
        let bucket = self.clone();
        let mut request =
            ListRequest { prefix: prefix.to_owned(), after, token: None, limit: NAMES_PER_REQUEST };
        Box::pin(async_stream::try_stream! {
            loop {
                let page = bucket.list_page(&request).await?;
                yield page.objects;
                let Some(token) = page.next else { break };
                request.token = Some(token);
            }
        })
    }

    pub async fn list_all(&self, prefix: &str) -> Result<Vec<Listed>, StoreError> {
        self.pages(prefix, None).try_concat().await
    }

    /// Repeats a request that is safe to repeat, when it fails and when it is slow.
    async fn persist<T, F: Future<Output = Result<T, StoreError>>>(
        &self,
        patience: Duration,
        size: u64,
        attempt: impl Fn() -> F,
    ) -> Result<T, StoreError> {
        let Common { timer, hedges, .. } = &*self.common;
        let started = timer.now();
        let slow = HEDGE_AFTER + Duration::from_secs_f64(size as f64 / SLOW_BYTES_PER_SECOND);
        let (mut running, mut held_hedges) = (FuturesUnordered::new(), Vec::new());
        let (mut failures, mut last_error) = (0, None);
        loop {
            let elapsed = timer.now() - started;
            // A star that was paused has had no chance yet, however long it has been.
            if elapsed >= patience && failures > 0 {
                Mark::RequestGivenUp.hit();
                let silence = || StoreError::Failed(format!("no answer within {patience:?}"));
                return Err(last_error.unwrap_or_else(silence));
            }
            if running.is_empty() {
                running.push(attempt());
            }
            let wait = slow.max(elapsed).min(patience / 3);
            let outcome = timer.within(wait, running.next()).await.flatten();
            self.note_attempt(matches!(outcome, Some(Ok(_))));
            match outcome {
                Some(Ok(output)) => return Ok(output),
                Some(Err(error @ StoreError::Misconfigured(_))) => return Err(error),
                Some(Err(error)) => {
                    (failures, last_error) = (failures + 1, Some(error));
                    if running.is_empty() {
                        timer.sleep(retry_delay(failures)).await;
                    }
                }
                None => {
                    failures = failures.max(1);
                    if let Some(hedge) = hedges.try_take(1) {
                        Mark::RequestHedged.hit();
                        held_hedges.push(hedge);
                        running.push(attempt());
                    }
                }
            }
        }
    }
}
