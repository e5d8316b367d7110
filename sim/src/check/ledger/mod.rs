//! Rebuilds each stream's log from every ack and page, and checks that they all tell one story.
//!
//! This settles most unknown outcomes: an append that some reader saw is stored, at a known place.

mod tails;
mod unclear;

use std::collections::BTreeMap;
use std::ops::Range;

use nova_model::{ProducerId, StreamId, StreamName};

use self::tails::TailReport;
use self::unclear::Unclear;
use super::Verdict;
use crate::history::{Answer, Events, Moment, Operation, Print, SeenPage, SentBatch};
use crate::{require, violation};

pub type Ledgers<'a> = BTreeMap<StreamId, Ledger<'a>>;

/// All that is known of one stream identity. It has gaps where an append with an unknown outcome
/// was trimmed or deleted before anybody read it.
#[derive(Debug)]
pub struct Ledger<'a> {
    pub name: &'a StreamName,
    /// By first sequence number.
    pub batches: BTreeMap<u64, Stored<'a>>,
    /// What readers saw, and the first to see it.
    pub records: BTreeMap<u64, (Print, &'a Operation)>,
    pub stamps: BTreeMap<u64, u64>,
    pub highest_tail: u64,
    /// The first sequence number and the number of each batch of each producer, in the log's order.
    pub producers: BTreeMap<&'a ProducerId, Vec<(u64, u64)>>,
    /// The first call of an append to its name that may be stored, but that nobody saw.
    pub first_unseen: Option<Moment>,
    /// The first sequence number that is in no known batch.
    first_gap: u64,
    reports: Vec<TailReport<'a>>,
}

#[derive(Debug)]
pub struct Stored<'a> {
    pub operation: &'a Operation,
    pub batch: &'a SentBatch,
    pub range: Range<u64>,
    /// When any client was first told of a tail that includes it.
    pub committed_by: Moment,
}

pub fn build(events: &Events) -> Verdict<Ledgers<'_>> {
    let mut ledgers = Ledgers::new();
    let mut duplicates = Vec::new();
    for op in &events.operations {
        let Some((at, answer)) = &op.returned else { continue };
        match answer {
            Answer::Ack(ack) => {
                let ledger = open(&mut ledgers, op, ack.stream_id)?;
                ledger.report(op, *at, ack.tail);
                if ack.duplicate {
                    duplicates.push((op, ack));
                } else {
                    ledger.place(op, ack.start_seq_num)?;
                }
                if let Some((first, last)) = ack.timestamps {
                    ledger.stamp(op, ack.start_seq_num, first)?;
                    ledger.stamp(op, ack.end_seq_num.saturating_sub(1), last)?;
                }
            }
            Answer::Page(page) => open(&mut ledgers, op, page.stream_id)?.see(op, *at, page)?,
            Answer::Tail(tail) => {
                let ledger = open(&mut ledgers, op, tail.stream_id)?;
                ledger.report(op, *at, tail.tail);
                match tail.tail.checked_sub(1) {
                    Some(last) => ledger.stamp(op, last, tail.timestamp)?,
                    None => {
                        require!(tail.timestamp == 0, Timestamps, [op], "no record has it: {op}");
                    }
                }
            }
            Answer::Stream(info) => drop(open(&mut ledgers, op, info.stream_id)?),
            Answer::Plan(plan) => drop(open(&mut ledgers, op, plan.stream_id)?),
            _ => {}
        }
    }
    for feed in &events.feeds {
        let op = &events.operations[feed.operation];
        for (at, page) in &feed.pages[1..] {
            open(&mut ledgers, op, page.stream_id)?.see(op, *at, page)?;
        }
    }

    let mut unclear = Unclear::of(events);
    for (op, ack) in duplicates {
        open(&mut ledgers, op, ack.stream_id)?.place_original(op, ack, &mut unclear)?;
    }
    for ledger in ledgers.values_mut() {
        ledger.place_seen(events, &mut unclear)?;
        ledger.index();
        ledger.check_last_tail()?;
        ledger.check_tails()?;
        ledger.check_stamps_rise()?;
    }
    let first_unseen = unclear.first_unseen();
    ledgers.values_mut().for_each(|it| it.first_unseen = first_unseen.get(it.name).copied());
    Ok(ledgers)
}

fn open<'a, 'l>(
    ledgers: &'l mut Ledgers<'a>,
    op: &'a Operation,
    id: StreamId,
) -> Verdict<&'l mut Ledger<'a>> {
    let stream = op.stream().expect("only a stream's verbs give an identity");
    require!(
        stream.id.is_none_or(|named| named == id),
        Identity,
        [op],
        "another stream answered {op}"
    );
    let ledger = ledgers.entry(id).or_insert_with(|| Ledger {
        name: &stream.name,
        batches: BTreeMap::new(),
        records: BTreeMap::new(),
        stamps: BTreeMap::new(),
        highest_tail: 0,
        producers: BTreeMap::new(),
        first_unseen: None,
        first_gap: 0,
        reports: Vec::new(),
    });
    require!(
        *ledger.name == stream.name,
        Identity,
        [op],
        "{op} has the identity of {}",
        ledger.name
    );
    Ok(ledger)
}

impl<'a> Ledger<'a> {
    pub fn batch_at(&self, seq_num: u64) -> Option<&Stored<'a>> {
        let (_, stored) = self.batches.range(..=seq_num).next_back()?;
        stored.range.contains(&seq_num).then_some(stored)
    }

    /// True if no known batch has any part of the range.
    pub fn is_gap(&self, range: Range<u64>) -> bool {
        self.overlapping(&range).is_none()
    }

    fn overlapping(&self, range: &Range<u64>) -> Option<&Stored<'a>> {
        let (_, last) = self.batches.range(..range.end).next_back()?;
        (!range.is_empty() && last.range.end > range.start).then_some(last)
    }

    pub fn has_gap_below(&self, seq_num: u64) -> bool {
        self.first_gap < seq_num
    }

    fn see(&mut self, op: &'a Operation, at: Moment, page: &SeenPage) -> Verdict {
        self.report(op, at, page.tail);
        if let Some((last, stamp)) = page.tail.checked_sub(1).zip(page.tail_timestamp) {
            self.stamp(op, last, stamp)?;
        }
        for &(seq_num, print) in page.records.iter() {
            let (known, first) = *self.records.entry(seq_num).or_insert((print, op));
            let same = known.digest == print.digest;
            require!(same, Log, [op, first], "record {seq_num} differs between {first} and {op}");
            self.stamp(op, seq_num, print.timestamp.unwrap_or_default())?;
        }
        Ok(())
    }

    fn stamp(&mut self, op: &Operation, seq_num: u64, stamp: u64) -> Verdict {
        let known = *self.stamps.entry(seq_num).or_insert(stamp);
        require!(
            known == stamp,
            Timestamps,
            [op],
            "record {seq_num} has {known}, but {stamp} in {op}"
        );
        Ok(())
    }

    fn place(&mut self, operation: &'a Operation, start: u64) -> Verdict {
        let batch = operation.batch().expect("only appends are placed");
        let range = start..start + batch.count();
        if let Some(Stored { operation: other, .. }) = self.overlapping(&range) {
            let ops = format!("{other} and {operation}");
            return Err(violation!(Log, [operation, other], "{ops} share a sequence number"));
        }
        let stored = Stored { operation, batch, range, committed_by: operation.called };
        self.batches.insert(start, stored);
        Ok(())
    }

    fn index(&mut self) {
        for (&start, Stored { batch, range, .. }) in &self.batches {
            if start == self.first_gap {
                self.first_gap = range.end;
            }
            if let Some(producer) = &batch.producer {
                self.producers.entry(&producer.id).or_default().push((start, producer.seq));
            }
        }
    }

    fn check_stamps_rise(&self) -> Verdict {
        for (before, after) in self.stamps.iter().zip(self.stamps.iter().skip(1)) {
            require!(before.1 <= after.1, Timestamps, "{}: {before:?}, then {after:?}", self.name);
        }
        Ok(())
    }
}
