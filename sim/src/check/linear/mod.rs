//! Linearizability (G1), through porcupine-rs. Each stream name and each bucket is searched apart.
//!
//! Open operations make a search explode, so there are none. An unclear append that the ledger
//! placed is an ordinary one. Any other unclear change is a step at the moment of its call, which
//! widens what the [`State`] may be from then on, until an answer narrows it again.

mod registers;
mod state;
mod steps;
mod stream;

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;
use porcupine_rs::{CheckResult, Model, Operation};

use self::state::State;
use self::steps::{Part, Step};
use super::ledger::Ledgers;
use super::{Assumptions, Verdict, Violation};
use crate::history::Events;

/// Why a step cannot come next.
type Refusal = &'static str;

fn need(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    condition.then_some(()).ok_or(refusal)
}

pub fn check(events: &Events, ledgers: &Ledgers, assumptions: &Assumptions) -> Verdict {
    steps::split(events, ledgers, assumptions).iter().try_for_each(check_part)
}

fn check_part<'a>(part: &'a Part<'a>) -> Verdict {
    let search = Mutex::new(Search::default());
    let operations: Vec<_> = (part.steps.iter())
        .map(|step| Operation::<Nova> {
            client_id: None,
            call_time: step.called.order,
            return_time: step.returned.order,
            op: Move { step, part, search: &search },
            metadata: None,
        })
        .collect();
    let time_max = part.assumptions.search_time_max;
    let (check, detail) = match porcupine_rs::check_operations_timeout(&operations, time_max) {
        CheckResult::Ok => return Ok(()),
        CheckResult::Unknown => ("search-time", format!("no verdict within {time_max:?}")),
        CheckResult::Illegal => ("linearizability", search.lock().explain(part)),
    };
    Err(Violation { check, detail: format!("{}: {detail}", part.title) })
}

#[derive(Debug, Default)]
struct Search {
    /// Positions that a harmless step has left. If no order works after that step, none works
    /// before it. Without this, n concurrent reads are tried in 2^n combinations. It can only
    /// remove orders, so it cannot make a bad history pass.
    decided: HashSet<u64>,
    /// The furthest that the search got, and the steps that could not follow there.
    furthest: Position,
    refused: Vec<(usize, Refusal)>,
}

impl Search {
    fn note_refusal(&mut self, from: &Position, step: &Step, refusal: Refusal) {
        if from.depth > self.furthest.depth {
            (self.furthest, self.refused) = (from.clone(), Vec::new());
        }
        if from.key == self.furthest.key {
            self.refused.push((step.index, refusal));
        }
    }

    fn explain(&mut self, part: &Part) -> String {
        self.refused.sort_by_key(|(index, _)| part.steps[*index].returned);
        let mut text = format!("no order fits beyond {} steps", self.furthest.depth);
        for (index, refusal) in self.refused.iter().take(4) {
            text += &format!("\n  {refusal}: {}", part.steps[*index].operation);
        }
        text + &format!("\n  in {:?}", self.furthest.state)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Position {
    depth: usize,
    /// A hash of the set of steps so far.
    taken: u64,
    /// A hash of `taken` and `state`.
    key: u64,
    state: Arc<State>,
}

impl Hash for Position {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.key.hash(hasher);
    }
}

#[derive(Clone, Debug)]
struct Move<'a> {
    step: &'a Step<'a>,
    part: &'a Part<'a>,
    search: &'a Mutex<Search>,
}

#[derive(Clone)]
struct Nova<'a>(PhantomData<&'a ()>);

impl<'a> Model for Nova<'a> {
    type State = Position;
    type Op = Move<'a>;
    type Metadata = ();

    fn init() -> Position {
        Position::default()
    }

    fn step(from: &Position, Move { step, part, search }: &Move<'a>) -> (bool, Position) {
        let mut search = search.lock();
        if search.decided.contains(&from.key) {
            return (false, from.clone());
        }
        match from.state.after(step, part) {
            Ok((state, is_harmless)) => {
                search.decided.extend(is_harmless.then_some(from.key));
                let taken = from.taken ^ hash(step.index);
                let key = hash((taken, &state));
                (true, Position { depth: from.depth + 1, taken, key, state: Arc::new(state) })
            }
            Err(refusal) => {
                search.note_refusal(from, step, refusal);
                (false, from.clone())
            }
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
