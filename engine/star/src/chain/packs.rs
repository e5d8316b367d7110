//! Writes and scans one layer of packs.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use nova_engine::document::{Layer, PackRef};
use nova_engine::format::{Label, ObjectWriter, PageRef, Row, Run};
use nova_engine::ids::ChainId;
use nova_engine::names;
use nova_model::{Result, StreamId};

use super::Build;
use super::promote::Promoted;
use crate::storage::{Miss, OpenObject, Storage, slice_of};

/// A scan reads blocks in ranges of this size.
const SCAN_BYTES: u64 = 2 << 20;

/// What one stream puts in a layer.
pub struct Packed {
    pub stream: StreamId,
    /// What older layers have of the stream through this revision is needless.
    pub marker: Option<u64>,
    /// How many more bytes of older layers that is.
    pub dead_bytes: u64,
    pub run: Option<Run>,
    /// The run is here only because it could not be promoted.
    pub is_stuck: bool,
}

impl Packed {
    pub fn promoted(stream: StreamId, promoted: Promoted) -> Self {
        let marker = (promoted.pack_bytes > 0).then_some(promoted.revision);
        Self { stream, marker, dead_bytes: promoted.pack_bytes, run: None, is_stuck: false }
    }

    pub fn kept(run: Run) -> Self {
        Self { stream: run.home.id, marker: None, dead_bytes: 0, run: Some(run), is_stuck: false }
    }
}

pub(super) struct LayerWriter<'a> {
    build: &'a Build<'a>,
    pack: Option<ObjectWriter>,
    layer: Layer,
}

impl<'a> LayerWriter<'a> {
    pub fn new(build: &'a Build<'a>) -> Self {
        let layer =
            Layer { packs: Vec::new(), dead_bytes: 0, oldest_arrival: None, has_stuck_run: false };
        Self { build, pack: None, layer }
    }

    /// Streams must come in order.
    pub async fn push(&mut self, packed: Packed) -> Result<()> {
        if packed.marker.is_none() && packed.run.is_none() {
            return Ok(());
        }
        let chain = self.build.chain;
        let new_pack = || ObjectWriter::new(Label::Pack(chain.id), chain.env.shape());
        let pack = self.pack.get_or_insert_with(new_pack);
        if let Some(revision) = packed.marker {
            pack.push_marker(packed.stream, revision);
            self.layer.dead_bytes += packed.dead_bytes;
        }
        if let Some(run) = packed.run {
            pack.push(&run.home, &run.entries);
            self.layer.has_stuck_run |= packed.is_stuck;
        }
        if pack.bytes() >= chain.env.settings.layout.object_bytes_max {
            self.store_pack().await?;
        }
        Ok(())
    }

    async fn store_pack(&mut self) -> Result<()> {
        let Some(built) = self.pack.take().map(ObjectWriter::finish) else { return Ok(()) };
        let (chain, build) = (self.build.chain, self.build.next_id());
        let name = names::pack(chain.id, build);
        chain.env.storage.standard.create(&name, &built.pieces).await?;
        let arrivals = built.rows.iter().filter_map(|row| Some(row.span?.start_arrival));
        self.layer.oldest_arrival = arrivals.chain(self.layer.oldest_arrival).min();
        let (first, last) = (built.rows[0].stream, built.rows[built.rows.len() - 1].stream);
        self.layer.packs.push(PackRef { object: built.linked_as(build), first, last });
        Ok(())
    }

    /// The layer, stored but not linked, unless it is empty.
    pub async fn finish(mut self) -> Result<Option<Layer>> {
        self.store_pack().await?;
        Ok(Some(self.layer).filter(|layer| !layer.packs.is_empty()))
    }
}

/// Reads a layer from start to end in large ranges, past the cache.
pub struct LayerScan {
    chain: ChainId,
    packs: VecDeque<PackRef>,
    object: Option<Arc<OpenObject>>,
    pages: VecDeque<PageRef>,
    rows: VecDeque<Row>,
    /// An offset in the object, and the bytes from there on.
    window: (u64, Bytes),
}

impl LayerScan {
    /// It may start before `from`.
    pub fn new(chain: ChainId, layer: &Layer, from: Option<StreamId>) -> Self {
        let packs = layer.packs.iter().filter(|pack| Some(pack.last) >= from).copied().collect();
        let (object, pages, rows, window) = Default::default();
        Self { chain, packs, object, pages, rows, window }
    }

    pub async fn peek(&mut self, storage: &Storage) -> Result<Option<Row>, Miss> {
        while self.rows.is_empty() {
            if let Some((object, page)) = self.object.as_ref().zip(self.pages.pop_front()) {
                self.rows = object.page(&page).await?.into();
            } else if let Some(pack) = self.packs.pop_front() {
                let object = storage.open(Label::Pack(self.chain), &pack.object).await?;
                (self.pages, self.window) = (object.root.pages.clone().into(), Default::default());
                self.object = Some(object);
            } else {
                break;
            }
        }
        Ok(self.rows.front().copied())
    }

    /// Passes over the row that `peek` gave.
    pub fn skip(&mut self) {
        self.rows.pop_front();
    }

    /// Reads the block of the row that `peek` gave, and passes over it.
    pub async fn take(&mut self) -> Result<Run, Miss> {
        let (object, row) =
            self.object.as_ref().zip(self.rows.pop_front()).expect("a row was peeked");
        let range = row.block.range();
        if range.start < self.window.0 || range.end > self.window.0 + self.window.1.len() as u64 {
            let end = (range.start + SCAN_BYTES).min(object.root.size).max(range.end);
            self.window = (range.start, object.bytes(range.start..end).await?);
        }
        object.decode_block(&row, &slice_of(&self.window.1, self.window.0, range))
    }
}
