//! The clients. Each actor repeats one kind of work, and leaves the judging to the checkers.

mod admin;
mod readers;
mod writers;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use chaos_matrix::Work;
use madsim::time::{sleep, timeout};
use nova_client::{Client, ClientOptions};
use nova_model::{
    Ack, Api, Batch, BatchBuilder, BucketPatch, Error, ErrorKind, FencingToken, Result, StreamId,
    StreamRef, Tail,
};
use nova_runtime_sim::{Dice, World};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use sim::{History, Recorder};

use super::plan::{ActorPlan, Plan};
use super::run::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Single appends, some of them conditional.
    Appender,
    /// Appends so seldom that streams expire in between.
    Visitor,
    /// Raw append sessions.
    Pipeliner,
    /// A raw idempotent producer that resends and skips batches.
    Resender,
    /// The SDK's producer.
    Uploader,
    /// Reads from every kind of start, tails, plans and configs.
    Reader,
    /// The SDK's parallel reader.
    Downloader,
    /// Raw subscriptions, with limits and stalls.
    Subscriber,
    /// The SDK's subscription, which must get the run's last record.
    Follower,
    Trimmer,
    Fencer,
    Configurer,
    Mover,
    Churner,
    BucketChurner,
    /// Asks for the fleet, and checks the chains' backlogs.
    Monitor,
}

impl Role {
    /// The range from which an actor's longest rest between turns is drawn.
    pub fn rest_ms(self) -> (u64, u64) {
        match self {
            Self::Appender | Self::Reader | Self::Resender => (200, 2000),
            Self::Visitor => (8000, 25_000),
            Self::Trimmer | Self::Fencer | Self::Churner | Self::Monitor => (1500, 8000),
            Self::Configurer | Self::Mover | Self::BucketChurner => (3000, 15_000),
            _ => (1000, 6000),
        }
    }
}

/// What all actors share.
pub struct Stage {
    pub plan: Plan,
    pub world: World,
    pub history: History,
    hints: Mutex<Vec<Hint>>,
    busy: Mutex<BTreeSet<Arc<str>>>,
    over: AtomicBool,
    serial: AtomicU64,
}

/// What some client last heard of a stream. It may be stale, so conditions sometimes fail.
#[derive(Clone, Default)]
struct Hint {
    id: Option<StreamId>,
    tail: u64,
    trim_point: u64,
    token: FencingToken,
    last_append: Option<Ack>,
}

impl Stage {
    pub fn new(plan: Plan, world: World, history: History) -> Self {
        let hints = Mutex::new(vec![Hint::default(); plan.streams.len()]);
        let (busy, over, serial) = Default::default();
        Self { plan, world, history, hints, busy, over, serial }
    }

    /// Tells the actors to finish what they are doing.
    pub fn end(&self) {
        self.over.store(true, Ordering::Relaxed);
    }

    pub fn is_over(&self) -> bool {
        self.over.load(Ordering::Relaxed)
    }

    /// Those that are at work, other than followers, which wait for the last append.
    pub fn busy_actors(&self) -> BTreeSet<Arc<str>> {
        self.busy.lock().clone()
    }

    pub fn publish_last_append(&self, stream: usize, ack: Ack) {
        self.hints.lock()[stream].last_append = Some(ack);
    }

    /// A number that no other record, token or producer has.
    fn serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    /// One record that is valid in every timestamping mode.
    pub fn last_batch(&self) -> Batch {
        let mut builder = BatchBuilder::default();
        let pushed = builder.push(Some(0), [("last", self.serial().to_string())].into_iter(), b"");
        pushed.and_then(|()| builder.finish()).expect("one small record is a batch")
    }
}

pub fn bucket_patch(plan: &Plan) -> BucketPatch {
    let create_on_append = Some(plan.has(Work::Churn) && plan.seed.is_multiple_of(3));
    BucketPatch { create_on_append, ..BucketPatch::default() }
}

fn wall_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("madsim starts in 2022").as_millis() as u64
}

pub struct Actor {
    stage: Arc<Stage>,
    plan: ActorPlan,
    name: Arc<str>,
    dice: Dice,
    /// A connection to each star.
    stars: Vec<Recorder>,
    /// The stream of this turn.
    stream: usize,
}

impl Actor {
    pub fn new(stage: Arc<Stage>, index: usize, plan: ActorPlan) -> Self {
        let name: Arc<str> = format!("{:?}{index}", plan.role).to_lowercase().into();
        let connect =
            |star| stage.history.record(&format!("{name}>star-{star}"), stage.world.connect(star));
        let stars = (0..stage.plan.stars()).map(connect).collect();
        Self { dice: Dice::new(plan.seed), stream: 0, stars, name, plan, stage }
    }

    pub async fn act(mut self) -> Verdict {
        if self.plan.role != Role::Follower {
            self.stage.busy.lock().insert(self.name.clone());
        }
        while !self.stage.is_over() {
            self.stream = self.dice.pick(&self.plan.streams);
            if self.hint().id.is_none() {
                self.create().await;
            }
            self.take_turn().await?;
            sleep(Duration::from_millis(self.dice.within(0..=self.plan.rest_ms_max))).await;
        }
        self.stage.busy.lock().remove(&self.name);
        Ok(())
    }

    async fn take_turn(&self) -> Verdict {
        match self.plan.role {
            Role::Appender | Role::Visitor => self.append_some().await,
            Role::Pipeliner => self.pipeline().await,
            Role::Resender => self.resend().await,
            Role::Uploader => self.upload().await,
            Role::Reader => self.read_some().await,
            Role::Downloader => return self.download().await,
            Role::Subscriber => self.subscribe().await,
            Role::Follower => self.follow().await,
            Role::Trimmer => self.trim().await,
            Role::Fencer => self.fence().await,
            Role::Configurer => self.configure().await,
            Role::Mover => self.change_class().await,
            Role::Churner => self.churn_stream().await,
            Role::BucketChurner => self.churn_bucket().await,
            Role::Monitor => return self.monitor().await,
        }
        Ok(())
    }

    fn star(&self) -> &Recorder {
        let other = self.dice.maybe(0.3, || self.dice.within(0..self.stars.len()));
        &self.stars[other.unwrap_or(self.plan.star)]
    }

    /// The real SDK, over recorded connections.
    fn client(&self) -> Client {
        let mut stars: Vec<_> =
            self.stars.iter().map(|it| Arc::new(it.clone()) as Arc<dyn Api>).collect();
        stars.rotate_left(self.plan.star);
        let options = ClientOptions {
            attempt_timeout: self.plan.patience.max(Duration::from_secs(5)),
            resume_for: Duration::from_secs(self.dice.pick(&[3, 60, 60])),
            seed: Some(self.dice.number()),
            ..ClientOptions::default()
        };
        Client::with_connections(stars, options).expect("there is a star")
    }

    fn hint(&self) -> MappedMutexGuard<'_, Hint> {
        MutexGuard::map(self.stage.hints.lock(), |hints| &mut hints[self.stream])
    }

    /// The stream, by name alone or also by the identity that it was last known to have.
    fn target(&self) -> StreamRef {
        let name = self.stage.plan.streams[self.stream].name.clone();
        StreamRef { name, id: self.hint().id.filter(|_| self.dice.chance(0.5)) }
    }

    fn token(&self) -> Option<FencingToken> {
        let is_sent = self.stage.plan.has(Work::Fences) && self.dice.chance(0.75);
        is_sent.then(|| self.hint().token.clone())
    }

    /// Gives up, and leaves the outcome unknown, if the answer takes too long. Learns from an error.
    async fn ask<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = timeout(self.plan.patience, call).await;
        let answer = answer.unwrap_or_else(|_| Err(Error::outcome_unknown("the client gave up")));
        answer.inspect_err(|error| match error.kind {
            ErrorKind::NotFound => self.hint().id = None,
            ErrorKind::SeqNumMismatch { tail } => self.hint().tail = tail,
            _ => {}
        })
    }

    fn note_end(&self, id: StreamId, tail: u64) {
        let mut hint = self.hint();
        if hint.id.replace(id) != Some(id) {
            (hint.tail, hint.trim_point) = (0, 0);
        }
        hint.tail = hint.tail.max(tail);
    }

    fn note_tail(&self, tail: Result<Tail>) {
        if let Ok(Tail { stream_id, tail, trim_point, .. }) = tail {
            self.note_end(stream_id, tail);
            self.hint().trim_point = trim_point;
        }
    }
}
