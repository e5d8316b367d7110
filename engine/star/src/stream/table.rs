//! What a star knows of each stream name that it has been asked about lately.

use std::hash::BuildHasherDefault;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use nova_engine::ids::ChainId;
use nova_engine::marks::Mark;
use nova_engine::time::Time;
use nova_model::{BudgetUse, Error, Result, StreamName};
use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;

use super::LoadedStream;
use crate::budget::{Budget, shed, usage};
use crate::env::Env;
use crate::storage::Lru;

const LOADS_AT_ONCE: usize = 256;
const EVICTION_TRIES: usize = 256;
const IDLE_MAX: Duration = Duration::from_secs(300);
/// A sweep lets go of the lock after this many names.
const SWEEP_STEP: usize = 4096;

#[derive(Clone, Default)]
pub enum Known {
    #[default]
    Nothing,
    /// A read that began at this tick found no such stream.
    Absent(u64, Error),
    /// A hint for routing.
    On(ChainId),
    Loaded(Arc<LoadedStream>),
}

#[derive(Default)]
pub struct TableEntry {
    pub known: Mutex<Known>,
    /// Held while the stream is loaded, so that it never has two sequencers.
    pub loading: AsyncMutex<()>,
}

pub struct StreamTable {
    limit: usize,
    /// With the time of last use.
    names: Mutex<Lru<StreamName, (Arc<TableEntry>, Time)>>,
    pub loads: Budget,
}

/// Requests, subscribers and uncommitted entries all hold the stream, so only an idle one goes.
fn is_evictable(entry: &Arc<TableEntry>) -> bool {
    Arc::strong_count(entry) == 1
        && match &*entry.known.lock() {
            Known::Loaded(stream) => {
                Arc::strong_count(stream) == 1 || stream.epoch.ended.is_cancelled()
            }
            _ => true,
        }
}

/// One that is in use counts as used now.
fn evict_oldest(names: &mut Lru<StreamName, (Arc<TableEntry>, Time)>, now: Time) {
    let Some((oldest, (entry, _))) = names.pop_lru() else { return };
    if is_evictable(&entry) {
        Mark::StreamEvicted.hit();
    } else {
        names.put(oldest, (entry, now));
    }
}

impl StreamTable {
    pub fn new(limit: usize) -> Self {
        let names = Mutex::new(Lru::unbounded_with_hasher(BuildHasherDefault::new()));
        Self { limit, names, loads: Budget::new("stream_loads", LOADS_AT_ONCE) }
    }

    pub fn entry(&self, stream: &StreamName, env: &Env) -> Result<Arc<TableEntry>> {
        let (mut names, now) = (self.names.lock(), env.timer.now());
        let known = names.get_mut(stream).map(|(entry, used)| {
            *used = now;
            entry.clone()
        });
        let is_heavy =
            || env.producer_bytes.load(Ordering::Relaxed) > env.settings.budgets.pool_bytes;
        // A stream that is here already gives one try, so that its requests stay cheap.
        for _ in 0..if known.is_some() { 1 } else { EVICTION_TRIES.min(names.len()) } {
            if !is_heavy() && (known.is_some() || names.len() < self.limit) {
                break;
            }
            evict_oldest(&mut names, now);
        }
        if let Some(entry) = known {
            return Ok(entry);
        }
        if names.len() >= self.limit {
            let message = format!("the star has {} streams in use, which is its limit", self.limit);
            Mark::ShedAtStreamLimit.hit();
            return Err(shed(&env.metrics, "loaded_streams", message));
        }
        Ok(names.get_or_insert(stream.clone(), || (Arc::default(), now)).0.clone())
    }

    /// Drops the hint of where the stream is.
    pub fn forget_route(&self, stream: &StreamName) {
        if let Some((entry, _)) = self.names.lock().peek(stream) {
            let mut known = entry.known.lock();
            if let Known::On(_) = *known {
                *known = Known::Nothing;
            }
        }
    }

    pub async fn evict_idle(&self, now: Time) {
        while self.evict_some_idle(now) {
            tokio::task::yield_now().await;
        }
    }

    /// Gives whether there may be more.
    fn evict_some_idle(&self, now: Time) -> bool {
        let mut names = self.names.lock();
        for _ in 0..SWEEP_STEP {
            if names.peek_lru().is_none_or(|(_, (_, used))| now - *used < IDLE_MAX) {
                return false;
            }
            evict_oldest(&mut names, now);
        }
        true
    }

    pub fn usage(&self) -> BudgetUse {
        usage("loaded_streams", self.names.lock().len(), self.limit)
    }
}
