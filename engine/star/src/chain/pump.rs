//! The task that runs one epoch's flusher, commit and read check against the store.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use nova_engine::commit::{Action, Commit, CommitPolicy, Output, Reply, Request, Stop};
use nova_engine::format::{Built, FormatError, Label, Row, Run, envelope};
use nova_engine::ids::Slot;
use nova_engine::marks::Mark;
use nova_engine::names;
use nova_engine::planted::Bug;
use nova_engine::read_check::Ticket;
use nova_engine::time::Time;
use nova_model::{Error, ErrorKind, Result};
use tokio::sync::oneshot;

use super::{Copies, Flight, OpenEpoch, Pending, witness};
use crate::budget::Admission;
use crate::env::Env;
use crate::fault::Fault;
use crate::ports::{Object, Put};
use crate::stream::LoadedStream;

/// How long an entry may wait in the pool for the backlog to have room.
const STALL_MAX: Duration = Duration::from_secs(20);
/// How long a release waits for the pool to commit.
const DRAIN_MAX: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Deposed,
    Drained,
    TimedOut,
}

impl Ending {
    pub fn label(self) -> &'static str {
        match self {
            Self::Deposed => "deposed",
            Self::Drained => "released",
            Self::TimedOut => "timed_out",
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deposed => "another star took the chain over",
            Self::Drained => "the star handed the chain off",
            Self::TimedOut => "object storage did not take a flight within the publish deadline",
        })
    }
}

enum Event {
    Store(Request, Reply),
    Round(Ticket, Result<bool>),
}

/// A flight from its cut until no request uses its bytes.
struct Published {
    pieces: Vec<Bytes>,
    /// The pool counts the flight for as long as any copy is being written.
    _room: Vec<Admission>,
    /// Taken when it commits.
    contents: Option<Contents>,
}

struct Contents {
    rows: Vec<Row>,
    runs: Vec<Run>,
    /// The stream of each run.
    streams: Vec<Arc<LoadedStream>>,
    replies: Vec<oneshot::Sender<Result<(), Fault>>>,
    /// Of its appends.
    arrivals: Vec<Time>,
    weight: usize,
    evidence_for: Ticket,
}

struct Pump<'a> {
    epoch: &'a Arc<OpenEpoch>,
    env: &'a Env,
    commit: Commit,
    published: BTreeMap<Slot, Published>,
    uncommitted_weight: usize,
    running: FuturesUnordered<Abortable<BoxFuture<'a, Event>>>,
    cancels: BTreeMap<Request, AbortHandle>,
    drain_by: Option<Time>,
}

/// Runs until the epoch must end. Also gives how many flights it committed.
pub async fn run(epoch: &Arc<OpenEpoch>) -> (Ending, Slot) {
    let env = &*epoch.chain.env;
    let class = env.class(epoch.chain.class);
    let policy = CommitPolicy {
        quorum: epoch.set.quorum(),
        // The margin is for the wait for the cut, so that a producer has its answer by the deadline.
        publish_deadline: class.publish_deadline.mul_f64(0.95),
        hedge: class.hedge,
        straggler_bytes_max: env.settings.budgets.straggler_bytes,
    };
    let mut pump = Pump {
        epoch,
        env,
        commit: Commit::new(policy),
        published: BTreeMap::new(),
        uncommitted_weight: 0,
        running: FuturesUnordered::new(),
        cancels: BTreeMap::new(),
        drain_by: None,
    };
    let Err(ending) = pump.run().await;
    let mut unknown =
        Error::outcome_unknown(format!("the records may or may not be stored: {ending}"));
    if Bug::UnknownIsNotStored.is_planted() {
        unknown.kind = ErrorKind::Unavailable;
    }
    let uncommitted = pump.published.into_values().filter_map(|flight| flight.contents);
    for reply in uncommitted.flat_map(|contents| contents.replies) {
        drop(reply.send(Err(unknown.clone().into())));
    }
    if Bug::EpochEndsAtSent.is_planted() {
        return (ending, pump.commit.next_slot());
    }
    (ending, pump.commit.committed())
}

impl Pump<'_> {
    async fn run(&mut self) -> Result<std::convert::Infallible, Ending> {
        let mut alarm = self.env.timer.alarm();
        loop {
            let now = self.env.timer.now();
            self.commit.handle_deadline(now);
            self.drain_outputs(now)?;
            let cut_at = self.cut_flights(now)?;
            let check_at = self.run_checks(now);
            let deadlines = [self.commit.poll_deadline(), cut_at, check_at, self.drain_by];
            tokio::select! {
                biased;
                () = self.epoch.chain.gone.cancelled() => return Err(Ending::Deposed),
                Some(event) = self.running.next() => {
                    event.map_or(Ok(()), |event| self.handle_event(event))?;
                }
                () = self.epoch.wake.notified() => {}
                () = alarm.ring_by(deadlines.into_iter().flatten().min()) => {}
            }
        }
    }

    fn handle_event(&mut self, event: Event) -> Result<(), Ending> {
        let now = self.env.timer.now();
        match event {
            Event::Store(request, reply) => {
                if reply == Reply::Stored && Bug::AckOutOfSlotOrder.is_planted() {
                    let flight = self.published.get_mut(&request.slot);
                    let contents = flight.and_then(|flight| flight.contents.as_mut());
                    contents.into_iter().for_each(Contents::acknowledge);
                }
                self.cancels.remove(&request);
                self.commit.handle_reply(now, request, reply);
            }
            Event::Round(_, Ok(false)) => {
                Mark::CheckFoundSuccessor.hit();
                return Err(Ending::Deposed);
            }
            Event::Round(round, result) => {
                let mut state = self.epoch.state.lock();
                state.check.handle_round(now, round, result.is_ok());
                state.check_error = result.err();
            }
        }
        Ok(())
    }

    /// Cuts what is due and has room. Gives when to look again.
    fn cut_flights(&mut self, now: Time) -> Result<Option<Time>, Ending> {
        loop {
            let has_room = self.has_room();
            let mut state = self.epoch.state.lock();
            let under_way = self.commit.flights_under_way();
            if !state.accepting {
                let drain_by = *self.drain_by.get_or_insert(now + DRAIN_MAX);
                if drain_by <= now || (under_way == 0 && state.flusher.oldest_arrival().is_none()) {
                    Mark::DrainCutShort.hit_if(drain_by <= now);
                    return Err(Ending::Drained);
                }
            }
            if !has_room {
                let stalled_at = state.flusher.poll_deadline().map(|due| due + STALL_MAX);
                let is_stalled = stalled_at.is_some_and(|at| at <= now);
                Mark::BacklogStalled.hit_if(is_stalled);
                return if is_stalled { Err(Ending::TimedOut) } else { Ok(stalled_at) };
            }
            let Some(pooled) = state.flusher.poll_cut(now, under_way) else {
                return Ok(state.flusher.poll_deadline());
            };
            let evidence_for = state.check.last_ticket();
            drop(state);
            self.publish(now, pooled, evidence_for);
            self.drain_outputs(now)?;
        }
    }

    fn has_room(&self) -> bool {
        let (budgets, under_way) = (&self.env.settings.budgets, self.commit.flights_under_way());
        let backlog = self.epoch.chain.backlog.lock();
        under_way < self.env.class(self.epoch.chain.class).flights_in_flight_max
            && backlog.flights.len() + under_way < budgets.backlog_flights
            && backlog.flight_bytes() + self.uncommitted_weight < budgets.backlog_bytes
    }

    fn publish(&mut self, now: Time, mut pooled: Vec<Pending>, evidence_for: Ticket) {
        pooled.sort_by_key(|pending| pending.stream.home.id);
        let (mut runs, mut streams) = (Vec::<Run>::new(), Vec::new());
        let (mut replies, mut rooms, mut arrivals) = (Vec::new(), Vec::new(), Vec::new());
        for Pending { stream, entry, reply, room, arrived } in pooled {
            arrivals.extend(entry.chunk().map(|_| arrived));
            match runs.last_mut().filter(|run| run.home.id == stream.home.id) {
                Some(run) => run.entries.push(entry),
                None => {
                    runs.push(Run { home: stream.home.clone(), entries: vec![entry] });
                    streams.push(stream);
                }
            }
            replies.push(reply);
            rooms.push(room);
        }
        let slot = self.commit.next_slot();
        let label = Label::Flight(self.epoch.slot_id(slot));
        let Built { pieces, rows, size, .. } = Built::of_runs(label, self.env.shape(), &runs);
        let weight = runs.iter().map(Run::weight).sum();
        self.uncommitted_weight += weight;
        let contents =
            Some(Contents { rows, runs, streams, replies, arrivals, weight, evidence_for });
        self.published.insert(slot, Published { pieces, _room: rooms, contents });
        self.commit.handle_flight(now, size as usize);
    }

    fn drain_outputs(&mut self, now: Time) -> Result<(), Ending> {
        while let Some(output) = self.commit.poll_output() {
            match output {
                Output::Send(request) => self.send(request),
                Output::Cancel(request) => {
                    self.cancels.remove(&request).iter().for_each(AbortHandle::abort)
                }
                Output::Committed(slot) => self.apply(now, slot),
                Output::Released(slot) => drop(self.published.remove(&slot)),
                Output::Stopped(Stop::Poisoned) => return Err(Ending::Deposed),
                Output::Stopped(Stop::MissedDeadline) => return Err(Ending::TimedOut),
            }
        }
        Ok(())
    }

    fn send(&mut self, request: Request) {
        let (bucket, name) =
            (&self.epoch.buckets[request.bucket], names::slot(self.epoch.slot_id(request.slot)));
        let pieces = self.published[&request.slot].pieces.clone();
        let (work, cancel) = abortable(
            async move {
                let reply = match request.action {
                    Action::Create => match bucket.try_put(&name, pieces, None).await {
                        Ok(Put::Stored(_)) => Reply::Stored,
                        Ok(Put::Refused) => Reply::Refused,
                        Err(_) => Reply::Failed,
                    },
                    Action::ReadBack | Action::Peek => match bucket.try_get(&name, None).await {
                        Ok(None) => {
                            Mark::SlotFoundEmpty.hit_if(request.action == Action::ReadBack);
                            Reply::Failed
                        }
                        Ok(Some(Object { bytes, .. })) => {
                            let reply = judge_slot(&pieces, &bytes);
                            if reply == Reply::Damaged {
                                bucket.damaged(
                                    &name,
                                    &FormatError::Damaged("it is not what was sent"),
                                );
                            }
                            reply
                        }
                        Err(_) => Reply::Failed,
                    },
                };
                Event::Store(request, reply)
            }
            .boxed(),
        );
        self.running.push(work);
        self.cancels.insert(request, cancel);
    }

    /// Makes a committed flight visible, and then acknowledges it (rule 4).
    fn apply(&mut self, now: Time, slot: Slot) {
        let (epoch, chain) = (self.epoch, &self.epoch.chain);
        let contents = self.published.get_mut(&slot).and_then(|flight| flight.contents.take());
        let mut contents = contents.expect("a flight commits once");
        witness::shown(epoch.slot_id(slot), "committed");
        self.uncommitted_weight -= contents.weight;
        let copies = Copies { id: epoch.slot_id(slot), set: epoch.set.clone(), repair: None };
        let runs = Arc::new(std::mem::take(&mut contents.runs));
        let settle_by = now + self.env.class(chain.class).age_cap.mul_f64(0.9);
        let rows = std::mem::take(&mut contents.rows);
        let flight = Arc::new(Flight::new(copies, rows, runs.clone(), settle_by));
        // A reader that sees the new tail must find its records in the backlog.
        chain.change_backlog(|backlog| backlog.flights.push(flight.clone()));
        let streams = contents.streams.iter().zip(runs.iter());
        let fed = streams.map(|(stream, run)| stream.handle_commit(&run.entries)).collect();
        self.env.tail_cache.hold(flight.weight, Some(&flight), fed);
        self.env.metrics.count_flight(chain.class, &runs, &contents.arrivals, now);
        contents.acknowledge();
        epoch.state.lock().check.handle_evidence(now, contents.evidence_for);
        chain.failed_epochs.store(0, Ordering::SeqCst);
        chain.settle.wake.notify_one();
    }

    /// Starts the checks that are due, and publishes what is confirmed. Gives when to look again.
    fn run_checks(&mut self, now: Time) -> Option<Time> {
        let epoch = self.epoch;
        let mut state = epoch.state.lock();
        let watched = state.watchers > 0;
        if let Some(round) = state.check.poll_round(now, watched) {
            let work = async move { Event::Round(round, epoch.is_current().await) };
            self.running.push(abortable(work.boxed()).0);
        }
        let confirmed = state.check.confirmed();
        epoch.confirmed.send_if_modified(|known| std::mem::replace(known, confirmed) != confirmed);
        match (state.check.is_in_doubt(now), state.trust.is_cancelled()) {
            (true, false) => {
                tracing::warn!(chain = %epoch.chain.id, "object storage is not answering");
                Mark::HolderInDoubt.hit();
                state.trust.cancel();
            }
            (false, true) => {
                Mark::DoubtCleared.hit();
                state.trust = epoch.ended.child_token();
            }
            _ => {}
        }
        state.check.poll_deadline(now, watched)
    }
}

/// What a slot that was offered these pieces turned out to hold (rule 5).
fn judge_slot(pieces: &[Bytes], bytes: &[u8]) -> Reply {
    if Built::is_stored_as(pieces, bytes) || Bug::AnyObjectIsOwn.is_planted() {
        Mark::SlotFoundOwn.hit();
        Reply::Stored
    } else if envelope::is_poison(bytes) {
        Mark::SlotFoundPoison.hit();
        Reply::Poison
    } else {
        Reply::Damaged
    }
}

impl Contents {
    fn acknowledge(&mut self) {
        for reply in self.replies.drain(..) {
            drop(reply.send(Ok(())));
        }
    }
}
