//! Where one of S2's reads starts and ends, in nova's terms.

use std::time::Duration;

use axum::http::request::Parts;
use nova_model::{BATCH_BYTES_MAX, Page, READ_WAIT_MAX, Read, Record, Start};
use s2_api::v1::stream::sse::LastEventId;
use s2_api::v1::stream::{ReadEnd, ReadStart, StreamPosition};
use s2_common::stream::{self as s2, ReadFrom};

use crate::extract::query;
use crate::failure::{Failure, Result};
use crate::wire::{RECORD_OVERHEAD_BYTES, metered_size, tail_of};

#[derive(Clone, Copy)]
pub struct Extent {
    pub start: Start,
    /// To the tail. S2 always moves a start that has been trimmed.
    clamp: bool,
    records_left: Option<u64>,
    /// As S2 meters them.
    bytes_left: Option<u64>,
    until: Option<u64>,
    /// The longest wait at the tail for a record.
    pub wait: Duration,
}

impl Extent {
    pub fn of(request: &Parts, is_session: bool) -> Result<Self> {
        let s2::ReadStart { from, clamp } = query::<ReadStart>(request)?.try_into()?;
        let ReadEnd { count, bytes, until, wait } = query(request)?;
        let start = match from {
            ReadFrom::SeqNum(seq_num) => Start::SeqNum(seq_num),
            ReadFrom::TailOffset(offset) => Start::TailOffset(offset),
            ReadFrom::Timestamp(timestamp) if until.is_some_and(|until| timestamp >= until) => {
                return Err(Failure::invalid("timestamp must be below until"));
            }
            ReadFrom::Timestamp(timestamp) => Start::Timestamp(timestamp),
        };
        let is_endless = is_session && count.is_none() && bytes.is_none() && until.is_none();
        let wait = match wait.map(|seconds| Duration::from_secs(seconds.into())) {
            Some(wait) if is_session => wait,
            Some(wait) => wait.min(READ_WAIT_MAX),
            None if is_endless => Duration::MAX,
            None => Duration::ZERO,
        };
        let (records_left, bytes_left) = (count.map(|n| n as u64), bytes.map(|n| n as u64));
        Ok(Self { start, clamp, records_left, bytes_left, until, wait })
    }

    pub fn resume_after(&mut self, last: &LastEventId) {
        self.start = Start::SeqNum(last.seq_num.saturating_add(1));
        self.spend(last.count as u64, last.bytes as u64);
    }

    /// Asks for no less than the extent holds, since nova meters a record as smaller.
    pub fn read(&self) -> Read {
        Read {
            start: self.start,
            clamp: true,
            limit: self.records_left.map(|count| count.max(1)),
            bytes: self.bytes_left,
            until: self.until,
            ..Read::default()
        }
    }

    pub fn is_bounded(&self) -> bool {
        self.records_left.or(self.bytes_left).or(self.until).is_some()
    }

    pub fn is_spent(&self) -> bool {
        self.records_left == Some(0) || self.bytes_left == Some(0)
    }

    /// Judges the start by a read's first page. True if it is past the tail, and clamped.
    pub fn check_start(&self, first: &Page) -> Result<bool> {
        let tail = tail_of(first).unwrap_or(StreamPosition { seq_num: first.tail, timestamp: 0 });
        let is_past = match self.start {
            Start::SeqNum(seq_num) => seq_num > tail.seq_num,
            Start::Timestamp(timestamp) => timestamp > tail.timestamp,
            Start::First | Start::TailOffset(_) => false,
        };
        match is_past && !self.clamp && !self.is_spent() {
            true => Err(Failure::Unwritten(tail)),
            false => Ok(is_past),
        }
    }

    /// Refuses a read that starts at the tail and will not wait. One that gets there only because
    /// its records have been trimmed is empty instead.
    pub fn check_written(&self, first: &Page) -> Result<()> {
        let asks_for_tail = match self.start {
            Start::SeqNum(seq_num) => seq_num >= first.tail,
            Start::TailOffset(offset) => offset.min(first.tail) == 0,
            Start::First | Start::Timestamp(_) => {
                first.chunks.is_empty() && first.next_seq_num == first.tail
            }
        };
        match tail_of(first).filter(|_| asks_for_tail && self.wait.is_zero() && !self.is_spent()) {
            Some(tail) => Err(Failure::Unwritten(tail)),
            None => Ok(()),
        }
    }

    /// Keeps the records of the page that are within the extent, and counts them.
    pub fn take(&mut self, page: &mut Page) {
        if self.is_spent() {
            return page.keep_while(|_| false);
        }
        if let Some(left) = &mut self.bytes_left {
            // The first record that does not fit ends the read, so it spends all that is left.
            page.keep_while(|record| {
                let rest = left.checked_sub(metered_size(record));
                *left = rest.unwrap_or(0);
                rest.is_some()
            });
        }
        self.spend(page.count() as u64, 0);
    }

    fn spend(&mut self, records: u64, bytes: u64) {
        self.records_left = self.records_left.map(|left| left.saturating_sub(records));
        self.bytes_left = self.bytes_left.map(|left| left.saturating_sub(bytes));
    }
}

/// Cuts a page to S2's largest batch, and gives the rest. The first record always stays, since
/// nova's largest is larger.
pub fn fit_batch(page: &mut Page) -> Option<Page> {
    if page.encoded_bytes() + page.count() * RECORD_OVERHEAD_BYTES <= BATCH_BYTES_MAX {
        return None;
    }
    let (whole, mut bytes, mut is_first) = (page.clone(), 0, true);
    page.keep_while(|record: &Record<'_>| {
        bytes += metered_size(record);
        std::mem::take(&mut is_first) || bytes <= BATCH_BYTES_MAX as u64
    });
    let rest = whole.chunks.into_iter().filter(|chunk| chunk.end_seq_num() > page.next_seq_num);
    let chunks: Vec<_> = rest.filter_map(|chunk| chunk.starting_at(page.next_seq_num)).collect();
    (!chunks.is_empty()).then_some(Page { chunks, ..whole })
}
