//! The tail cache: each stream's newest records, which its subscribers share.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use nova_model::{BudgetUse, Chunk};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::budget::usage;
use crate::chain::Flight;
use crate::read::page_of;

/// One stream's committed records as they come, from its sequencer or from its holder.
pub struct Feed {
    state: Mutex<FeedState>,
    changed: Notify,
}

struct FeedState {
    /// Contiguous, and up to the tail.
    chunks: VecDeque<Chunk>,
    tail: u64,
    trim_point: u64,
    closed: bool,
}

pub enum Poll {
    /// From the record asked for. Empty if that is no longer cached.
    Records {
        chunks: Vec<Chunk>,
        tail: u64,
        trim_point: u64,
    },
    Trimmed {
        trim_point: u64,
    },
    AtTail {
        trim_point: u64,
    },
    /// At the tail, and no more will come this way.
    Closed,
}

/// What one push left in a feed, for the tail cache to take back.
pub struct Fed {
    feed: Weak<Feed>,
    end_seq_num: u64,
}

impl Feed {
    pub fn new(tail: u64, trim_point: u64) -> Self {
        let state = FeedState { chunks: VecDeque::new(), tail, trim_point, closed: false };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    /// `chunks` end at `tail`. They may leave a gap, which readers fill from storage.
    pub fn push(
        self: &Arc<Self>,
        chunks: impl Iterator<Item = Chunk>,
        tail: u64,
        trim_point: u64,
    ) -> Fed {
        let mut state = self.state.lock();
        let mut chunks = chunks.peekable();
        if chunks.peek().map_or(tail, Chunk::start_seq_num) != state.tail {
            state.chunks.clear();
        }
        state.chunks.extend(chunks);
        (state.tail, state.trim_point) = (tail, trim_point);
        drop(state);
        self.changed.notify_waiters();
        Fed { feed: Arc::downgrade(self), end_seq_num: tail }
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_waiters();
    }

    /// Take it before [`Feed::poll`], so that no change in between is missed.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub fn poll(&self, seq_num: u64) -> Poll {
        let state = self.state.lock();
        let FeedState { ref chunks, tail, trim_point, closed } = *state;
        if seq_num < trim_point {
            return Poll::Trimmed { trim_point };
        }
        if seq_num >= tail {
            return if closed { Poll::Closed } else { Poll::AtTail { trim_point } };
        }
        let mut from =
            chunks.range(chunks.partition_point(|chunk| chunk.end_seq_num() <= seq_num)..);
        let first = from.next().filter(|first| first.start_seq_num() <= seq_num);
        let first = first.and_then(|first| first.clone().starting_at(seq_num));
        let chunks =
            first.map_or_else(Vec::new, |first| page_of([first].into_iter().chain(from.cloned())));
        Poll::Records { chunks, tail, trim_point }
    }

    fn evict_through(&self, end_seq_num: u64) {
        let chunks = &mut self.state.lock().chunks;
        while chunks.pop_front_if(|chunk| chunk.end_seq_num() <= end_seq_num).is_some() {}
        if chunks.len() < chunks.capacity() / 4 {
            chunks.shrink_to(2 * chunks.len());
        }
    }
}

/// Keeps all feeds and flights together within one budget, by dropping what came first.
pub struct TailCache {
    limit: usize,
    queue: Mutex<(VecDeque<Held>, usize)>,
}

struct Held {
    bytes: usize,
    flight: Weak<Flight>,
    fed: Vec<Fed>,
}

impl TailCache {
    pub fn new(limit: usize) -> Self {
        Self { limit, queue: Mutex::default() }
    }

    pub fn hold(&self, bytes: usize, flight: Option<&Arc<Flight>>, fed: Vec<Fed>) {
        let (queue, total) = &mut *self.queue.lock();
        queue.push_back(Held {
            bytes,
            flight: flight.map(Arc::downgrade).unwrap_or_default(),
            fed,
        });
        *total += bytes;
        while let Some(oldest) = queue.pop_front_if(|_| *total > self.limit) {
            *total -= oldest.bytes;
            oldest.flight.upgrade().inspect(|flight| flight.evict_runs());
            for Fed { feed, end_seq_num } in oldest.fed {
                feed.upgrade().inspect(|feed| feed.evict_through(end_seq_num));
            }
        }
    }

    pub fn usage(&self) -> BudgetUse {
        usage("tail_cache_bytes", self.queue.lock().1, self.limit)
    }
}
