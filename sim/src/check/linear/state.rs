//! What a name may hold: nothing, or one of a few streams. A bucket is a stream with only a config.

use nova_model::StreamId;

use super::registers::{Cause, Setting};
use super::scene::Scene;
use super::steps::{Action, Change, Part, Step};
use super::stream::Stream;
use super::{Refusal, need};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    /// Each reason why the name may be unused. Empty if it is in use.
    absent: Vec<Cause>,
    /// Each stream that may have the name. Empty if none has.
    live: Vec<Stream>,
    /// The steps whose unclear changes may yet happen.
    pending: Vec<usize>,
    /// Every identity so far. None comes back.
    used_ids: Vec<StreamId>,
}

impl Default for State {
    fn default() -> Self {
        Self { absent: vec![None], live: Vec::new(), pending: Vec::new(), used_ids: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Taking the step now rules out no later one.
    Harmless,
    Binding,
}

impl State {
    /// With `soonest`, the open step that returns first, a narrowing is harmless too if it can be
    /// undone by then.
    pub fn after(
        &self,
        step: &Step,
        part: &Part,
        soonest: Option<&Step>,
    ) -> Result<(Self, Effect), Refusal> {
        let mut next = self.clone();
        let scene = Scene { step, part, pending: &self.pending };
        next.widen(&scene);
        let before = step.may_only_observe().then(|| next.clone());
        match &step.action {
            Action::Unclear(_) => next.pending.push(step.index),
            Action::Sweep => next.empty(),
            Action::Absent => next.observe_absent(step.id)?,
            Action::Create { named, got } => {
                next.observe_absent(None)?;
                let mut stream = Stream::new(part, named, step.called, None);
                next.identify(&mut stream, &scene)?;
                stream.observe_config(got)?;
                next.keep(vec![stream], step);
            }
            action => {
                next.serve(&scene)?;
                if matches!(action, Action::Delete) {
                    next.empty();
                }
            }
        }
        let is_undone = |before: &Self, soonest: &Step| {
            // What only time explains, such as an idle delete, must be possible for the very next step.
            let undone = next.widened_by(soonest, part);
            undone.covers(before) || undone.covers(&self.widened_by(soonest, part))
        };
        let is_harmless = matches!(step.action, Action::Unclear(_))
            || before.is_some_and(|it| it == next || soonest.is_some_and(|by| is_undone(&it, by)));
        Ok((next, if is_harmless { Effect::Harmless } else { Effect::Binding }))
    }

    fn widened_by(&self, step: &Step, part: &Part) -> Self {
        let mut widened = self.clone();
        widened.widen(&Scene { step, part, pending: &self.pending });
        widened
    }

    fn covers(&self, other: &Self) -> bool {
        other.live.iter().all(|stream| self.live.contains(stream))
            && other.absent.iter().all(|cause| self.absent.contains(cause))
            && (&other.pending, &other.used_ids) == (&self.pending, &self.used_ids)
    }

    /// The identities that this state may still have, and that `next` has lost for good.
    pub fn lost_in(&self, next: &Self) -> impl Iterator<Item = StreamId> {
        let ids = self.live.iter().filter_map(|stream| stream.id);
        ids.filter(|id| next.live.iter().all(|stream| stream.id != Some(*id)))
    }

    /// Allows for all that may have happened unasked, or unanswered, before this step.
    fn widen(&mut self, scene: &Scene) {
        // The second round is for the streams that the first creates.
        for _ in 0..2 {
            for stream in &mut self.live {
                stream.widen(scene, stream.tail);
                let deletes = scene.changes(stream).filter(|(_, it)| matches!(it, Change::Delete));
                let idle = stream.may_be_idle(scene).then_some(None);
                self.absent.extend(deletes.map(|(step, _)| Some(step.index)).chain(idle));
            }
            self.absent.sort_unstable();
            self.absent.dedup();
            if self.absent.is_empty() || !self.allow_creates(scene) {
                return;
            }
        }
    }

    /// True if there is a new possibility.
    fn allow_creates(&mut self, scene: &Scene) -> bool {
        let (known, mut tried) = (self.live.len(), Vec::new());
        for step in scene.pending.iter().map(|index| &scene.part.steps[*index]) {
            let (named, cause): (&[Setting], _) = match &step.action {
                Action::Unclear(Change::Create(named)) => (named, Some(step.index)),
                Action::Unclear(Change::CreateOnAppend) => (&[], None),
                _ => continue,
            };
            // The first of several equal creates explains whatever a later one would.
            let create = (named, cause.is_some());
            if tried.contains(&create) {
                continue;
            }
            tried.push(create);
            let mut stream = Stream::new(scene.part, named, step.called, cause);
            stream.widen(scene, 0);
            if !self.live.contains(&stream) {
                self.live.push(stream);
            }
        }
        self.live.len() > known
    }

    fn empty(&mut self) {
        (self.absent, self.live) = (vec![None], Vec::new());
    }

    fn spend(&mut self, cause: Cause) {
        self.pending.retain(|step| Some(*step) != cause);
    }

    fn observe_absent(&mut self, id: Option<StreamId>) -> Result<(), Refusal> {
        self.live.retain(|stream| id.is_some() && stream.id != id);
        need(!self.absent.is_empty() || !self.live.is_empty(), "it exists")?;
        if self.live.is_empty() {
            if let [cause] = self.absent[..] {
                self.spend(cause);
            }
            self.empty();
        }
        Ok(())
    }

    /// A stream whose create had no answer gets its identity from the first step that gives one.
    fn identify(&self, stream: &mut Stream, scene: &Scene) -> Result<(), Refusal> {
        let Some(id) = scene.step.id else { return Ok(()) };
        if stream.id.is_none() {
            need(!self.used_ids.contains(&id), "that stream was deleted")?;
            let ledger = scene.part.ledgers.get(&id);
            need(ledger.is_none_or(|it| it.is_gap(0..stream.tail)), "the tail differs")?;
            stream.id = Some(id);
        }
        need(stream.id == Some(id), "another stream has the name")
    }

    fn serve(&mut self, scene: &Scene) -> Result<(), Refusal> {
        let (mut refusal, mut fitting) = (None, Vec::new());
        for mut stream in std::mem::take(&mut self.live) {
            match self.identify(&mut stream, scene).and_then(|()| stream.serve(scene)) {
                Ok(()) if fitting.contains(&stream) => {}
                Ok(()) => fitting.push(stream),
                Err(reason) => refusal = refusal.or(Some(reason)),
            }
        }
        need(!fitting.is_empty(), refusal.unwrap_or("it does not exist"))?;
        self.keep(fitting, scene.step);
        Ok(())
    }

    fn keep(&mut self, mut streams: Vec<Stream>, step: &Step) {
        if let [only] = &mut streams[..] {
            self.spend(only.created_by.take());
        }
        self.used_ids.extend(step.id.filter(|id| !self.used_ids.contains(id)));
        (self.absent, self.live) = (Vec::new(), streams);
    }
}
