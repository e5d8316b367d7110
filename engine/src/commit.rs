//! Commits one epoch's flights in slot order (rules 4, 5 and 7).

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::hedge::Latencies;
use crate::ids::Slot;
use crate::marks::Mark;
use crate::planted::Bug;
use crate::quorum::Quorum;
use crate::time::{Time, retry_delay};

const ATTEMPTS_PER_COPY_MAX: usize = 3;
/// When the whole store slows down every PUT looks slow, and hedging them all would add to it.
const HEDGES_MAX: usize = 16;
/// How long a copy may go on after its flight is committed.
const STRAGGLE_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct CommitPolicy {
    pub quorum: Quorum,
    pub publish_deadline: Duration,
    pub hedge: bool,
    pub straggler_bytes_max: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub slot: Slot,
    /// An index into the epoch's bucket set.
    pub bucket: usize,
    pub action: Action,
    /// Tells the attempts at one copy apart.
    pub attempt: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    /// Create the slot with its flight, if it is absent.
    Create,
    /// See what a slot that refused the flight holds.
    ReadBack,
    /// A read that goes with a hedge. If only the first create's reply is slow, the hedge will be
    /// refused, and this has the answer a round trip sooner.
    Peek,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The create succeeded, or the read found this very flight.
    Stored,
    Refused,
    /// An error, or a read that found nothing.
    Failed,
    Poison,
    /// The read found neither this flight nor poison.
    Damaged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Send(Request),
    /// Its reply no longer matters.
    Cancel(Request),
    /// Acknowledge the flight's entries.
    Committed(Slot),
    /// No request uses the flight's bytes any more.
    Released(Slot),
    /// The last output. Every flight that is not committed has an unknown outcome.
    Stopped(Stop),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// A sealer has been here.
    Poisoned,
    MissedDeadline,
}

/// After any `handle_*`: drain `poll_output`, then re-arm from `poll_deadline`.
#[derive(Debug)]
pub struct Commit {
    policy: CommitPolicy,
    /// Those under way, and committed ones with a straggling copy.
    flights: BTreeMap<Slot, Flight>,
    next_slot: Slot,
    committed: Slot,
    attempts_made: u64,
    latencies: Latencies,
    outputs: VecDeque<Output>,
    stopped: bool,
}

#[derive(Debug)]
struct Flight {
    bytes: usize,
    sent: Time,
    committed: Option<Time>,
    copies: Vec<Copy>,
}

#[derive(Debug, Default)]
struct Copy {
    stored: bool,
    running: Vec<Request>,
    failures: u32,
    /// When to retry or hedge.
    next_attempt: Option<Time>,
}

impl Copy {
    fn attempts(&self) -> usize {
        self.running.iter().filter(|request| request.action != Action::Peek).count()
    }
}

impl Flight {
    fn has_quorum(&self, quorum: Quorum) -> bool {
        let needed = quorum.needed - usize::from(Bug::QuorumOneShort.is_planted());
        self.copies.iter().filter(|copy| copy.stored).count() >= needed.max(1)
    }

    fn running(&self) -> impl Iterator<Item = Request> {
        self.copies.iter().flat_map(|copy| copy.running.iter().copied())
    }
}

impl Commit {
    pub fn new(policy: CommitPolicy) -> Self {
        Self {
            policy,
            flights: BTreeMap::new(),
            next_slot: Slot(0),
            committed: Slot(0),
            attempts_made: 0,
            latencies: Latencies::new(),
            outputs: VecDeque::new(),
            stopped: false,
        }
    }

    pub fn next_slot(&self) -> Slot {
        self.next_slot
    }

    /// How many flights are committed, which is where the holder may end the epoch (rule 7).
    pub fn committed(&self) -> Slot {
        self.committed
    }

    pub fn flights_under_way(&self) -> usize {
        (self.next_slot.0 - self.committed.0) as usize
    }

    /// Publishes a flight of this size in [`Commit::next_slot`].
    pub fn handle_flight(&mut self, now: Time, bytes: usize) {
        assert!(!self.stopped, "a stopped epoch takes no flight");
        let copy = |_| Copy { next_attempt: Some(now), ..Copy::default() };
        let copies = (0..self.policy.quorum.buckets).map(copy).collect();
        self.flights.insert(self.next_slot, Flight { bytes, sent: now, committed: None, copies });
        self.next_slot = self.next_slot.next();
        self.start_due_attempts(now);
    }

    pub fn handle_reply(&mut self, now: Time, request: Request, mut reply: Reply) {
        let Some(flight) = self.flights.get_mut(&request.slot) else { return };
        let copy = &mut flight.copies[request.bucket];
        let Some(index) = copy.running.iter().position(|running| *running == request) else {
            return;
        };
        copy.running.swap_remove(index);
        if reply == Reply::Refused && Bug::RefusalCountsAsCopy.is_planted() {
            reply = Reply::Stored;
        }
        match reply {
            Reply::Stored => {
                (copy.stored, copy.next_attempt) = (true, None);
                self.outputs.extend(copy.running.drain(..).map(Output::Cancel));
                self.latencies.record(now - flight.sent, flight.bytes);
                Mark::PeekFoundOwn.hit_if(request.action == Action::Peek);
                Mark::QuorumBehindGap
                    .hit_if(request.slot > self.committed && flight.has_quorum(self.policy.quorum));
            }
            // It may be our own write, another's poison, or a conflict that stored nothing (rule 5).
            Reply::Refused => {
                let read_back = Request { action: Action::ReadBack, ..request };
                copy.running.push(read_back);
                self.outputs.push_back(Output::Send(read_back));
            }
            // The create has not landed yet, and its own reply will say more.
            Reply::Failed if request.action == Action::Peek => {}
            Reply::Failed => {
                copy.failures += 1;
                copy.next_attempt = Some(now + retry_delay(copy.failures));
            }
            Reply::Poison => return self.stop(Stop::Poisoned),
            Reply::Damaged => copy.next_attempt = None,
        }
        self.commit_what_is_ready(now);
        self.release_stragglers(now);
        self.start_due_attempts(now);
    }

    /// Harmless when called early.
    pub fn handle_deadline(&mut self, now: Time) {
        if self.publish_deadline().is_some_and(|deadline| deadline <= now) {
            Mark::DeadlineMissed.hit();
            return self.stop(Stop::MissedDeadline);
        }
        self.release_stragglers(now);
        self.start_due_attempts(now);
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub fn poll_deadline(&self) -> Option<Time> {
        let straggle_ends = self.flights.values().filter_map(|f| Some(f.committed? + STRAGGLE_MAX));
        let copies = self.flights.values().flat_map(|flight| &flight.copies);
        let attempts = copies.filter_map(|copy| copy.next_attempt);
        attempts.chain(straggle_ends).chain(self.publish_deadline()).min()
    }

    fn publish_deadline(&self) -> Option<Time> {
        let oldest = self.flights.values().find(|flight| flight.committed.is_none())?;
        Some(oldest.sent + self.policy.publish_deadline)
    }

    fn commit_what_is_ready(&mut self, now: Time) {
        for (slot, flight) in self.flights.iter_mut().filter(|(_, f)| f.committed.is_none()) {
            if !flight.has_quorum(self.policy.quorum) {
                // A seal could still end the epoch here, before any later slot.
                break;
            }
            flight.committed = Some(now);
            self.committed = slot.next();
            self.outputs.push_back(Output::Committed(*slot));
        }
    }

    fn release_stragglers(&mut self, now: Time) {
        let committed = self.flights.values().filter(|flight| flight.committed.is_some());
        let mut held_bytes: usize = committed.map(|flight| flight.bytes).sum();
        let (bytes_max, outputs) = (self.policy.straggler_bytes_max, &mut self.outputs);
        for idle_only in [true, false] {
            self.flights.retain(|slot, flight| {
                let Some(committed) = flight.committed else { return true };
                let overdue = held_bytes > bytes_max || now - committed >= STRAGGLE_MAX;
                if flight.running().next().is_some() && (idle_only || !overdue) {
                    return true;
                }
                Mark::StragglerCancelled.hit_if(!idle_only);
                held_bytes -= flight.bytes;
                outputs.extend(flight.running().map(Output::Cancel));
                outputs.push_back(Output::Released(*slot));
                false
            });
        }
    }

    fn start_due_attempts(&mut self, now: Time) {
        let copies = self.flights.values().flat_map(|flight| &flight.copies);
        let mut hedges: usize = copies.map(|copy| copy.attempts().saturating_sub(1)).sum();
        for (slot, flight) in &mut self.flights {
            let has_quorum = flight.has_quorum(self.policy.quorum);
            for (bucket, copy) in flight.copies.iter_mut().enumerate() {
                if copy.next_attempt.take_if(|due| *due <= now).is_none() || has_quorum {
                    continue;
                }
                let is_hedge = copy.attempts() > 0;
                if !is_hedge || (hedges < HEDGES_MAX && copy.attempts() < ATTEMPTS_PER_COPY_MAX) {
                    Mark::FlightHedged.hit_if(is_hedge);
                    hedges += usize::from(is_hedge);
                    self.attempts_made += 1;
                    let attempt = self.attempts_made;
                    let is_peeking = copy.running.len() > copy.attempts();
                    let peek = (is_hedge && !is_peeking).then_some(Action::Peek);
                    for action in [Action::Create].into_iter().chain(peek) {
                        let request = Request { slot: *slot, bucket, action, attempt };
                        copy.running.push(request);
                        self.outputs.push_back(Output::Send(request));
                    }
                }
                let delay = self.latencies.hedge_delay(flight.bytes).max(now - flight.sent);
                copy.next_attempt = self.policy.hedge.then(|| now + delay);
            }
        }
    }

    fn stop(&mut self, why: Stop) {
        self.stopped = true;
        self.flights.clear();
        self.outputs.push_back(Output::Stopped(why));
    }
}
