//! Linearizability (G1), through porcupine-rs. Each stream name and each bucket is searched apart.
//!
//! Open operations make a search explode, so there are none. An unclear append that the ledger
//! placed is an ordinary one. Any other unclear change is a step at the moment of its call, which
//! widens what the [`State`] may be from then on, until an answer narrows it again.

mod registers;
mod state;
mod steps;
mod stream;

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
    steps::split(events, ledgers, assumptions).iter().try_for_each(search)
}

fn search<'a>(part: &'a Part<'a>) -> Verdict {
    let frontier = Mutex::new(Frontier::default());
    let operations: Vec<_> = (part.steps.iter())
        .map(|step| Operation::<Nova> {
            client_id: None,
            call_time: step.called.order,
            return_time: step.returned.order,
            op: Move { step, part, frontier: &frontier },
            metadata: None,
        })
        .collect();
    let time_max = part.assumptions.search_time_max;
    let (check, detail) = match porcupine_rs::check_operations_timeout(&operations, time_max) {
        CheckResult::Ok => return Ok(()),
        CheckResult::Unknown => ("search-time", format!("no verdict within {time_max:?}")),
        CheckResult::Illegal => ("linearizability", frontier.lock().explain(part)),
    };
    Err(Violation { check, detail: format!("{}: {detail}", part.title) })
}

/// The furthest that the search got, and the steps that could not follow there.
#[derive(Debug, Default)]
struct Frontier {
    position: Position,
    refused: Vec<(usize, Refusal)>,
}

impl Frontier {
    fn explain(&mut self, part: &Part) -> String {
        self.refused.sort_by_key(|(index, _)| part.steps[*index].returned);
        let mut text = format!("no order fits beyond {} steps", self.position.depth);
        for (index, refusal) in self.refused.iter().take(4) {
            text += &format!("\n  {refusal}: {}", part.steps[*index].operation);
        }
        text + &format!("\n  in {:?}", self.position.state)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Position {
    depth: usize,
    state: Arc<State>,
}

#[derive(Clone, Debug)]
struct Move<'a> {
    step: &'a Step<'a>,
    part: &'a Part<'a>,
    frontier: &'a Mutex<Frontier>,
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

    fn step(from: &Position, Move { step, part, frontier }: &Move<'a>) -> (bool, Position) {
        let refusal = match from.state.after(step, part) {
            Ok(state) => return (true, Position { depth: from.depth + 1, state: Arc::new(state) }),
            Err(refusal) => refusal,
        };
        let mut frontier = frontier.lock();
        if from.depth > frontier.position.depth {
            *frontier = Frontier { position: from.clone(), refused: Vec::new() };
        }
        if *from == frontier.position {
            frontier.refused.push((step.index, refusal));
        }
        (false, from.clone())
    }
}
