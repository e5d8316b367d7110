//! Fetches a catch-up reader's next blocks in parallel. They go into the shared cache, so a reader
//! that stalls holds nothing.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::try_join_all;
use nova_engine::format::Label;
use nova_engine::ids::Home;
use nova_engine::names;
use nova_engine::position::{Span, Target};
use nova_model::{BATCH_BYTES_MAX, Chunk, StreamId};

use super::history;
use crate::chain::visit_index;
use crate::storage::{Miss, Storage, cached_overhead};

const AHEAD_BYTES_MAX: u64 = 64 << 20;
/// A reader is trusted to go on for this many times what it has read.
const GROWTH: u64 = 8;

/// Counts the readers that are waiting for history, which share the cache between them.
#[derive(Default)]
pub struct ReadAheads(AtomicUsize);

pub struct Waiting<'a>(&'a ReadAheads);

impl ReadAheads {
    pub fn wait(&self) -> Waiting<'_> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Waiting(self)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Clone, Copy, Default)]
pub struct ReadAhead {
    read_bytes: u64,
    /// Each block is fetched ahead once at most, so a full cache cannot make a reader thrash.
    warmed_to: u64,
}

fn cache_key(stream: StreamId, seq_num: u64) -> (String, u64) {
    (names::segments_of(stream) + "next", seq_num)
}

impl ReadAhead {
    /// For a reader that has said that it will read on.
    pub const EAGER: Self = Self { read_bytes: 4 * BATCH_BYTES_MAX as u64, warmed_to: 0 };

    /// Where the read that ended at `seq_num` left off, so that paging gains as a subscription does.
    pub fn resume(storage: &Storage, stream: StreamId, seq_num: u64) -> Self {
        storage
            .cache
            .get::<Self>(&cache_key(stream, seq_num))
            .as_deref()
            .copied()
            .unwrap_or_default()
    }

    pub fn suspend(self, storage: &Storage, stream: StreamId, seq_num: u64) {
        if self.read_bytes > 0 {
            storage.cache.put(cache_key(stream, seq_num), Arc::new(self), 0);
        }
    }

    /// Call it with what was just read from history. Records from `horizon` on are not wanted.
    pub fn advance(
        &mut self,
        storage: &Arc<Storage>,
        readers: &ReadAheads,
        home: &Home,
        chunks: &[Chunk],
        horizon: u64,
    ) {
        let (Some(first), Some(last)) = (chunks.first(), chunks.last()) else { return };
        let bytes = last.end_offset() - first.header.start_offset;
        let share = (storage.cache.limit() / 2 / readers.0.load(Ordering::Relaxed).max(1)) as u64;
        // Small batches take far more of the cache than their bytes, and would push each other out.
        let weight = bytes + cached_overhead(chunks.len()) as u64;
        let ahead = (self.read_bytes * GROWTH).min(AHEAD_BYTES_MAX).min(share * bytes / weight);
        self.read_bytes += bytes;
        let offsets = self.warmed_to.max(last.end_offset())..last.end_offset() + ahead;
        let Some(snapshot) = history::cached(storage, home.id) else { return };
        // Topping up in large steps makes for few, large reads.
        if offsets.end.saturating_sub(offsets.start) <= ahead / 8
            || offsets.start >= snapshot.end.offset
            || last.end_seq_num() >= horizon
        {
            return;
        }
        self.warmed_to = offsets.end.min(snapshot.end.offset);
        let (storage, home) = (storage.clone(), home.clone());
        // The reader meets any failure itself.
        tokio::spawn(async move { drop(warm(&storage, &snapshot, &home, offsets, horizon).await) });
    }
}

async fn warm(
    storage: &Storage,
    snapshot: &history::Snapshot,
    home: &Home,
    offsets: Range<u64>,
    horizon: u64,
) -> Result<(), Miss> {
    let is_beyond = |span: &Span| span.start_offset >= offsets.end || span.start_seq_num >= horizon;
    let is_wanted = |span: &Span| span.end.offset > offsets.start && !is_beyond(span);
    let mut segments = Vec::new();
    visit_index(storage, home.id, &snapshot.index, |entry| {
        if is_beyond(&entry.span) {
            return ControlFlow::Break(());
        }
        segments.extend((entry.depth == 0 && is_wanted(&entry.span)).then_some(entry.object));
        ControlFlow::Continue(is_wanted(&entry.span))
    })
    .await?;
    try_join_all(segments.iter().map(|segment| async {
        let object = storage.open(Label::Segment(home.clone()), segment).await?;
        let is_last = |span: &Span| span.end.offset >= offsets.end || span.end.seq_num >= horizon;
        let rows = storage.rows_from(&object, home.id, Target::Offset(offsets.start), is_last);
        let rows = rows.await?;
        storage.blocks(&object, &rows).await.map(drop)
    }))
    .await
    .map(drop)
}
