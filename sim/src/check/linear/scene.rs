//! What a step is judged by, besides the state: unclear changes, unseen appends and the clocks.

use super::steps::{Action, Change, Part, Step};
use super::stream::Stream;

/// The step being tried, and what it is judged by.
pub struct Scene<'a> {
    pub step: &'a Step<'a>,
    pub part: &'a Part<'a>,
    pub pending: &'a [usize],
}

impl<'a> Scene<'a> {
    /// The unclear changes that may be meant for this stream.
    pub fn changes(
        &self,
        stream: &Stream,
    ) -> impl Iterator<Item = (&'a Step<'a>, &'a Change)> + use<'a> {
        let (part, id) = (self.part, stream.id);
        self.pending.iter().filter_map(move |index| match &part.steps[*index] {
            step if step.id.is_some() && step.id != id => None,
            step @ Step { action: Action::Unclear(change), .. } => Some((step, change)),
            _ => None,
        })
    }

    /// The size of each append that was sent by now, and that nobody saw.
    pub fn unseen_sizes(&self) -> impl Iterator<Item = u64> {
        let sent = self.part.unseen.iter().take_while(|(called, _)| *called < self.step.returned);
        sent.map(|(_, count)| *count)
    }

    /// True if some of those add up to `total` records.
    pub fn unseen_may_total(&self, total: u64) -> bool {
        if total > self.unseen_sizes().sum() {
            return false;
        }
        let total = total as usize;
        let mut reachable = vec![false; total + 1];
        reachable[0] = true;
        self.unseen_sizes().map(|size| size as usize).any(|size| {
            (size..=total).rev().for_each(|sum| reachable[sum] |= reachable[sum - size]);
            reachable[total]
        })
    }

    /// True if one star's clock may show `span_ms` gone since another's showed `since`.
    pub fn may_have_passed(&self, since: u64, span_ms: u64) -> bool {
        let slack_ms = 2 * self.part.assumptions.clock_error.as_millis() as u64;
        since.saturating_add(span_ms) <= self.step.returned.wall_ms + slack_ms
    }
}
