//! The stored formats. `docs/format.md` describes them.

pub mod envelope;
mod reader;
mod writer;

use std::ops::Range;

use nova_model::{Error, StreamId};
pub use reader::{Root, decode_block, decode_object, decode_page};
use serde::{Deserialize, Serialize};
pub use writer::{Built, ObjectWriter, Shape};

use crate::ids::{BuildId, ChainId, Home, SlotId};
use crate::position::Span;
use crate::stream::Entry;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("is damaged: {0}")]
    Damaged(&'static str),
    #[error(
        "has format version {0}, and this nova reads only version {current}: run a newer one",
        current = envelope::VERSION
    )]
    UnknownVersion(u16),
}

impl FormatError {
    pub fn in_object(&self, name: &str) -> Error {
        Error::corrupt(format!("object {name} {self}"))
    }
}

/// What an object was written as. It catches a copy under the wrong name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Label {
    Flight(SlotId),
    Pack(ChainId),
    Segment(Home),
}

/// A checksummed range of an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub offset: u64,
    pub length: u32,
    pub checksum: u32,
}

impl Extent {
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.length.into())
    }
}

/// One line of a directory: a block of one stream's entries. Rows sort by stream, then revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub stream: StreamId,
    pub last_revision: u64,
    /// The block's records, if it has any.
    pub span: Option<Span>,
    pub block: Extent,
}

impl Row {
    /// A row without a block says that older packs' entries through this revision are not needed.
    pub fn is_marker(&self) -> bool {
        self.block.length == 0
    }
}

/// The rows of one stream, among rows in directory order.
pub fn rows_of(rows: &[Row], stream: StreamId) -> &[Row] {
    let rest = &rows[rows.partition_point(|row| row.stream < stream)..];
    &rest[..rest.partition_point(|row| row.stream == stream)]
}

/// Where one page of the directory is, and the streams of its first and last row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageRef {
    pub first: StreamId,
    pub last: StreamId,
    pub extent: Extent,
}

/// Entries of one stream, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub home: Home,
    pub entries: Vec<Entry>,
}

impl Run {
    /// About how much memory the run holds.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.home.key.as_str().len() + Entry::total_weight(&self.entries)
    }
}

/// How a document links an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectRef {
    pub build: BuildId,
    pub size: u64,
    /// A read of this many bytes from the start gets the root.
    pub head_bytes: u32,
}

fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Appends a value in postcard, nova's compact binary encoding.
fn put(buffer: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_io(value, buffer).expect("plain data encodes, and a Vec takes any write");
}

fn take<'a, T: Deserialize<'a>>(rest: &mut &'a [u8]) -> Result<T, FormatError> {
    let (value, after) = postcard::take_from_bytes(rest)
        .map_err(|_| FormatError::Damaged("its contents do not parse"))?;
    *rest = after;
    Ok(value)
}
