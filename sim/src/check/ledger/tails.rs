//! Checks the tails that clients were told of against each other and against the batches.

use super::{Ledger, Stored};
use crate::check::Verdict;
use crate::history::{Moment, Operation};
use crate::{require, violation};

#[derive(Debug)]
pub(super) struct TailReport<'a> {
    operation: &'a Operation,
    at: Moment,
    tail: u64,
}

impl<'a> Ledger<'a> {
    pub(super) fn report(&mut self, operation: &'a Operation, at: Moment, tail: u64) {
        self.highest_tail = self.highest_tail.max(tail);
        self.reports.push(TailReport { operation, at, tail });
    }

    /// The stream's last word has all that was acknowledged before it (G2). An earlier answer that
    /// lacks a record was only stale, since the record came back.
    pub(super) fn check_last_tail(&self) -> Verdict {
        let Some(TailReport { operation: last, tail, .. }) =
            self.reports.iter().max_by_key(|report| (report.operation.called, report.at))
        else {
            return Ok(());
        };
        for (_, Stored { operation: writer, range, .. }) in self.batches.range(tail..) {
            let came_back = |it: &TailReport| it.at > last.called && it.tail >= range.end;
            let is_lost =
                writer.is_acknowledged_before(last) && !self.reports.iter().any(came_back);
            require!(!is_lost, Lost, [last, writer], "{last} lacks the records of {writer}");
        }
        Ok(())
    }

    /// Every reported tail is committed, falls between batches and never goes back (G5, G7).
    pub(super) fn check_tails(&mut self) -> Verdict {
        self.reports.sort_by_key(|report| report.at);
        let mut rising: Vec<&TailReport> = Vec::new();
        for report in &self.reports {
            let TailReport { operation: op, tail, .. } = report;
            if let Some(Stored { operation, range, .. }) = self.batch_at(*tail) {
                require!(
                    range.start == *tail,
                    Batches,
                    [op, operation],
                    "the tail of {op} splits {operation}"
                );
            }
            let earlier = &rising[..rising.partition_point(|earlier| earlier.at < op.called)];
            if let Some(TailReport { operation: earlier, tail: high, .. }) = earlier.last() {
                require!(
                    high <= tail,
                    Tails,
                    [op, earlier],
                    "{earlier} showed {high} before {op} showed {tail}"
                );
            }
            if rising.last().is_none_or(|highest| highest.tail < *tail) {
                rising.push(report);
            }
        }
        for Stored { operation, range, committed_by, .. } in self.batches.values_mut() {
            let first = rising.get(rising.partition_point(|report| report.tail < range.end));
            let Some(TailReport { operation: reporter, at, .. }) = first else {
                return Err(violation!(Batches, [operation], "{operation} is torn"));
            };
            require!(
                operation.called < *at,
                Tails,
                [reporter, operation],
                "{reporter} counts the later {operation}"
            );
            *committed_by = *at;
        }
        Ok(())
    }
}
