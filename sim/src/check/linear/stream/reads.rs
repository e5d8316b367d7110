//! Which pages and plans a stream may give.

use nova_model::{Plan, PlanRequest, Read, Start};

use super::Stream;
use crate::check::linear::scene::Scene;
use crate::check::linear::{Refusal, need};
use crate::history::SeenPage;

impl Stream {
    pub(super) fn read(
        &mut self,
        scene: &Scene,
        read: &Read,
        page: &SeenPage,
    ) -> Result<(), Refusal> {
        let start = page.range().start;
        let mut tails = vec![page.tail];
        if !read.wait.is_zero() {
            // Its start was resolved before the wait, and its tail comes from after.
            let offset = if let Start::TailOffset(offset) = read.start { offset } else { 0 };
            tails.splice(0..0, [self.tail, start, start.saturating_add(offset)]);
            tails.dedup();
        }
        let (mut refusal, mut fitting) = ("the tail differs", None::<Self>);
        for tail in tails.into_iter().filter(|tail| *tail <= page.tail) {
            match (self.clone().read_at(scene, read, page, tail), &mut fitting) {
                (Ok(stream), None) => fitting = Some(stream),
                // A start that the trim point explains at one tail may need no trim at another.
                (Ok(Self { trim_min, trim_max, .. }), Some(first)) => {
                    first.trim_min = first.trim_min.min(trim_min);
                    first.trim_max = first.trim_max.max(trim_max);
                }
                (Err(reason), _) => refusal = reason,
            }
        }
        *self = fitting.ok_or(refusal)?;
        Ok(())
    }

    fn read_at(
        mut self,
        scene: &Scene,
        read: &Read,
        page: &SeenPage,
        tail: u64,
    ) -> Result<Self, Refusal> {
        let start = page.range().start;
        self.observe_tail(scene, tail)?;
        self.observe_start(scene, read, start)?;
        let too_late = |until| self.stamp(scene, start).is_none_or(|it| it >= until);
        let nothing_to_give = start == tail
            || read.end_seq_num.is_some_and(|end| start >= end)
            || read.until.is_some_and(too_late);
        need(!page.records.is_empty() || nothing_to_give, "it gives no record").map(|()| self)
    }

    pub(super) fn observe_start(
        &mut self,
        scene: &Scene,
        read: &Read,
        start: u64,
    ) -> Result<(), Refusal> {
        need(start <= self.tail, "it starts past the tail")?;
        let (wanted, may_move) = match read.start {
            Start::First => (0, true),
            Start::SeqNum(seq_num) if read.clamp => (seq_num.min(self.tail), true),
            Start::SeqNum(seq_num) => (seq_num, false),
            Start::TailOffset(offset) => (self.tail.saturating_sub(offset), read.clamp),
            Start::Timestamp(stamp) => {
                let early =
                    start < self.tail && self.stamp(scene, start).is_some_and(|it| it < stamp);
                need(!early, "the seek lands too early")?;
                let before = start.checked_sub(1).and_then(|before| self.stamp(scene, before));
                (if before.is_some_and(|it| it >= stamp) { start - 1 } else { start }, true)
            }
        };
        if start == wanted {
            return self.observe_trim(0, start);
        }
        need(start > wanted && may_move, "it starts elsewhere")?;
        self.observe_trim(start, start).or(Err("it starts late, and not at the trim point"))
    }

    pub(super) fn plan(
        &mut self,
        scene: &Scene,
        request: &PlanRequest,
        plan: &Plan,
    ) -> Result<(), Refusal> {
        let end_max = request.end_seq_num.unwrap_or(u64::MAX);
        if plan.parts.last().is_none_or(|last| last.end == end_max) {
            self.widen_without_tail(scene);
        }
        let (Some(first), Some(last)) = (plan.parts.first(), plan.parts.last()) else {
            let end = end_max.min(self.tail);
            return match request.seq_num {
                Some(start) => need(start >= end, "the plan is empty"),
                None => self.observe_trim(end, u64::MAX),
            };
        };
        need(last.end <= end_max, "the plan ends too late")?;
        if last.end == end_max {
            self.observe_reach(scene, last.end)?;
        } else {
            self.observe_tail(scene, last.end)?;
        }
        need(request.seq_num.is_none_or(|it| it == first.start), "the plan starts elsewhere")?;
        self.observe_trim(request.seq_num.map_or(first.start, |_| 0), first.start)
    }
}
