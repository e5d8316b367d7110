//! Places in a stream, and how to search for one.

use nova_model::Chunk;
use serde::{Deserialize, Serialize};

/// The place just after some record. No field ever falls along a stream, so each can be searched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Of the next record.
    pub seq_num: u64,
    /// Encoded bytes so far.
    pub offset: u64,
    pub timestamp: u64,
    pub arrival: u64,
}

impl Position {
    pub fn after(chunk: &Chunk) -> Self {
        Self {
            seq_num: chunk.end_seq_num(),
            offset: chunk.end_offset(),
            timestamp: chunk.header.last_timestamp,
            arrival: chunk.header.arrival,
        }
    }
}

/// Consecutive records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start_seq_num: u64,
    pub start_offset: u64,
    pub start_arrival: u64,
    pub end: Position,
}

impl Span {
    pub fn of(chunk: &Chunk) -> Self {
        Self {
            start_seq_num: chunk.start_seq_num(),
            start_offset: chunk.header.start_offset,
            start_arrival: chunk.header.arrival,
            end: Position::after(chunk),
        }
    }

    /// From the start of the first to the end of the last.
    pub fn covering(spans: impl IntoIterator<Item = Self>) -> Option<Self> {
        spans.into_iter().reduce(|first, last| Self { end: last.end, ..first })
    }
}

/// The first record that reaches this value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    SeqNum(u64),
    Offset(u64),
    Timestamp(u64),
    Arrival(u64),
}

impl Target {
    pub fn is_before(self, end: &Position) -> bool {
        match self {
            Self::SeqNum(seq_num) => seq_num < end.seq_num,
            Self::Offset(offset) => offset < end.offset,
            Self::Timestamp(timestamp) => timestamp <= end.timestamp,
            Self::Arrival(arrival) => arrival <= end.arrival,
        }
    }

    /// The records of `chunk` from the target on, if it has any.
    pub fn cut(self, mut chunk: Chunk) -> Option<Chunk> {
        if !self.is_before(&Position::after(&chunk)) {
            return None;
        }
        match self {
            Self::SeqNum(seq_num) => return chunk.starting_at(seq_num),
            Self::Timestamp(timestamp) => drop(chunk.split_while(|r| r.timestamp < timestamp)),
            Self::Offset(offset) => {
                let start = chunk.header.start_offset;
                let base = chunk.encoded.as_ptr().addr();
                // A body ends its record, so the end of the body gives the record's end offset.
                chunk.split_while(|r| {
                    start + (r.body.as_ptr_range().end.addr() - base) as u64 <= offset
                });
            }
            Self::Arrival(_) => {}
        }
        (chunk.header.count > 0).then_some(chunk)
    }
}
