//! Builds flights, packs and segments without copying large batches.

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use nova_model::StreamId;

use super::envelope::{self, Kind};
use super::{Extent, Label, ObjectRef, PageRef, Row, Run, checksum, put};
use crate::ids::{BuildId, Home};
use crate::position::Span;
use crate::stream::Entry;

/// Below this, copying a batch is cheaper than sending it as a piece of its own.
const SHARED_BYTES_MIN: usize = 32 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// A block is closed at the first entry that takes it to this size.
    pub block_bytes: usize,
    pub page_rows: usize,
}

pub struct ObjectWriter {
    label: Label,
    shape: Shape,
    rows: Vec<Row>,
    pieces: Vec<Bytes>,
    /// Bytes that follow `pieces`.
    scratch: Vec<u8>,
    pieces_bytes: u64,
}

pub struct Built {
    pub pieces: Vec<Bytes>,
    /// Their offsets count from the first block.
    pub rows: Vec<Row>,
    pub size: u64,
    head_bytes: u32,
}

impl Built {
    pub fn of_runs(label: Label, shape: Shape, runs: &[Run]) -> Self {
        let mut writer = ObjectWriter::new(label, shape);
        for run in runs {
            writer.push(&run.home, &run.entries);
        }
        writer.finish()
    }

    pub fn linked_as(&self, build: BuildId) -> ObjectRef {
        ObjectRef { build, size: self.size, head_bytes: self.head_bytes }
    }

    pub fn is_stored_as(pieces: &[Bytes], mut stored: &[u8]) -> bool {
        pieces.iter().all(|piece| stored.split_off(..piece.len()) == Some(piece))
            && stored.is_empty()
    }
}

impl ObjectWriter {
    pub fn new(label: Label, shape: Shape) -> Self {
        let (rows, pieces, scratch) = Default::default();
        Self { label, shape, rows, pieces, scratch, pieces_bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// About the size of the object so far.
    pub fn bytes(&self) -> usize {
        self.offset() as usize + self.rows.len() * size_of::<Row>() / 2
    }

    /// Streams must come in order, and a stream's marker before its entries.
    pub fn push(&mut self, home: &Home, mut entries: &[Entry]) {
        while !entries.is_empty() {
            entries = &entries[self.push_block(home, entries)..];
        }
    }

    pub fn push_marker(&mut self, stream: StreamId, last_revision: u64) {
        self.push_row(Row { stream, last_revision, span: None, block: Extent::default() });
    }

    /// Returns how many of the entries the block took.
    fn push_block(&mut self, home: &Home, entries: &[Entry]) -> usize {
        let offset = self.offset();
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        let mut undigested = self.scratch.len();
        put(&mut self.scratch, home);
        let mut taken = 0;
        for entry in entries {
            let (head, records) = entry.clone().take_records();
            put(&mut self.scratch, &(head, records.len()));
            if records.len() < SHARED_BYTES_MIN {
                self.scratch.extend_from_slice(&records);
            } else {
                digest.update(&self.scratch[undigested..]);
                digest.update(&records);
                undigested = 0;
                self.end_scratch();
                self.pieces_bytes += records.len() as u64;
                self.pieces.push(records);
            }
            taken += 1;
            if self.offset() - offset >= self.shape.block_bytes as u64 {
                break;
            }
        }
        digest.update(&self.scratch[undigested..]);
        let length = u32::try_from(self.offset() - offset).expect("a block ends within one batch");
        self.push_row(Row {
            stream: home.id,
            last_revision: entries[taken - 1].revision,
            span: Span::covering(entries[..taken].iter().filter_map(Entry::chunk).map(Span::of)),
            block: Extent { offset, length, checksum: digest.finalize() as u32 },
        });
        taken
    }

    fn push_row(&mut self, row: Row) {
        let key = |row: &Row| (row.stream, row.last_revision);
        assert!(self.rows.last().is_none_or(|last| key(last) < key(&row)), "rows must be sorted");
        self.rows.push(row);
    }

    fn offset(&self) -> u64 {
        self.pieces_bytes + self.scratch.len() as u64
    }

    fn end_scratch(&mut self) {
        if !self.scratch.is_empty() {
            self.pieces_bytes += self.scratch.len() as u64;
            self.pieces.push(std::mem::take(&mut self.scratch).into());
        }
    }

    pub fn finish(mut self) -> Built {
        assert!(!self.is_empty(), "an object has at least one row");
        self.end_scratch();
        let (mut directory, mut pages) = (Vec::new(), Vec::new());
        for rows in self.rows.chunks(self.shape.page_rows) {
            let offset = directory.len();
            put(&mut directory, &rows);
            let page = &directory[offset..];
            let extent = Extent {
                offset: offset as u64,
                length: page.len() as u32,
                checksum: checksum(page),
            };
            pages.push(PageRef {
                first: rows[0].stream,
                last: rows[rows.len() - 1].stream,
                extent,
            });
        }
        let head = envelope::encode(Kind::Runs, &(&self.label, &pages, self.pieces_bytes));
        let head_bytes = head.len() as u32;
        let size = (head.len() + directory.len()) as u64 + self.pieces_bytes;
        self.pieces.splice(..0, [head, directory.into()]);
        Built { pieces: self.pieces, rows: self.rows, size, head_bytes }
    }
}
