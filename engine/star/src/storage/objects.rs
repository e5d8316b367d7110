//! Ranged, verified and cached reads of packs, segments and index pages.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::try_join_all;
use nova_engine::format::{
    FormatError, Label, ObjectRef, PageRef, Root, Row, Run, decode_block, decode_page, rows_of,
};
use nova_engine::index::{IndexEntry, IndexPage};
use nova_engine::names;
use nova_engine::position::{Span, Target};
use nova_engine::stream::Entry;
use nova_model::StreamId;
use parking_lot::Mutex;

use super::cache::ENTRY_BYTES;
use super::{Bucket, Miss, Storage};

/// The first read of an object takes this much, which is the whole of a small one, and the
/// directory of most others.
const PREFIX_BYTES: u64 = 32 << 10;

/// An object whose root has been read.
pub struct OpenObject {
    bucket: Bucket,
    pub name: String,
    pub root: Root,
    /// Only its root has been verified.
    prefix: Mutex<Bytes>,
}

/// The part of `range` that a read from `offset` got. A short one fails its block's check.
pub fn slice_of(bytes: &Bytes, offset: u64, range: Range<u64>) -> Bytes {
    let within = |position: u64| (position.saturating_sub(offset) as usize).min(bytes.len());
    bytes.slice(within(range.start)..within(range.end))
}

/// About what a block of this many entries takes in the cache, besides its records.
pub fn cached_overhead(entries: usize) -> usize {
    // The block's key and its home are as large again.
    2 * ENTRY_BYTES + entries * Entry::OVERHEAD_BYTES
}

impl OpenObject {
    /// Unverified and uncached.
    pub async fn bytes(&self, range: Range<u64>) -> Result<Bytes, Miss> {
        let prefix = self.prefix.lock().clone();
        if range.end <= prefix.len() as u64 {
            return Ok(prefix.slice(range.start as usize..range.end as usize));
        }
        self.bucket.get_range(&self.name, range).await?.ok_or_else(|| Miss::gone(&self.name))
    }

    /// Uncached.
    pub async fn page(&self, page: &PageRef) -> Result<Vec<Row>, Miss> {
        let bytes = self.bytes(page.extent.range()).await?;
        decode_page(&self.root, page, &bytes).map_err(|error| self.damaged(&error))
    }

    pub fn decode_block(&self, row: &Row, bytes: &Bytes) -> Result<Run, Miss> {
        decode_block(row, bytes).map_err(|error| self.damaged(&error))
    }

    /// Forgets the prefix, or the damage would outlast the object's repair.
    fn damaged(&self, error: &FormatError) -> Miss {
        self.prefix.lock().clear();
        Miss::damaged(&self.bucket, &self.name, error)
    }
}

impl Storage {
    pub async fn open(&self, label: Label, link: &ObjectRef) -> Result<Arc<OpenObject>, Miss> {
        let name = match &label {
            Label::Segment(home) => names::segment(home.id, link.build),
            Label::Pack(chain) => names::pack(*chain, link.build),
            Label::Flight(slot) => names::pack(slot.chain, link.build),
        };
        // A prefix that crowded everything else out of the cache would be read again for each block.
        let prefix_bytes = PREFIX_BYTES.min(self.cache.limit() as u64 / 8);
        let (size, length) = (link.size, prefix_bytes.max(link.head_bytes.into()).min(link.size));
        let fetch = || {
            let (bucket, name) = (self.standard.clone(), name.clone());
            async move {
                let prefix = bucket.get_range(&name, 0..length).await?;
                let prefix = prefix.ok_or_else(|| Miss::gone(&name))?;
                let root =
                    Root::decode(&prefix).map_err(|error| Miss::damaged(&bucket, &name, &error))?;
                if (&root.label, root.size) != (&label, size) {
                    let error = FormatError::Damaged("it is not the object that was linked");
                    return Err(Miss::damaged(&bucket, &name, &error));
                }
                Ok(OpenObject { bucket, name, root, prefix: Mutex::new(prefix) })
            }
        };
        self.cache
            .fetch((name.clone(), 0), (length + u64::from(link.head_bytes)) as usize, fetch)
            .await
    }

    async fn page(&self, object: &Arc<OpenObject>, page: PageRef) -> Result<Arc<Vec<Row>>, Miss> {
        let fetch = || {
            let object = object.clone();
            async move { object.page(&page).await }
        };
        let key = (object.name.clone(), page.extent.offset);
        self.cache.fetch(key, 3 * page.extent.length as usize, fetch).await
    }

    /// The stream's rows in the object, markers included.
    pub async fn rows(&self, object: &Arc<OpenObject>, stream: StreamId) -> Result<Vec<Row>, Miss> {
        let pages = object.root.pages_of(stream).iter().map(|&page| self.page(object, page));
        let pages = try_join_all(pages).await?;
        Ok(pages.iter().flat_map(|rows| rows_of(rows, stream)).copied().collect())
    }

    /// A segment's rows from the target's on, up to the first that `is_last`. It reads few of the
    /// directory's pages, so that a reader of each block in turn does not need them all cached.
    pub async fn rows_from(
        &self,
        segment: &Arc<OpenObject>,
        stream: StreamId,
        target: Target,
        is_last: impl Fn(&Span) -> bool,
    ) -> Result<Vec<Row>, Miss> {
        let is_reached = |row: &Row| row.span.is_some_and(|span| target.is_before(&span.end));
        let pages = segment.root.pages_of(stream);
        let (mut first, mut last) = (0, pages.len().saturating_sub(1));
        while first < last {
            let middle = first.midpoint(last);
            match self.page(segment, pages[middle]).await?.last().is_some_and(is_reached) {
                true => last = middle,
                false => first = middle + 1,
            }
        }
        let mut rows = Vec::new();
        for &page in &pages[first..] {
            let page = self.page(segment, page).await?;
            for row in rows_of(&page, stream).iter().filter(|row| is_reached(row)) {
                rows.push(*row);
                if row.span.as_ref().is_some_and(&is_last) {
                    return Ok(rows);
                }
            }
        }
        Ok(rows)
    }

    pub async fn block(&self, object: &Arc<OpenObject>, row: Row) -> Result<Arc<Run>, Miss> {
        let bytes = || {
            let object = object.clone();
            async move { object.bytes(row.block.range()).await }
        };
        self.block_from(object, row, bytes).await
    }

    /// Consecutive blocks. Those that are not cached come in one read, which costs the store less.
    pub async fn blocks(
        &self,
        object: &Arc<OpenObject>,
        rows: &[Row],
    ) -> Result<Vec<Arc<Run>>, Miss> {
        let is_missing =
            |row: &&Row| !self.cache.contains(&(object.name.clone(), row.block.offset));
        let start = rows.iter().find(is_missing).map_or(u64::MAX, |row| row.block.offset);
        let (end, whole) = (rows.last().map_or(0, |row| row.block.range().end), object.clone());
        let whole = async move { whole.bytes(start..end).await }.boxed().shared();
        try_join_all(rows.iter().map(|&row| {
            let (whole, range) = (whole.clone(), row.block.range());
            if range.start < start {
                return self.block(object, row).left_future();
            }
            let bytes = move || async move { Ok(slice_of(&whole.await?, start, range)) };
            self.block_from(object, row, bytes).right_future()
        }))
        .await
    }

    async fn block_from<F: Future<Output = Result<Bytes, Miss>> + Send + 'static>(
        &self,
        object: &Arc<OpenObject>,
        row: Row,
        bytes: impl FnOnce() -> F,
    ) -> Result<Arc<Run>, Miss> {
        // The directory does not count entries, but each takes a record and some bytes of its own.
        let (records, record_bytes) = row.span.map_or((1, 0), |span| {
            (
                span.end.seq_num.saturating_sub(span.start_seq_num),
                span.end.offset.saturating_sub(span.start_offset),
            )
        });
        let entries =
            records.min(u64::from(row.block.length).saturating_sub(record_bytes) / 16 + 1);
        let weight = row.block.length as usize + entries as usize * size_of::<Entry>();
        let fetch = || {
            let (object, bytes) = (object.clone(), bytes());
            async move { object.decode_block(&row, &bytes.await?) }
        };
        self.cache.fetch((object.name.clone(), row.block.offset), weight, fetch).await
    }

    pub async fn index_page(
        &self,
        stream: StreamId,
        entry: IndexEntry,
    ) -> Result<Arc<IndexPage>, Miss> {
        let name = names::segment(stream, entry.object.build);
        let fetch = || {
            let (bucket, name) = (self.standard.clone(), name.clone());
            async move {
                let object = bucket.get(&name, 0).await?.ok_or_else(|| Miss::gone(&name))?;
                let page = IndexPage::decode(&object.bytes).and_then(|page| page.verify(&entry));
                page.map_err(|error| Miss::damaged(&bucket, &name, &error))
            }
        };
        self.cache.fetch((name.clone(), 0), 2 * entry.object.size as usize, fetch).await
    }
}
