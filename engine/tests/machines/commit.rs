use std::time::Duration;

use nova_engine::commit::{Action, Commit, CommitPolicy, Output, Reply, Request, Stop};
use nova_engine::ids::Slot;
use nova_engine::quorum::Quorum;

use crate::at_ms;

const EXPRESS: Quorum = Quorum { buckets: 3, needed: 2 };
const FLIGHT_BYTES: usize = 100;

struct TestChain {
    commit: Commit,
    running: Vec<Request>,
    events: Vec<Output>,
}

impl TestChain {
    fn with_flights(quorum: Quorum, flights: usize) -> Self {
        let publish_deadline = Duration::from_secs(2);
        let policy = CommitPolicy {
            quorum,
            publish_deadline,
            hedge: true,
            straggler_bytes_max: FLIGHT_BYTES,
        };
        let mut chain =
            Self { commit: Commit::new(policy), running: Vec::new(), events: Vec::new() };
        (0..flights).for_each(|_| chain.commit.handle_flight(at_ms(0), FLIGHT_BYTES));
        chain.drain();
        chain
    }

    fn drain(&mut self) {
        while let Some(output) = self.commit.poll_output() {
            match output {
                Output::Send(request) => self.running.push(request),
                Output::Cancel(request) => self.running.retain(|running| *running != request),
                event => self.events.push(event),
            }
        }
    }

    /// Answers the newest request for that copy.
    fn reply(&mut self, slot: u64, bucket: usize, reply: Reply) {
        let index = self.running.iter().rposition(|r| (r.slot, r.bucket) == (Slot(slot), bucket));
        let request = self.running.remove(index.expect("a request for that copy is running"));
        self.commit.handle_reply(at_ms(1), request, reply);
        self.drain();
    }

    fn wait_until(&mut self, ms: u64) {
        self.commit.handle_deadline(at_ms(ms));
        self.drain();
    }

    fn actions(&self) -> Vec<Action> {
        self.running.iter().map(|request| request.action).collect()
    }

    fn committed(&self) -> Vec<u64> {
        let slot =
            |event: &Output| if let Output::Committed(slot) = event { Some(slot.0) } else { None };
        self.events.iter().filter_map(slot).collect()
    }
}

#[test]
fn rule_04_a_slot_waits_for_its_quorum_and_for_earlier_slots() {
    let mut chain = TestChain::with_flights(EXPRESS, 2);
    chain.reply(0, 0, Reply::Stored);
    chain.reply(1, 0, Reply::Stored);
    chain.reply(1, 1, Reply::Stored);
    assert!(chain.committed().is_empty(), "a seal could still end the epoch at slot 0");

    chain.reply(0, 2, Reply::Stored);
    assert_eq!(chain.committed(), [0, 1]);
}

#[test]
fn rule_05_a_refusal_is_read_back_and_an_absent_slot_is_tried_again() {
    let mut chain = TestChain::with_flights(Quorum::STANDARD, 1);
    chain.reply(0, 0, Reply::Refused);
    assert_eq!(chain.actions(), [Action::ReadBack]);
    chain.reply(0, 0, Reply::Failed);
    assert_eq!(chain.actions(), [Action::Create], "a conflict may have stored nothing");
    assert!(chain.committed().is_empty());

    chain.reply(0, 0, Reply::Refused);
    chain.reply(0, 0, Reply::Stored);
    assert_eq!(chain.committed(), [0], "the holder's own flight counts as a copy");
}

#[test]
fn rule_07_poison_stops_the_epoch_for_good() {
    let mut chain = TestChain::with_flights(Quorum::STANDARD, 2);
    chain.reply(1, 0, Reply::Refused);
    chain.reply(1, 0, Reply::Poison);
    chain.reply(0, 0, Reply::Stored);
    assert_eq!(chain.events, [Output::Stopped(Stop::Poisoned)]);
    assert_eq!(chain.commit.committed(), Slot(0));
}

#[test]
fn rule_07_one_copy_is_never_enough_for_express() {
    let mut chain = TestChain::with_flights(EXPRESS, 1);
    chain.reply(0, 0, Reply::Stored);
    chain.wait_until(1999);
    assert!(chain.events.is_empty());
    chain.wait_until(2000);
    assert_eq!(chain.events, [Output::Stopped(Stop::MissedDeadline)]);
}

#[test]
fn a_slow_put_is_hedged_and_the_loser_is_cancelled() {
    let mut chain = TestChain::with_flights(Quorum::STANDARD, 1);
    chain.wait_until(100);
    assert_eq!(chain.running.len(), 1);
    chain.wait_until(300);
    assert_eq!(chain.actions(), [Action::Create, Action::Create, Action::Peek]);
    chain.reply(0, 0, Reply::Failed);
    chain.wait_until(400);
    assert_eq!(chain.actions(), [Action::Create; 2], "an empty slot is no reason to try again");

    chain.reply(0, 0, Reply::Stored);
    assert_eq!(chain.events, [Output::Committed(Slot(0)), Output::Released(Slot(0))]);
    assert!(chain.running.is_empty());
}

#[test]
fn a_put_whose_reply_is_slow_commits_once_a_peek_finds_it() {
    let mut chain = TestChain::with_flights(Quorum::STANDARD, 1);
    chain.wait_until(300);
    chain.reply(0, 0, Reply::Stored);
    assert_eq!(chain.committed(), [0]);
    assert!(chain.running.is_empty());
}

#[test]
fn stragglers_are_cancelled_when_they_hold_too_much_or_too_long() {
    let mut chain = TestChain::with_flights(EXPRESS, 2);
    for (slot, bucket) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        chain.reply(slot, bucket, Reply::Stored);
    }
    let straggling: Vec<_> = chain.running.iter().map(|request| request.slot).collect();
    assert_eq!(straggling, [Slot(1)], "the budget has room for one flight, and the older goes");

    chain.wait_until(1500);
    assert!(chain.running.is_empty());
    assert_eq!(chain.commit.poll_deadline(), None);
}
