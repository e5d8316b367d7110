//! The sequential model of one stream: which answers each verb may give, and what it changes.

mod errors;
mod reads;

use nova_model::{Effect, Fence, FencingToken, ProducerPolicy, StreamId, Tail, Timestamping};

use super::registers::{Cause, Field, Registers, Setting, of_token};
use super::scene::Scene;
use super::steps::{Action, Change, Part, Step};
use super::{Refusal, need};
use crate::check::ledger::{Ledger, Stored};
use crate::history::{Answer, Moment, Request};

const ANY_PRODUCER: Setting = (Field::Policy, ProducerPolicy::Any as u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stream {
    pub id: Option<StreamId>,
    pub created_by: Cause,
    pub tail: u64,
    /// How many records came from appends that nobody saw.
    unseen: u64,
    /// Retention and unclear trims leave the trim point anywhere between these.
    trim_min: u64,
    trim_max: u64,
    /// The create or the last append arrived no sooner.
    active_ms: u64,
    settings: Registers,
}

impl Stream {
    pub fn new(part: &Part, named: &[Setting], called: Moment, created_by: Cause) -> Self {
        let mut settings = Registers::default();
        part.defaults.iter().for_each(|setting| settings.allow(*setting, None));
        named.iter().for_each(|setting| settings.set(*setting));
        let active_ms = called.wall_ms;
        Self {
            id: None,
            created_by,
            tail: 0,
            unseen: 0,
            trim_min: 0,
            trim_max: 0,
            active_ms,
            settings,
        }
    }

    fn ledger<'a>(&self, scene: &Scene<'a>) -> Option<&'a Ledger<'a>> {
        scene.part.ledgers.get(&self.id?)
    }

    fn stamp(&self, scene: &Scene, seq_num: u64) -> Option<u64> {
        self.ledger(scene)?.stamps.get(&seq_num).copied()
    }

    pub fn may_be_idle(&self, scene: &Scene) -> bool {
        let empty_ms = self.settings.shortest_ms(Field::EmptySeconds);
        let empty_ms = empty_ms.filter(|_| {
            let mut stream = self.clone();
            stream.widen_without_tail(scene);
            stream.trim_max >= stream.tail
        });
        let idle_ms =
            self.settings.shortest_ms(Field::IdleSeconds).into_iter().chain(empty_ms).min();
        idle_ms.is_some_and(|idle_ms| scene.may_have_passed(self.active_ms, idle_ms))
    }

    /// Allows for retention, and for each unclear change whose conditions may have held since the
    /// tail was `from`.
    pub fn widen(&mut self, scene: &Scene, from: u64) {
        self.widen_by(scene, from, from < self.tail);
    }

    /// For a step that does not show the tail, which appends that nobody saw may have moved.
    fn widen_without_tail(&mut self, scene: &Scene) {
        if !scene.part.unseen.is_empty() && self.is_gap(scene, self.tail + 1) {
            self.widen_by(scene, self.tail, true);
        }
    }

    /// An append that nobody saw can have had its effects only if a gap has been passed.
    fn widen_by(&mut self, scene: &Scene, from: u64, is_past_gap: bool) {
        loop {
            let mut changes = scene.changes(self).peekable();
            let before = changes.peek().map(|_| self.settings.clone());
            changes.for_each(|(step, change)| self.allow(step, change, from, is_past_gap));
            // One change may meet the condition of another.
            if before.is_none_or(|before| before == self.settings) {
                break;
            }
        }
        if let Some(retention_ms) = self.settings.shortest_ms(Field::RetentionSeconds) {
            let kept =
                self.ledger(scene).into_iter().flat_map(|it| it.batches.range(self.trim_max..));
            let mut kept = kept.map(|(start, stored)| (*start, stored.operation.called.wall_ms));
            let young = kept.find(|(_, sent_ms)| !scene.may_have_passed(*sent_ms, retention_ms));
            let expired = young.map_or(self.tail, |(start, _)| start.min(self.tail));
            // An answer may have shown a trim beyond the last tail that any has shown.
            self.trim_max = self.trim_max.max(expired);
        }
    }

    fn allow(&mut self, step: &Step, change: &Change, from: u64, is_past_gap: bool) {
        let (settings, cause) = (&mut self.settings, Some(step.index));
        match (change, &step.operation.request) {
            (_, Request::Append(batch)) if is_past_gap => {
                for effect in &batch.effects {
                    match effect {
                        Effect::Fence(token) => settings.allow(of_token(token), cause),
                        Effect::Trim { seq_num, .. } => {
                            self.trim_max = self.trim_max.max(self.tail.min(*seq_num));
                        }
                    }
                }
            }
            (Change::Configure(named), _) => named.iter().for_each(|it| settings.allow(*it, cause)),
            (_, Request::Trim(trim))
                if settings.may_be(trim.fencing_token.as_ref().map_or(ANY_PRODUCER, of_token)) =>
            {
                self.trim_max = self.trim_max.max(trim.seq_num.min(self.tail));
            }
            (_, Request::Fence(fence))
                if fence.match_seq_num.is_none_or(|tail| (from..=self.tail).contains(&tail))
                    && fence.expected_token.iter().all(|it| settings.may_be(of_token(it))) =>
            {
                settings.allow(of_token(&fence.fencing_token), cause);
            }
            _ => {}
        }
    }

    pub fn serve(&mut self, scene: &Scene) -> Result<(), Refusal> {
        match &scene.step.action {
            Action::Configure { named, got } => {
                named.iter().for_each(|setting| self.settings.set(*setting));
                self.observe_config(got)
            }
            Action::Append { stored, timestamping } => self.append(scene, stored, timestamping),
            Action::Overtaken { trim_point } => self.observe_overtaking(scene, *trim_point),
            Action::Serve => self.answer(scene),
            _ => Ok(()),
        }
    }

    pub fn observe_config(&mut self, config: &[Setting]) -> Result<(), Refusal> {
        config.iter().try_for_each(|setting| self.settings.observe(*setting, "the config differs"))
    }

    /// The tail moves without a step only over a gap in the ledger that unseen appends can fill.
    fn observe_tail(&mut self, scene: &Scene, tail: u64) -> Result<(), Refusal> {
        let from = self.tail;
        if tail != from {
            need(tail > from && self.is_gap(scene, tail), "the tail differs")?;
            self.unseen += tail - from;
            need(scene.unseen_may_total(self.unseen), "the tail differs")?;
            self.tail = tail;
            self.widen(scene, from);
        }
        Ok(())
    }

    /// For an answer that shows only that the tail had got this far.
    fn observe_reach(&mut self, scene: &Scene, seq_num: u64) -> Result<(), Refusal> {
        let Some(short) = seq_num.checked_sub(self.tail).filter(|short| *short > 0) else {
            return Ok(());
        };
        need(self.is_gap(scene, seq_num), "the tail is lower")?;
        need(self.unseen + short <= scene.unseen_sizes().sum(), "the tail is lower")?;
        // Which appends those were stays open, so the records only count for trims.
        let tail = std::mem::replace(&mut self.tail, seq_num);
        self.widen(scene, tail);
        self.tail = tail;
        Ok(())
    }

    fn is_gap(&self, scene: &Scene, end: u64) -> bool {
        self.ledger(scene).is_none_or(|ledger| ledger.is_gap(self.tail..end))
    }

    fn observe_trim(&mut self, min: u64, max: u64) -> Result<(), Refusal> {
        (self.trim_min, self.trim_max) = (self.trim_min.max(min), self.trim_max.min(max));
        need(self.trim_min <= self.trim_max, "the trim point differs")
    }

    fn observe_overtaking(&mut self, scene: &Scene, trim_point: u64) -> Result<(), Refusal> {
        self.observe_reach(scene, trim_point)?;
        self.widen_without_tail(scene);
        self.observe_trim(trim_point, trim_point)
    }

    fn observe_admitted(&mut self, token: &Option<FencingToken>) -> Result<(), Refusal> {
        self.settings.observe(token.as_ref().map_or(ANY_PRODUCER, of_token), "it is fenced out")
    }

    fn append(
        &mut self,
        scene: &Scene,
        stored: &Stored,
        fits: &[Timestamping],
    ) -> Result<(), Refusal> {
        self.observe_tail(scene, stored.range.start)?;
        need(stored.batch.match_seq_num.is_none_or(|it| it == self.tail), "it does not match")?;
        self.observe_admitted(&stored.batch.fencing_token)?;
        let possible = |config: &Timestamping| {
            self.settings.may_be((Field::TimestampMode, config.mode as u64))
                && self.settings.may_be((Field::Uncapped, config.uncapped.into()))
        };
        need(fits.iter().any(possible), "its timestamps do not follow the mode")?;
        (self.tail, self.active_ms) = (stored.range.end, stored.operation.called.wall_ms);
        for effect in &stored.batch.effects {
            match effect {
                Effect::Fence(token) => self.settings.set(of_token(token)),
                Effect::Trim { seq_num, records } => {
                    let reach = self.tail.min(stored.range.start + u64::from(*records));
                    self.trim_to(reach.min(*seq_num));
                }
            }
        }
        Ok(())
    }

    fn trim_to(&mut self, seq_num: u64) {
        self.trim_min = self.trim_min.max(seq_num);
        self.trim_max = self.trim_max.max(seq_num);
    }

    fn answer(&mut self, scene: &Scene) -> Result<(), Refusal> {
        let op = scene.step.operation;
        match (&op.request, op.answer()) {
            (_, Some(Answer::Failed(error))) => self.refuse(scene, error.kind),
            (Request::Append(_), Some(Answer::Ack(ack))) => {
                self.observe_reach(scene, ack.end_seq_num)
            }
            (Request::Read(read), Some(Answer::Page(page))) => self.read(scene, read, page),
            (Request::Subscribe(read), Some(Answer::Page(page))) => {
                self.observe_tail(scene, page.tail)?;
                self.observe_start(scene, read, page.next_seq_num)
            }
            (Request::Plan(request), Some(Answer::Plan(plan))) => self.plan(scene, request, plan),
            (request, Some(Answer::Tail(Tail { tail, trim_point, .. }))) => {
                self.observe_tail(scene, *tail)?;
                match request {
                    Request::Trim(trim) => {
                        self.observe_admitted(&trim.fencing_token)?;
                        self.trim_to(trim.seq_num.min(self.tail));
                    }
                    Request::Fence(fence) => self.fence(fence)?,
                    _ => {}
                }
                self.observe_trim(*trim_point, *trim_point)
            }
            _ => Err("the verb has no such answer"),
        }
    }

    fn fence(&mut self, fence: &Fence) -> Result<(), Refusal> {
        need(fence.match_seq_num.is_none_or(|tail| tail == self.tail), "it does not match")?;
        if let Some(expected) = &fence.expected_token {
            self.settings.observe(of_token(expected), "it expects another token")?;
        }
        self.settings.set(of_token(&fence.fencing_token));
        Ok(())
    }
}
