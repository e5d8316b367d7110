//! Reading a long stream several parts at a time, in order and in bounded memory.
//!
//! A part that is not yet due can be read only as far as its buffer goes. So the range is not cut
//! into a few large parts, but planned a stretch at a time into parts that fit their buffers.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_stream::try_stream;
use futures::{Stream, StreamExt};
use nova_model::{
    Api, Error, PLAN_PARTS_MAX, Page, Pages, PlanRequest, Read, Result, Start, StreamId,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::StreamHandle;
use crate::cursor::{Cursor, expect_at};
use crate::endpoints::Effect;
use crate::subscription::follow;

/// Each plan covers this many times as many parts as are read at once. No part starts while a plan
/// is being made, so plans must be rare.
const TURNS_PER_PLAN: u64 = 4;
const PART_BUFFER_BYTES_MAX: usize = 32 << 20;
/// What a page costs in a buffer, apart from its records.
const PAGE_OVERHEAD_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub struct ParallelOptions {
    /// How many parts are read at once, spread over the endpoints. With 1, no plan is made.
    pub parallelism: usize,
    /// The most that is read ahead, over all parts. One part takes at most 32 MiB of it.
    pub buffer_bytes: usize,
}

impl Default for ParallelOptions {
    fn default() -> Self {
        Self { parallelism: 8, buffer_bytes: 256 << 20 }
    }
}

/// Pages of records in order, as from a [`Subscription`](crate::Subscription) that ends at the tail
/// that it began with. It is also a [`Stream`].
///
/// A star reads ahead for a subscription too, so this is for a client with several endpoints.
pub struct ParallelReader {
    stream_id: StreamId,
    range: Range<u64>,
    pages: Pages,
}

impl ParallelReader {
    pub(crate) async fn open(
        handle: &StreamHandle,
        read: Read,
        options: ParallelOptions,
    ) -> Result<Self> {
        if !(1..=PLAN_PARTS_MAX as usize).contains(&options.parallelism) {
            return Err(Error::invalid(format!("parallelism is 1 to {PLAN_PARTS_MAX}")));
        }
        // One page resolves the start, fixes the end, and shows how large the records are.
        let first = handle.read(Read { wait: Duration::ZERO, ..read }).await?;
        let (stream_id, tail) = (first.stream_id, first.tail);
        let mut cursor = Cursor::before(&first, read);
        let start = cursor.next_seq_num();
        let Some(first) = cursor.advance(first)? else {
            return Ok(Self {
                stream_id,
                range: start..start,
                pages: futures::stream::empty().boxed(),
            });
        };
        let end = cursor.end_seq_num().min(tail).max(cursor.next_seq_num());
        let mut parts = Parts {
            handle: handle.pinned_to(stream_id),
            stream_id,
            until: read.until,
            unplanned: cursor.next_seq_num()..end,
            planned: VecDeque::new(),
            running: VecDeque::new(),
            started: 0,
            seen: Sample::default(),
            options,
        };
        parts.seen.add(&first);

        let pages = Box::pin(try_stream! {
            yield first;
            while !cursor.is_finished() {
                let Some(mut part) = parts.next().await? else { return };
                while let Some((page, _room)) = part.pages.recv().await {
                    let page = page?;
                    parts.seen.add(&page);
                    if let Some(page) = cursor.advance(page)? {
                        yield page;
                    }
                    if cursor.is_finished() {
                        return;
                    }
                }
                if cursor.next_seq_num() < part.end_seq_num && read.until.is_some() {
                    return;
                }
                expect_at(part.end_seq_num, cursor.next_seq_num())?;
            }
        });
        Ok(Self { stream_id, range: start..end, pages })
    }

    pub fn stream_id(&self) -> StreamId {
        self.stream_id
    }

    /// The records that will be read, unless `until` or `bytes` stops it sooner.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// Waits for the next page. Dropping the future loses nothing.
    pub async fn next_page(&mut self) -> Result<Option<Page>> {
        self.pages.next().await.transpose()
    }
}

impl Stream for ParallelReader {
    type Item = Result<Page>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.pages.poll_next_unpin(cx)
    }
}

impl fmt::Debug for ParallelReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ParallelReader").field("range", &self.range).finish_non_exhaustive()
    }
}

/// The parts that are still to be yielded, each in one of three stages.
struct Parts {
    handle: StreamHandle,
    stream_id: StreamId,
    until: Option<u64>,
    unplanned: Range<u64>,
    planned: VecDeque<Range<u64>>,
    running: VecDeque<Part>,
    started: usize,
    /// What was read since the last plan.
    seen: Sample,
    options: ParallelOptions,
}

/// Dropping it stops its task.
struct Part {
    end_seq_num: u64,
    pages: mpsc::UnboundedReceiver<(Result<Page>, OwnedSemaphorePermit)>,
}

#[derive(Default)]
struct Sample {
    records: u64,
    bytes: u64,
}

impl Sample {
    fn add(&mut self, page: &Page) {
        self.records += page.count() as u64;
        self.bytes += page.encoded_bytes() as u64;
    }

    /// The mean size of a record. Asking starts a new sample, which falls back on this mean.
    fn record_bytes(&mut self) -> u64 {
        let mean = self.bytes.div_ceil(self.records.max(1)).max(1);
        (self.records, self.bytes) = (1, mean);
        mean
    }
}

impl Parts {
    async fn next(&mut self) -> Result<Option<Part>> {
        while self.running.len() < self.options.parallelism {
            // A plan takes several reads of the store, so the first parts do not wait for one.
            let Some(range) = self.planned.pop_front().or_else(|| self.guess()) else { break };
            self.start(range);
        }
        if self.planned.is_empty() && !self.unplanned.is_empty() {
            self.plan().await?;
        }
        Ok(self.running.pop_front())
    }

    fn part_buffer_bytes(&self) -> u32 {
        (self.options.buffer_bytes / self.options.parallelism).clamp(1, PART_BUFFER_BYTES_MAX)
            as u32
    }

    /// Parts are only similar in size, so this aims below what a buffer holds.
    fn part_records(&mut self) -> u64 {
        if self.options.parallelism == 1 {
            return u64::MAX;
        }
        (u64::from(self.part_buffer_bytes()) * 2 / 3 / self.seen.record_bytes()).max(1)
    }

    fn guess(&mut self) -> Option<Range<u64>> {
        let Range { start, end } = self.unplanned;
        self.unplanned.start = end.min(start.saturating_add(self.part_records()));
        (start < end).then_some(start..self.unplanned.start)
    }

    async fn plan(&mut self) -> Result<()> {
        let Range { start, end } = self.unplanned;
        let (part_records, parallelism) = (self.part_records(), self.options.parallelism as u64);
        let parts = (end - start).div_ceil(part_records).min(parallelism * TURNS_PER_PLAN);
        let parts = parts.min(PLAN_PARTS_MAX);
        let end = end.min(start.saturating_add(parts * part_records));
        let request = PlanRequest { parts, seq_num: Some(start), end_seq_num: Some(end) };
        let attempt = |api| Api::plan(api, self.handle.stream.clone(), request);
        let plan = self.handle.endpoints().resumptions().run(Effect::None, attempt).await?;
        for part in plan.parts {
            expect_at(self.unplanned.start, part.start)?;
            self.unplanned.start = part.end;
            self.planned.push_back(part);
        }
        expect_at(end, self.unplanned.start)
    }

    fn start(&mut self, range: Range<u64>) {
        let read = Read {
            start: Start::SeqNum(range.start),
            end_seq_num: Some(range.end),
            until: self.until,
            ..Read::default()
        };
        let cursor = Cursor::at(self.stream_id, range.start, read);
        let mut source = follow(self.handle.clone(), cursor, None, self.started);
        self.started += 1;

        let capacity = self.part_buffer_bytes();
        let room = Arc::new(Semaphore::new(capacity as usize));
        let (sender, pages) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let fill = async {
                while let Some(page) = source.next().await {
                    let bytes = page.as_ref().map_or(0, Page::encoded_bytes) + PAGE_OVERHEAD_BYTES;
                    let taken =
                        room.clone().acquire_many_owned(bytes.min(capacity as usize) as u32);
                    let _ =
                        sender.send((page, taken.await.expect("the semaphore is never closed")));
                }
            };
            tokio::select! {
                biased;
                () = sender.closed() => {}
                () = fill => {}
            }
        });
        self.running.push_back(Part { end_seq_num: range.end, pages });
    }
}
