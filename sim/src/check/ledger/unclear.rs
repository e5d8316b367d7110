//! Finds the place of each append with an unknown outcome that a duplicate or a reader shows.

use std::collections::BTreeSet;

use foldhash::HashMap;
use nova_model::{Ack, ProducerId, StreamName};

use super::Ledger;
use crate::check::{Check, Verdict, Violation};
use crate::history::{Answer, Events, Moment, Operation, Print, SentBatch};
use crate::{require, violation};

/// The appends with unknown outcomes that have no place yet. Each list is in the order of calls,
/// and the earliest attempt that fits is taken, since it fits whenever a resend of it would.
#[derive(Default)]
pub(super) struct Unclear<'a> {
    appends: Vec<&'a Operation>,
    by_record: HashMap<u64, Vec<(&'a Operation, u64)>>,
    by_number: HashMap<(&'a ProducerId, u64), Vec<&'a Operation>>,
    placed: BTreeSet<usize>,
}

impl<'a> Unclear<'a> {
    pub(super) fn of(events: &'a Events) -> Self {
        let mut unclear = Self::default();
        for op in events.operations.iter().filter(|op| op.is_unclear()) {
            let Some(batch) = op.batch() else { continue };
            unclear.appends.push(op);
            for (offset, print) in (0..).zip(batch.records.iter()) {
                unclear.by_record.entry(print.digest).or_default().push((op, offset));
            }
            if let Some(producer) = &batch.producer {
                unclear.by_number.entry((&producer.id, producer.seq)).or_default().push(op);
            }
        }
        unclear
    }

    /// For each name, the first call of an append that found no place.
    pub(super) fn first_unseen(&self) -> HashMap<&'a StreamName, Moment> {
        let unseen = self.appends.iter().filter(|op| !self.placed.contains(&op.index));
        unseen.rev().filter_map(|op| Some((&op.stream()?.name, op.called))).collect()
    }
}

impl<'a> Ledger<'a> {
    /// Places an unclear append at `start`, if all that is known allows it.
    fn try_place(&mut self, op: &'a Operation, start: u64, placed: &mut BTreeSet<usize>) -> bool {
        let (Some(batch), Some(stream)) = (op.batch(), op.stream()) else { return false };
        let agrees = |(seq_num, print): (u64, &Print)| {
            self.records.get(&seq_num).is_none_or(|(seen, _)| seen.digest == print.digest)
        };
        stream.name == *self.name
            && (start..).zip(batch.records.iter()).all(agrees)
            && !placed.contains(&op.index)
            && self.place(op, start).is_ok()
            && placed.insert(op.index)
    }

    /// A duplicate's ack says where an earlier attempt went.
    pub(super) fn place_original(
        &mut self,
        op: &Operation,
        ack: &Ack,
        unclear: &mut Unclear<'a>,
    ) -> Verdict {
        let number = |batch: &SentBatch| batch.producer.as_ref().map(|p| (p.id.clone(), p.seq));
        let Some((id, seq)) = op.batch().and_then(number) else {
            return Err(violation!(Producers, [op], "no producer: {op}"));
        };
        let start = ack.start_seq_num;
        if start == ack.end_seq_num {
            return Ok(());
        }
        let found = match self.batches.get(&start) {
            Some(stored) => number(stored.batch) == Some((id, seq)),
            None => {
                let attempts = unclear.by_number.get(&(&id, seq)).cloned().unwrap_or_default();
                attempts
                    .into_iter()
                    .any(|earlier| self.try_place(earlier, start, &mut unclear.placed))
            }
        };
        require!(found, Producers, [op], "no attempt can have been stored there: {op}");
        Ok(())
    }

    /// Every record that was read belongs to one whole batch that may have been stored (G5, G6).
    pub(super) fn place_seen(&mut self, events: &Events, unclear: &mut Unclear<'a>) -> Verdict {
        let seen: Vec<_> = self.records.iter().map(|(seq_num, seen)| (*seq_num, *seen)).collect();
        for (seq_num, (print, reader)) in seen {
            if let Some(stored) = self.batch_at(seq_num) {
                let sent = stored.batch.records[(seq_num - stored.range.start) as usize];
                let (same, writer) = (sent.digest == print.digest, stored.operation);
                let is_lost = !same && writer.is_acknowledged_before(reader);
                require!(
                    !is_lost,
                    Lost,
                    [reader, writer],
                    "{reader} lacks record {seq_num} of {writer}"
                );
                require!(
                    same,
                    Log,
                    [reader, writer],
                    "record {seq_num} in {reader} is not the one from {writer}"
                );
                continue;
            }
            let mut attempts = unclear.by_record.get(&print.digest).into_iter().flatten();
            let found = attempts.any(|&(op, offset)| {
                let start = seq_num.checked_sub(offset);
                start.is_some_and(|start| self.try_place(op, start, &mut unclear.placed))
            });
            if !found {
                return Err(unexplained(events, seq_num, print, reader));
            }
        }
        Ok(())
    }
}

/// Says why no append accounts for a record that was read.
fn unexplained(events: &Events, seq_num: u64, print: Print, reader: &Operation) -> Violation {
    let carries = |batch: &SentBatch| batch.records.iter().any(|sent| sent.digest == print.digest);
    let senders: Vec<_> =
        events.operations.iter().filter(|op| op.batch().is_some_and(carries)).collect();
    let refused =
        |op: &&Operation| !op.is_unclear() && !matches!(op.answer(), Some(Answer::Ack(_)));
    let (check, problem) = match senders.iter().all(refused) {
        _ if senders.is_empty() => (Check::Log, "was never appended"),
        true => (Check::NotStored, "is from an append that was said not to be stored"),
        false => (Check::Log, "is doubled, torn or out of place"),
    };
    let sent_by: String = senders.iter().map(|op| format!("\n  sent by {op}")).collect();
    Violation::new(check, format!("record {seq_num} in {reader} {problem}{sent_by}"))
        .shown_by([reader].iter().chain(&senders).map(|op| op.index))
}
