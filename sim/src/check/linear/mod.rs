//! Linearizability (G1), through porcupine-rs. Each stream name and each bucket is searched apart.
//!
//! Open operations make a search explode, so there are none. An unclear append that the ledger
//! placed is an ordinary one. Any other unclear change is a step at the moment of its call, which
//! widens what the state may be from then on, until an answer narrows it again.

mod frontier;
mod porcupine;
mod position;
mod registers;
mod retry;
mod scene;
mod split;
mod state;
mod steps;
mod stream;

use self::position::Pruning;
use self::retry::Preference;
use self::steps::Part;
use super::ledger::Ledgers;
use super::{Assumptions, Verdict};
use crate::history::Events;
use crate::require;

/// A first search may try this many steps for each one of the history, and this many more.
const TRIES_PER_STEP: u64 = 100;
const TRIES_MIN: u64 = 20_000;

/// Why a step cannot come next.
type Refusal = &'static str;

fn need(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    condition.then_some(()).ok_or(refusal)
}

pub fn check(events: &Events, ledgers: &Ledgers, assumptions: &Assumptions) -> Verdict {
    split::split(events, ledgers, assumptions).iter().try_for_each(check_part)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    /// An order that fits.
    Found,
    /// No order fits, of those that the pruning left.
    Exhausted,
    /// The budget ran out.
    Spent,
}

/// Any order that any search finds has been checked step by step, so one is proof enough. Budgets
/// count steps and not time, so a history always gets the same verdict.
fn check_part<'a>(part: &'a Part<'a>) -> Verdict {
    let budget_max = part.assumptions.search_steps_max;
    let mut budget = (TRIES_MIN + TRIES_PER_STEP * part.steps.len() as u64).min(budget_max);
    let (mut outcome, furthest) = porcupine::search(part, budget);
    while outcome == Outcome::Spent {
        let shuffled = (0..3).map(|round| Preference::Shuffled(budget + round));
        outcome = ([Preference::Returned, Preference::Called].into_iter().chain(shuffled))
            .map(|preference| retry::search(part, Pruning::Eager, preference, budget))
            .find(|outcome| *outcome != Outcome::Spent)
            .unwrap_or(Outcome::Spent);
        if outcome == Outcome::Spent {
            let title = &part.title;
            require!(budget < budget_max, SearchTime, "{title}: no verdict within {budget} steps");
            budget = (budget * 4).min(budget_max);
        }
    }
    // A mistake in the pruning must not be taken for one of nova's.
    let less_pruned = [
        (Pruning::Plain, Preference::Returned),
        (Pruning::Plain, Preference::Called),
        (Pruning::Off, Preference::Returned),
    ];
    let finds =
        |(pruning, preference)| retry::search(part, pruning, preference, budget) == Outcome::Found;
    match outcome == Outcome::Found || less_pruned.into_iter().any(finds) {
        true => Ok(()),
        false => Err(furthest.explain(part)),
    }
}
