//! Decoded parts of objects, shared between readers. Concurrent readers of a part share one fetch.

use std::any::Any;
use std::collections::hash_map::DefaultHasher;
use std::hash::BuildHasherDefault;
use std::sync::Arc;

use lru::LruCache;
use nova_model::BudgetUse;
use parking_lot::Mutex;

use super::Miss;
use crate::budget::{Budget, usage};
use crate::task::{Joint, joint};

/// What a cache entry costs besides its value.
pub(super) const ENTRY_BYTES: usize = 512;
/// A fetch counts as at least this much, which caps their number.
const FETCH_BYTES_MIN: usize = 128 << 10;

/// An object's name, and an offset in it.
pub type Key = (String, u64);
type Value = Arc<dyn Any + Send + Sync>;

/// Never iterated in hash order, so its behaviour repeats from run to run.
pub type Lru<K, V> = LruCache<K, V, BuildHasherDefault<DefaultHasher>>;

pub struct ReadCache {
    limit: usize,
    entries: Arc<Mutex<Entries>>,
    fetching: Arc<Budget>,
}

struct Entries {
    by_age: Lru<Key, (Slot, usize)>,
    bytes: usize,
}

#[derive(Clone)]
enum Slot {
    Put(Value),
    Fetched(Joint<Result<Value, Miss>>),
}

impl Entries {
    fn insert(&mut self, key: Key, slot: Slot, bytes: usize, limit: usize) {
        self.remove(&key);
        let bytes = bytes + key.0.len() + ENTRY_BYTES;
        self.by_age.put(key, (slot, bytes));
        self.bytes += bytes;
        while self.bytes > limit {
            self.bytes -= self.by_age.pop_lru().map_or(0, |(_, (_, bytes))| bytes);
        }
    }

    fn remove(&mut self, key: &Key) {
        self.bytes -= self.by_age.pop(key).map_or(0, |(_, bytes)| bytes);
    }
}

impl ReadCache {
    pub fn new(limit: usize) -> Self {
        let by_age = Lru::unbounded_with_hasher(BuildHasherDefault::new());
        let fetching = Budget::new("fetch_bytes", (limit / 2).max(4 * FETCH_BYTES_MIN));
        let entries = Arc::new(Mutex::new(Entries { by_age, bytes: 0 }));
        Self { limit, entries, fetching: Arc::new(fetching) }
    }

    /// The value under `key`, from `fetch` if need be. `bytes` is about how much memory it takes.
    pub async fn fetch<T, F>(
        &self,
        key: Key,
        bytes: usize,
        fetch: impl FnOnce() -> F,
    ) -> Result<Arc<T>, Miss>
    where
        T: Send + Sync + 'static,
        F: Future<Output = Result<T, Miss>> + Send + 'static,
    {
        let slot = {
            let mut entries = self.entries.lock();
            entries.by_age.get(&key).map(|(slot, _)| slot.clone()).unwrap_or_else(|| {
                let (fetch, fetching) = (fetch(), self.fetching.clone());
                let (all_entries, own_key) = (self.entries.clone(), key.clone());
                let slot = Slot::Fetched(joint(async move {
                    let _room = fetching.take(bytes.max(FETCH_BYTES_MIN)).await;
                    let result = fetch.await.inspect_err(|_| all_entries.lock().remove(&own_key));
                    result.map(|value| Arc::new(value) as Value)
                }));
                entries.insert(key, slot.clone(), bytes, self.limit);
                slot
            })
        };
        let value = match slot {
            Slot::Put(value) => value,
            Slot::Fetched(fetch) => fetch.await?,
        };
        Ok(value.downcast().expect("a key has one type of value"))
    }

    pub fn put<T: Send + Sync + 'static>(&self, key: Key, value: Arc<T>, bytes: usize) {
        self.entries.lock().insert(key, Slot::Put(value), bytes, self.limit);
    }

    /// What [`ReadCache::put`] left there, if it is still there.
    pub fn get<T: Send + Sync + 'static>(&self, key: &Key) -> Option<Arc<T>> {
        match self.entries.lock().by_age.get(key)? {
            (Slot::Put(value), _) => value.clone().downcast().ok(),
            (Slot::Fetched(_), _) => None,
        }
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.entries.lock().by_age.contains(key)
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn usage(&self) -> [BudgetUse; 2] {
        [usage("read_cache_bytes", self.entries.lock().bytes, self.limit), self.fetching.usage()]
    }
}
