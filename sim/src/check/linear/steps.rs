//! What a search puts in order: the steps of one stream name or one bucket.

use foldhash::HashMap;
use nova_model::{StreamId, Timestamping};

use super::registers::Setting;
use crate::check::Assumptions;
use crate::check::ledger::{Ledgers, Stored};
use crate::history::{Answer, Moment, Operation, Request};

/// One search: all that happened under one name.
#[derive(Debug)]
pub struct Part<'a> {
    pub title: String,
    pub steps: Vec<Step<'a>>,
    /// The index of each step, in the order of their calls.
    pub by_call: Vec<usize>,
    /// The place in `by_call` of the last step that needs each identity.
    pub last_need: HashMap<StreamId, usize>,
    /// What a create may give the fields that it does not name.
    pub defaults: Vec<Setting>,
    /// The call and the size of each unclear append that nobody saw. Only these can fill a gap.
    pub unseen: Vec<(Moment, u64)>,
    pub ledgers: &'a Ledgers<'a>,
    pub assumptions: &'a Assumptions,
}

#[derive(Debug)]
pub struct Step<'a> {
    /// Its place in [`Part::steps`].
    pub index: usize,
    pub operation: &'a Operation,
    pub called: Moment,
    pub returned: Moment,
    /// The identity that the answer gives, or else the one that the request names.
    pub id: Option<StreamId>,
    pub action: Action<'a>,
}

impl Step<'_> {
    /// The stream that must be there for this step.
    pub fn needs(&self) -> Option<StreamId> {
        self.id
            .filter(|_| !matches!(self.action, Action::Absent | Action::Sweep | Action::Unclear(_)))
    }

    /// The stream's tail was no higher than this when the step took effect.
    pub fn tail_shown(&self) -> Option<u64> {
        match (&self.action, self.operation.answer()?) {
            (Action::Serve, Answer::Page(page)) => Some(page.tail),
            (Action::Serve, Answer::Tail(tail)) => Some(tail.tail),
            _ => None,
        }
    }

    pub fn may_only_observe(&self) -> bool {
        // A trim that changes nothing now could change nothing later, but a fence could.
        let changes = matches!(self.operation.request, Request::Fence(_));
        match &self.action {
            Action::Absent | Action::Present | Action::Overtaken { .. } => true,
            Action::Configure { named, .. } => named.is_empty(),
            Action::Serve => !changes || self.operation.error().is_some(),
            _ => false,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Action<'a> {
    Create {
        named: Vec<Setting>,
        got: Vec<Setting>,
    },
    Delete,
    /// Its bucket was deleted, whether or not it existed.
    Sweep,
    Absent,
    Present,
    Configure {
        named: Vec<Setting>,
        got: Vec<Setting>,
    },
    Append {
        stored: &'a Stored<'a>,
        timestamping: Vec<Timestamping>,
    },
    /// The operation's request and answer say it all.
    Serve,
    /// A trim overtook a subscription.
    Overtaken {
        trim_point: u64,
    },
    Unclear(Change),
}

/// A change that may happen at any time from its step on, or never.
#[derive(Clone, Debug)]
pub enum Change {
    Create(Vec<Setting>),
    /// Appends may create the stream, any number of times.
    CreateOnAppend,
    Delete,
    Configure(Vec<Setting>),
    /// As the operation's request says.
    TrimOrFence,
}
