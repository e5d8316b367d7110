//! Changes a stream's segment index: new segments at the end, trimmed ones off the front.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use nova_engine::format::{Label, ObjectRef, ObjectWriter};
use nova_engine::ids::{BuildId, Home};
use nova_engine::index::{self, IndexEntry, IndexPage};
use nova_engine::marks::Mark;
use nova_engine::names;
use nova_engine::position::Span;
use nova_engine::settle::kept_records;
use nova_engine::stream::Entry;
use nova_model::{ErrorKind, Result, StreamId};

use crate::env::Env;
use crate::storage::{Miss, Storage};

const SEGMENTS_AT_ONCE: usize = 16;

/// Calls `visit` on each segment and page of an index, in order, until it breaks. It says for each
/// page whether to go on into it.
pub async fn visit_index(
    storage: &Storage,
    stream: StreamId,
    index: &[IndexEntry],
    mut visit: impl FnMut(&IndexEntry) -> ControlFlow<(), bool>,
) -> Result<(), Miss> {
    let mut stack: Vec<IndexEntry> = index.iter().rev().copied().collect();
    while let Some(entry) = stack.pop() {
        let ControlFlow::Continue(descend) = visit(&entry) else { break };
        if descend && entry.depth > 0 {
            stack.extend(storage.index_page(stream, entry).await?.entries.iter().rev());
        }
    }
    Ok(())
}

/// Stores the objects for one write of a stream's document, and notes those that the write drops.
pub struct IndexEdit<'a> {
    env: &'a Arc<Env>,
    home: &'a Home,
    generation: u64,
    /// Dropped together with all that they list.
    dropped: Vec<IndexEntry>,
    /// Pages that were dropped, while what they list was kept.
    unfolded: Vec<BuildId>,
}

impl<'a> IndexEdit<'a> {
    pub fn new(env: &'a Arc<Env>, home: &'a Home, generation: u64) -> Self {
        Self { env, home, generation, dropped: Vec::new(), unfolded: Vec::new() }
    }

    pub async fn update(
        &mut self,
        index: &mut Vec<IndexEntry>,
        trim_point: u64,
        records: Vec<Entry>,
    ) -> Result<(), Miss> {
        match self.trim(index, trim_point).await {
            Err(Miss::Failed(error)) if error.kind != ErrorKind::Corrupt => {
                return Err(error.into());
            }
            // A damaged object at the trim point stays linked, and the stream goes on.
            Ok(()) | Err(_) => {}
        }
        index.extend(self.store_segments(&records).await?);
        index::check_contiguous(index).map_err(|gap| gap.in_stream(self.home.id))?;
        while let Some(range) = index::foldable(index, self.env.settings.layout.index_page_entries)
        {
            Mark::IndexFolded.hit();
            let page = self.store_page(index[range.clone()].to_vec()).await?;
            index.splice(range, [page]);
        }
        Ok(())
    }

    async fn trim(&mut self, index: &mut Vec<IndexEntry>, trim_point: u64) -> Result<(), Miss> {
        let (storage, stream) = (&self.env.storage, self.home.id);
        let first = loop {
            let trimmed = index.partition_point(|entry| entry.span.end.seq_num <= trim_point);
            self.dropped.extend(index.drain(..trimmed));
            match index.first().copied().filter(|first| first.span.start_seq_num < trim_point) {
                None => return Ok(()),
                Some(segment) if segment.depth == 0 => break segment,
                Some(page) => {
                    index.splice(..1, storage.index_page(stream, page).await?.entries.clone());
                    Mark::IndexUnfolded.hit();
                    self.unfolded.push(page.object.build);
                }
            }
        };
        // Rewriting only what is mostly trimmed keeps the cost of many small trims linear.
        let (start, end) = (first.span.start_seq_num, first.span.end.seq_num);
        if trim_point - start >= end - trim_point {
            let object = storage.open(Label::Segment(self.home.clone()), &first.object).await?;
            let mut rows = storage.rows(&object, stream).await?;
            rows.retain(|row| row.span.is_some_and(|span| span.end.seq_num > trim_point));
            let blocks = storage.blocks(&object, &rows).await?;
            let kept = kept_records(blocks.iter().flat_map(|run| &run.entries), trim_point);
            index.splice(..1, self.store_segments(&kept).await?);
            self.dropped.push(first);
            Mark::SegmentRewritten.hit();
        }
        Ok(())
    }

    async fn store_segments(&self, mut records: &[Entry]) -> Result<Vec<IndexEntry>> {
        // Segments of equal size, so that none is a small remainder.
        let bytes: usize = records.iter().map(Entry::records_bytes).sum();
        let segment_bytes =
            bytes.div_ceil(bytes.div_ceil(self.env.settings.layout.object_bytes_max).max(1));
        let mut stores = Vec::new();
        while !records.is_empty() {
            let mut taken = 0;
            let fits = |entry: &&Entry| {
                taken += entry.records_bytes();
                taken - entry.records_bytes() < segment_bytes
            };
            let (segment, rest) = records.split_at(records.iter().take_while(fits).count().max(1));
            stores.push(self.store_segment(segment));
            records = rest;
        }
        stream::iter(stores).buffered(SEGMENTS_AT_ONCE).try_collect().await
    }

    async fn store_segment(&self, records: &[Entry]) -> Result<IndexEntry> {
        let mut writer = ObjectWriter::new(Label::Segment(self.home.clone()), self.env.shape());
        writer.push(self.home, records);
        let built = writer.finish();
        let span = Span::covering(built.rows.iter().filter_map(|row| row.span));
        let object = built.linked_as(self.store(&built.pieces).await?);
        Ok(IndexEntry { object, depth: 0, span: span.expect("a segment holds records") })
    }

    async fn store_page(&self, entries: Vec<IndexEntry>) -> Result<IndexEntry> {
        let (depth, span) =
            (entries[0].depth + 1, index::span_of(&entries).expect("it has entries"));
        let bytes = IndexPage { home: self.home.clone(), entries }.encode();
        let (size, head_bytes) = (bytes.len() as u64, bytes.len() as u32);
        let object = ObjectRef { build: self.store(&[bytes]).await?, size, head_bytes };
        Ok(IndexEntry { object, depth, span })
    }

    async fn store(&self, pieces: &[bytes::Bytes]) -> Result<BuildId> {
        let build = BuildId { generation: self.generation, nonce: self.env.nonce() };
        let name = names::segment(self.home.id, build);
        self.env.storage.standard.create(&name, pieces).await?;
        Ok(build)
    }

    /// Call it only once the write has landed (rule 13).
    pub fn delete_dropped(self) {
        let Self { dropped, unfolded: mut builds, .. } = self;
        if dropped.is_empty() && builds.is_empty() {
            return;
        }
        let (env, stream) = (self.env.clone(), self.home.id);
        tokio::spawn(async move {
            let visited = visit_index(&env.storage, stream, &dropped, |entry| {
                builds.push(entry.object.build);
                ControlFlow::Continue(true)
            });
            let visited = visited.await;
            let names: Vec<_> =
                builds.into_iter().map(|build| names::segment(stream, build)).collect();
            if env.storage.standard.delete(&names).await.is_err() || visited.is_err() {
                env.suspect(stream);
            }
        });
    }
}
