//! Finds records in a stream's segments, and in its chain's backlog.

use std::sync::Arc;

use futures::TryStreamExt;
use nova_engine::document::StreamDoc;
use nova_engine::format::Label;
use nova_engine::ids::Home;
use nova_engine::index::{self, IndexEntry};
use nova_engine::names;
use nova_engine::position::{Position, Target};
use nova_engine::stream::{Entry, Gap};
use nova_model::{BATCH_BYTES_MAX, Error, Result, StreamId};

use super::{Found, page_of};
use crate::chain::{Backlog, Part};
use crate::storage::{Miss, Storage};

/// What a stream's document says of its settled records.
pub struct Snapshot {
    pub index: Vec<IndexEntry>,
    pub end: Position,
    pub trim_point: u64,
}

fn cache_key(stream: StreamId) -> (String, u64) {
    (names::segments_of(stream), 0)
}

pub fn remember(storage: &Storage, doc: &StreamDoc) -> Arc<Snapshot> {
    let (index, end, trim_point) = (doc.index.clone(), doc.state.end, doc.state.trim_point);
    let snapshot = Arc::new(Snapshot { index, end, trim_point });
    storage.cache.put(cache_key(doc.id), snapshot.clone(), size_of_val(&doc.index[..]));
    snapshot
}

/// Any version that the star has seen. An old one leads to a miss, never to wrong records.
pub fn cached(storage: &Storage, stream: StreamId) -> Option<Arc<Snapshot>> {
    storage.cache.get(&cache_key(stream))
}

/// `None` if the stream has been deleted.
pub async fn fresh(storage: &Storage, home: &Home) -> Result<Option<Arc<Snapshot>>> {
    let stored = storage.standard.read::<StreamDoc>(&home.document()).await?;
    if stored.stamp().is_none() {
        return Err(Miss::gone(&home.document()).into_error());
    }
    Ok(stored.body.filter(|doc| doc.id == home.id).map(|doc| remember(storage, &doc)))
}

fn hole(stream: StreamId, target: Target) -> Miss {
    Miss::Stale(Error::corrupt(format!("stream {stream} has a hole: nothing holds {target:?}")))
}

/// The records of `entries` from the target on. They must start with it.
fn cut<'a>(
    entries: impl IntoIterator<Item = &'a Entry>,
    stream: StreamId,
    target: Target,
) -> Result<Found, Miss> {
    let mut chunks = entries.into_iter().filter_map(Entry::chunk).cloned();
    let first = chunks.find_map(|chunk| target.cut(chunk)).ok_or_else(|| hole(stream, target))?;
    if matches!(target, Target::SeqNum(seq_num) if seq_num != first.start_seq_num()) {
        return Err(hole(stream, target));
    }
    Ok(Found::Records(page_of([first].into_iter().chain(chunks))))
}

impl Snapshot {
    /// Reads one block. The target must be before the snapshot's end.
    pub async fn find(
        &self,
        storage: &Storage,
        home: &Home,
        target: Target,
    ) -> Result<Found, Miss> {
        let trimmed = Found::Trimmed { trim_point: self.trim_point };
        if self.trim_point == self.end.seq_num
            || matches!(target, Target::SeqNum(seq_num) if seq_num < self.trim_point)
        {
            return Ok(trimmed);
        }
        let holding = |entries: &[IndexEntry]| {
            index::from_target(entries, target)
                .first()
                .copied()
                .ok_or_else(|| hole(home.id, target))
        };
        let mut entry = holding(&self.index)?;
        while entry.depth > 0 {
            entry = holding(&storage.index_page(home.id, entry).await?.entries)?;
        }
        let object = storage.open(Label::Segment(home.clone()), &entry.object).await?;
        let row = storage.rows_from(&object, home.id, target, |_| true).await?.pop();
        let block = storage.block(&object, row.ok_or_else(|| hole(home.id, target))?).await?;
        let found = cut(&block.entries, home.id, target)?;
        // A seek by time that ends at the trim point might have ended sooner without the trim,
        // which may be a successor's, and so unknown to the caller.
        let is_by_time = matches!(target, Target::Timestamp(_) | Target::Arrival(_));
        let is_at_trim = matches!(&found, Found::Records(chunks) if chunks[0].start_seq_num() <= self.trim_point);
        Ok(if is_by_time && is_at_trim { trimmed } else { found })
    }

    /// Starts to fetch the target's block, if it is settled.
    pub fn warm(self: &Arc<Self>, storage: &Arc<Storage>, home: &Home, target: Target) {
        if target.is_before(&self.end) {
            let (snapshot, storage, home) = (self.clone(), storage.clone(), home.clone());
            tokio::spawn(async move { drop(snapshot.find(&storage, &home, target).await) });
        }
    }

    /// Reads about a page. The target must be after the snapshot's end, and committed.
    pub async fn find_unsettled(
        &self,
        storage: &Arc<Storage>,
        backlog: &Backlog,
        stream: StreamId,
        target: Target,
    ) -> Result<Found, Miss> {
        let (mut covered, mut wanted) = (self.end.seq_num, Vec::new());
        let mut enough_at = u64::MAX;
        for part in backlog.parts_of(storage, stream).await? {
            let Some(span) = part.span.filter(|span| span.end.seq_num > covered) else { continue };
            // Without this, a seek could pass over records that were settled since the snapshot.
            let follows = Gap::check("record", covered, span.start_seq_num.max(covered));
            follows.map_err(|gap| Miss::Stale(gap.in_stream(stream)))?;
            covered = span.end.seq_num;
            if target.is_before(&span.end) {
                enough_at = enough_at.min(span.start_offset + BATCH_BYTES_MAX as u64);
                wanted.push(part);
                if span.end.offset >= enough_at || !matches!(target, Target::SeqNum(_)) {
                    break;
                }
            }
        }
        cut(&Part::read_all(wanted, storage).try_concat().await?, stream, target)
    }
}
