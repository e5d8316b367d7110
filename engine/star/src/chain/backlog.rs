//! What a chain holds that stream documents do not: packs and unsettled flights.

use std::sync::Arc;

use futures::future::try_join_all;
use futures::{Stream, StreamExt, stream};
use nova_engine::document::Layer;
use nova_engine::format::{Label, Row, Run, rows_of};
use nova_engine::ids::ChainId;
use nova_engine::names;
use nova_engine::position::Span;
use nova_engine::stream::Entry;
use nova_engine::time::Time;
use nova_model::StreamId;
use parking_lot::Mutex;

use super::Copies;
use crate::storage::{Miss, OpenObject, Storage};

const PARTS_AT_ONCE: usize = 8;

/// A committed flight. Its directory stays in memory, and its runs while the tail cache has room.
pub struct Flight {
    pub copies: Copies,
    pub weight: usize,
    pub settle_by: Time,
    pub has_urgent_entry: bool,
    rows: Arc<[Row]>,
    runs: Mutex<Option<Arc<Vec<Run>>>>,
}

impl Flight {
    pub fn new(copies: Copies, rows: Vec<Row>, runs: Arc<Vec<Run>>, settle_by: Time) -> Self {
        Self {
            copies,
            weight: runs.iter().map(Run::weight).sum(),
            settle_by,
            has_urgent_entry: runs.iter().flat_map(|run| &run.entries).any(Entry::is_urgent),
            rows: rows.into(),
            runs: Mutex::new(Some(runs)),
        }
    }

    /// The same flight with its runs in memory, out of the caches' reach.
    pub async fn pinned(&self, storage: &Arc<Storage>) -> Result<Arc<Self>, Miss> {
        let runs = Mutex::new(Some(self.runs(storage).await?));
        Ok(Arc::new(Self { copies: self.copies.clone(), rows: self.rows.clone(), runs, ..*self }))
    }

    pub fn evict_runs(&self) {
        self.runs.lock().take();
    }

    /// In order of stream.
    pub async fn runs(&self, storage: &Arc<Storage>) -> Result<Arc<Vec<Run>>, Miss> {
        if let Some(runs) = self.runs.lock().clone() {
            return Ok(runs);
        }
        let fetch = || {
            let (copies, storage, size) =
                (self.copies.clone(), storage.clone(), self.weight as u64);
            async move { Ok(copies.fetch(&storage, size).await?.1) }
        };
        storage.cache.fetch((names::slot(self.copies.id), 0), self.weight, fetch).await
    }
}

/// A chain's packs and flights at one moment, oldest first. Holding one pins them (rule 12).
#[derive(Clone)]
pub struct Backlog {
    pub chain: ChainId,
    pub layers: Arc<[Layer]>,
    pub flights: Vec<Arc<Flight>>,
}

/// Some consecutive entries of one stream, not yet read.
pub struct Part {
    pub last_revision: u64,
    pub span: Option<Span>,
    source: Source,
}

enum Source {
    Pack(Arc<OpenObject>, Row),
    Flight(Arc<Flight>, StreamId),
}

impl Backlog {
    pub fn flight_bytes(&self) -> usize {
        self.flights.iter().map(|flight| flight.weight).sum()
    }

    /// Everything here of one stream, in order. The oldest parts may be settled already.
    pub async fn parts_of(&self, storage: &Storage, stream: StreamId) -> Result<Vec<Part>, Miss> {
        let packs = self.layers.iter().filter_map(|layer| layer.pack_of(stream));
        let packs = try_join_all(packs.map(|pack| async move {
            let object = storage.open(Label::Pack(self.chain), &pack.object).await?;
            Ok::<_, Miss>((storage.rows(&object, stream).await?, object))
        }));
        let mut parts = Vec::new();
        for (rows, object) in packs.await? {
            parts.extend(rows.into_iter().filter(|row| !row.is_marker()).map(|row| Part {
                last_revision: row.last_revision,
                span: row.span,
                source: Source::Pack(object.clone(), row),
            }));
        }
        parts.extend(self.flights.iter().filter_map(|flight| {
            let rows = rows_of(&flight.rows, stream);
            Some(Part {
                last_revision: rows.last()?.last_revision,
                span: Span::covering(rows.iter().filter_map(|row| row.span)),
                source: Source::Flight(flight.clone(), stream),
            })
        }));
        Ok(parts)
    }
}

impl Part {
    /// How much of a pack it takes up.
    pub fn pack_bytes(&self) -> u64 {
        match &self.source {
            Source::Pack(_, row) => row.block.length.into(),
            Source::Flight(..) => 0,
        }
    }

    async fn entries(self, storage: Arc<Storage>) -> Result<Vec<Entry>, Miss> {
        match self.source {
            Source::Pack(object, row) => Ok(storage.block(&object, row).await?.entries.clone()),
            Source::Flight(flight, stream) => {
                let runs = flight.runs(&storage).await?;
                let from = &runs[runs.partition_point(|run| run.home.id < stream)..];
                let own = from.iter().take_while(|run| run.home.id == stream);
                Ok(own.flat_map(|run| &run.entries).cloned().collect())
            }
        }
    }

    /// The entries of each part, in order, fetched several at a time.
    pub fn read_all(
        parts: Vec<Self>,
        storage: &Arc<Storage>,
    ) -> impl Stream<Item = Result<Vec<Entry>, Miss>> + Send + Unpin + use<> {
        let storage = storage.clone();
        stream::iter(parts)
            .map(move |part| part.entries(storage.clone()))
            .buffered(PARTS_AT_ONCE)
            .boxed()
    }
}
