//! The one stream that the fake stars share, and the record of what they were asked.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use nova_client::*;

use super::{Fault, STREAM_ID};

#[derive(Default)]
pub struct World {
    /// None while there is no stream.
    pub stream_id: Option<StreamId>,
    pub create_on_append: bool,
    /// Timestamps and bodies.
    pub records: Vec<(u64, Vec<u8>)>,
    pub trim_point: u64,
    pub token: FencingToken,
    /// The ack of each batch, by producer.
    pub producers: BTreeMap<ProducerId, Vec<Ack>>,
    pub forgotten_end: u64,
    /// Of each call, each page, and each group of batches in a session.
    pub latency: Duration,
    pub page_records: usize,
    pub dead_stars: Vec<usize>,
    /// The first entry meets the next step of that name: a verb, `batch` or `page`.
    pub script: VecDeque<(&'static str, Fault)>,
    pub steps: Vec<(&'static str, usize)>,
    pub appends: Vec<Append>,
    pub subscriptions: Vec<(StreamRef, Read)>,
    pub served_records: u64,
}

impl World {
    fn tail(&self) -> Tail {
        let (stream_id, tail) = (self.stream_id.unwrap_or(STREAM_ID), self.records.len() as u64);
        Tail { stream_id, tail, trim_point: self.trim_point, timestamp: 0 }
    }

    pub(super) fn find(&self, stream: &StreamRef) -> Result<Tail> {
        let is_there =
            self.stream_id.is_some() && stream.id.is_none_or(|_| stream.id == self.stream_id);
        is_there.then(|| self.tail()).ok_or_else(|| Error::not_found("no such stream"))
    }

    pub(super) fn info(&self, stream: &StreamRef) -> Result<StreamInfo> {
        let stream_id = self.find(stream)?.stream_id;
        Ok(StreamInfo { name: stream.name.clone(), stream_id, config: StreamConfig::default() })
    }

    pub(super) fn append(&mut self, stream: &StreamRef, append: &Append) -> Result<Ack> {
        let Tail { stream_id, tail, .. } = self.find(stream)?;
        let refuse = |kind| Err(Error::new(kind, "refused"));
        self.appends.push(append.clone());
        if let Some(ProducerStamp { id, seq, since }) = &append.producer {
            match self.producers.get(id) {
                Some(acks) if *seq < acks.len() as u64 => return Ok(acks[*seq as usize]),
                Some(acks) if *seq > acks.len() as u64 => return refuse(ErrorKind::ProducerGap),
                None if *seq > 0 || since.is_some_and(|since| since < self.forgotten_end) => {
                    return refuse(ErrorKind::ProducerExpired);
                }
                _ => {}
            }
        }
        if append.fencing_token.as_ref().is_some_and(|token| *token != self.token) {
            return refuse(ErrorKind::FencingTokenMismatch { tail });
        }
        if append.match_seq_num.is_some_and(|seq_num| seq_num != tail) {
            return refuse(ErrorKind::SeqNumMismatch { tail });
        }
        self.records
            .extend(append.batch.records().map(|(at, _, body)| (at.unwrap_or(0), body.into())));
        let end = self.records.len() as u64;
        let ack = Ack {
            stream_id,
            start_seq_num: tail,
            end_seq_num: end,
            tail: end,
            duplicate: false,
            timestamps: None,
        };
        if let Some(stamp) = &append.producer {
            self.producers
                .entry(stamp.id.clone())
                .or_default()
                .push(Ack { duplicate: true, ..ack });
        }
        Ok(ack)
    }

    pub fn forget_producers(&mut self) {
        self.producers.clear();
        self.forgotten_end = self.tail().tail;
    }

    fn resolve(&self, stream: &StreamRef, read: &Read) -> Result<u64> {
        let Tail { tail, trim_point, .. } = self.find(stream)?;
        match match read.start {
            Start::First => trim_point,
            Start::SeqNum(seq_num) => seq_num,
            Start::TailOffset(offset) => tail.saturating_sub(offset),
            Start::Timestamp(at) => self.records.partition_point(|record| record.0 < at) as u64,
        } {
            start if read.clamp => Ok(start.clamp(trim_point, tail)),
            start if start < trim_point => {
                Err(Error::new(ErrorKind::Trimmed { trim_point }, "trimmed"))
            }
            start => Ok(start),
        }
    }

    /// The next page of `read`, which it moves on, and whether a limit has been reached.
    pub(super) fn page(
        &mut self,
        stream: &StreamRef,
        read: &mut Read,
        most: usize,
    ) -> Result<(Page, bool)> {
        let start = self.resolve(stream, read)?;
        let (mut batch, mut next, mut is_over) = (BatchBuilder::default(), start, false);
        while let Some((at, body)) =
            self.records.get(next as usize).filter(|_| batch.count() < most)
        {
            // More generous than a star, which excepts only the first record of a whole read.
            is_over = read.limit == Some(0)
                || read.end_seq_num.is_some_and(|end| next >= end)
                || read.until.is_some_and(|until| *at >= until)
                || read.bytes.is_some_and(|left| body.len() as u64 > left && next > start);
            if is_over {
                break;
            }
            batch.push(Some(*at), NO_HEADERS.into_iter(), body)?;
            read.limit = read.limit.map(|left| left - 1);
            read.bytes = read.bytes.map(|left| left.saturating_sub(body.len() as u64));
            next += 1;
        }
        if next > start || !matches!(read.start, Start::Timestamp(_)) {
            read.start = Start::SeqNum(next);
        }
        self.served_records += next - start;
        let chunks = batch.finish().iter().map(|batch| Chunk::of_stamped(start, batch)).collect();
        let Tail { stream_id, tail, .. } = self.tail();
        Ok((Page { stream_id, chunks, next_seq_num: next, tail, tail_timestamp: None }, is_over))
    }
}
