//! Turns a history into the steps of each stream name and each bucket.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use nova_model::{
    BucketConfig, BucketName, ErrorKind, FencingToken, List, Listing, StreamConfig, StreamId,
    StreamName,
};

use super::registers::{self, Field, Setting};
use super::steps::{Action, Change, Part, Step};
use crate::check::ledger::{Ledgers, Stored};
use crate::check::{Assumptions, stamps};
use crate::history::{Answer, Events, Operation, Request, Subject};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Name {
    Bucket(BucketName),
    Stream(StreamName),
}

struct Splitter<'a> {
    events: &'a Events,
    parts: BTreeMap<Name, Part<'a>>,
    stored: HashMap<usize, (StreamId, &'a Stored<'a>)>,
    /// Sessions that have a duplicate among their steps. Any more would commute with it, which
    /// doubles the search for each, and the ledger has checked their ranges and tails.
    resending: HashSet<usize>,
    /// Names that have had an append or a session.
    appended_to: HashSet<Name>,
}

pub fn split<'a>(
    events: &'a Events,
    ledgers: &'a Ledgers<'a>,
    assumptions: &'a Assumptions,
) -> Vec<Part<'a>> {
    let mut parts = BTreeMap::new();
    for name in events.operations.iter().flat_map(names_in) {
        parts.entry(name).or_insert_with_key(|name| {
            let (title, defaults) = match name {
                Name::Bucket(name) => {
                    (format!("bucket {name}"), registers::of_bucket(&BucketConfig::default()))
                }
                Name::Stream(name) => (name.to_string(), stream_defaults(events, &name.bucket)),
            };
            let (steps, by_call, last_need, unseen) = Default::default();
            Part { title, steps, by_call, last_need, defaults, unseen, ledgers, assumptions }
        });
    }
    let stored = (ledgers.iter())
        .flat_map(|(id, ledger)| ledger.batches.values().map(|it| (it.operation.index, (*id, it))))
        .collect();
    let (resending, appended_to) = Default::default();
    let mut splitter = Splitter { events, parts, stored, resending, appended_to };
    for op in &events.operations {
        match &op.subject {
            Subject::Fleet => splitter.add_list(op, None),
            Subject::Bucket(bucket) => splitter.add_bucket_verb(op, bucket),
            Subject::Stream(stream) => splitter.add_stream_verb(op, &stream.name),
        }
    }
    splitter.add_feed_ends();
    for Part { steps, by_call, last_need, .. } in splitter.parts.values_mut() {
        by_call.extend(0..steps.len());
        by_call.sort_by_key(|index| steps[*index].called);
        let places = by_call.iter().enumerate();
        last_need.extend(places.filter_map(|(place, step)| Some((steps[*step].needs()?, place))));
    }
    splitter.parts.into_values().collect()
}

/// Listed names count too, so that one which nobody created is found out.
fn names_in(op: &Operation) -> Vec<Name> {
    let listed = match op.answer() {
        Some(Answer::Names(listing)) => &listing.names[..],
        _ => &[],
    };
    match &op.subject {
        Subject::Fleet => listed.iter().flat_map(|name| name.parse()).map(Name::Bucket).collect(),
        Subject::Bucket(bucket) => {
            let streams = listed.iter().flat_map(|key| StreamName::new(bucket.as_str(), key));
            streams.map(Name::Stream).chain([Name::Bucket(bucket.clone())]).collect()
        }
        Subject::Stream(stream) => {
            vec![Name::Stream(stream.name.clone()), Name::Bucket(stream.name.bucket.clone())]
        }
    }
}

/// Every default that the bucket may ever have had.
fn stream_defaults(events: &Events, bucket: &BucketName) -> Vec<Setting> {
    let mut defaults = vec![registers::of_token(&FencingToken::default())];
    for op in &events.operations {
        match (&op.subject, &op.request) {
            (Subject::Bucket(name), _) if name != bucket => {}
            (_, Request::CreateBucket(patch)) => {
                defaults.extend(registers::of_config(
                    &patch.defaults.applied_to(&StreamConfig::default()),
                ));
                defaults.extend(registers::of_bucket_patch(patch));
            }
            (_, Request::UpdateBucket(patch)) => defaults.extend(registers::of_bucket_patch(patch)),
            _ => {}
        }
    }
    defaults
}

impl<'a> Splitter<'a> {
    fn add(&mut self, name: &Name, op: &'a Operation, action: Action<'a>) -> &mut Step<'a> {
        let returned = match (&action, &op.returned) {
            (Action::Unclear(_), _) | (_, None) => op.called,
            (_, Some((returned, _))) => *returned,
        };
        let id = match (name, &action, op.answer()) {
            (Name::Bucket(_), ..) | (_, Action::Unclear(Change::CreateOnAppend), _) => None,
            (.., Some(Answer::Stream(info))) => Some(info.stream_id),
            (.., Some(Answer::Ack(ack))) => Some(ack.stream_id),
            (.., Some(Answer::Page(page))) => Some(page.stream_id),
            (.., Some(Answer::Tail(tail))) => Some(tail.stream_id),
            (.., Some(Answer::Plan(plan))) => Some(plan.stream_id),
            _ => op.stream().and_then(|stream| stream.id),
        };
        let steps = &mut self.part(name).steps;
        let index = steps.len();
        steps.push_mut(Step { index, operation: op, called: op.called, returned, id, action })
    }

    fn part(&mut self, name: &Name) -> &mut Part<'a> {
        self.parts.get_mut(name).expect("every name in the history has a part")
    }

    fn streams_in(&self, bucket: &BucketName) -> Vec<Name> {
        let inside = |name: &&Name| matches!(name, Name::Stream(name) if name.bucket == *bucket);
        self.parts.keys().filter(inside).cloned().collect()
    }

    fn add_bucket_verb(&mut self, op: &'a Operation, bucket: &BucketName) {
        use Request::{CreateBucket, DeleteBucket, UpdateBucket};
        let (named, got) = (registers::of_bucket_patch, registers::of_bucket);
        let action = match (&op.request, op.answer()) {
            (CreateBucket(patch), _) if op.is_unclear() => {
                Action::Unclear(Change::Create(named(patch)))
            }
            (UpdateBucket(patch), _) if op.is_unclear() => {
                Action::Unclear(Change::Configure(named(patch)))
            }
            (DeleteBucket { .. }, _) if op.is_unclear() => Action::Unclear(Change::Delete),
            (CreateBucket(patch), Some(Answer::Bucket(info))) => {
                Action::Create { named: named(patch), got: got(&info.config) }
            }
            (UpdateBucket(patch), Some(Answer::Bucket(info))) => {
                Action::Configure { named: named(patch), got: got(&info.config) }
            }
            (_, Some(Answer::Bucket(info))) => {
                Action::Configure { named: Vec::new(), got: got(&info.config) }
            }
            (_, Some(Answer::Done)) => Action::Delete,
            (_, Some(Answer::Names(_))) => Action::Present,
            _ => match op.error() {
                Some(ErrorKind::NotFound) => Action::Absent,
                Some(ErrorKind::AlreadyExists) => Action::Present,
                Some(ErrorKind::Invalid) if matches!(op.request, DeleteBucket { .. }) => {
                    Action::Present
                }
                _ => return,
            },
        };
        let for_streams = match (&op.request, &action) {
            (DeleteBucket { force: true }, Action::Delete) => Some(Action::Sweep),
            (DeleteBucket { force: true }, Action::Unclear(_)) => Some(action.clone()),
            (DeleteBucket { force: false }, Action::Delete) => Some(Action::Absent),
            _ => None,
        };
        if let Some(action) = for_streams {
            for name in self.streams_in(bucket) {
                self.add(&name, op, action.clone());
            }
        }
        self.add(&Name::Bucket(bucket.clone()), op, action);
        self.add_list(op, Some(bucket));
    }

    /// A list says of each name in its range whether it existed, at some moment of the call.
    fn add_list(&mut self, op: &'a Operation, bucket: Option<&BucketName>) {
        let (Request::List(list), Some(Answer::Names(listing))) = (&op.request, op.answer()) else {
            return;
        };
        let names: Vec<_> = self.parts.keys().cloned().collect();
        for name in names {
            let text = match &name {
                Name::Bucket(name) if bucket.is_none() => name.as_str(),
                Name::Stream(name) if bucket == Some(&name.bucket) => name.key.as_str(),
                _ => continue,
            };
            if let Some(action) = listed(text, list, listing) {
                self.add(&name, op, action);
            }
        }
    }

    fn add_stream_verb(&mut self, op: &'a Operation, stream: &StreamName) {
        let (name, bucket) = (Name::Stream(stream.clone()), Name::Bucket(stream.bucket.clone()));
        if matches!(op.request, Request::Append(_) | Request::Session) {
            self.allow_create_on_append(op, &name);
        }
        if let Some(&(id, stored)) = self.stored.get(&op.index) {
            let Part { ledgers, assumptions, .. } = *self.part(&name);
            let clock_error_ms = assumptions.clock_error.as_millis() as u64;
            let timestamping = stamps::fitting(&ledgers[&id], stored, clock_error_ms);
            let step = self.add(&name, op, Action::Append { stored, timestamping });
            (step.id, step.returned) = (Some(id), stored.committed_by);
        } else if op.is_unclear() {
            self.add_unclear(op, &name);
        } else if let Request::CreateStream(patch) = &op.request {
            let action = match (op.answer(), op.error()) {
                (Some(Answer::Stream(info)), _) => Action::Create {
                    named: registers::of_patch(patch),
                    got: registers::of_config(&info.config),
                },
                (_, Some(ErrorKind::AlreadyExists)) => Action::Present,
                (_, Some(ErrorKind::NotFound)) => {
                    self.add(&bucket, op, Action::Absent);
                    return;
                }
                _ => return,
            };
            self.add(&name, op, action);
            self.add(&bucket, op, Action::Present);
        } else {
            self.add_answered(op, &name);
        }
    }

    fn allow_create_on_append(&mut self, op: &'a Operation, name: &Name) {
        if self.appended_to.insert(name.clone())
            && self.part(name).defaults.contains(&(Field::CreateOnAppend, 1))
        {
            self.add(name, op, Action::Unclear(Change::CreateOnAppend));
        }
    }

    fn add_unclear(&mut self, op: &'a Operation, name: &Name) {
        let change = match &op.request {
            Request::CreateStream(patch) => Change::Create(registers::of_patch(patch)),
            Request::UpdateStream(patch) => Change::Configure(registers::of_patch(patch)),
            Request::DeleteStream => Change::Delete,
            Request::Trim(_) | Request::Fence(_) => Change::TrimOrFence,
            Request::Append(batch) => {
                self.part(name).unseen.push((op.called, batch.count()));
                if batch.effects.is_empty() {
                    return;
                }
                Change::TrimOrFence
            }
            _ => return,
        };
        self.add(name, op, Action::Unclear(change));
    }

    fn add_answered(&mut self, op: &'a Operation, name: &Name) {
        let session = op.batch().and_then(|batch| batch.session);
        let action = match (&op.request, op.answer()) {
            (_, Some(Answer::Skipped)) => return,
            (_, Some(Answer::Failed(error))) if error.kind.is_transient() => return,
            // A token is judged before the stream is looked at.
            _ if matches!(op.error(), Some(ErrorKind::Unauthenticated | ErrorKind::Forbidden)) => {
                return;
            }
            (_, Some(Answer::Failed(error))) if error.kind == ErrorKind::NotFound => Action::Absent,
            // A fleet without Express refuses the class whatever the stream's state.
            (Request::UpdateStream(_), _) if op.error() == Some(ErrorKind::Invalid) => return,
            (_, Some(Answer::Ack(_))) if session.is_some_and(|it| !self.resending.insert(it)) => {
                return;
            }
            (request, Some(Answer::Stream(info))) => Action::Configure {
                named: match request {
                    Request::UpdateStream(patch) => registers::of_patch(patch),
                    _ => Vec::new(),
                },
                got: registers::of_config(&info.config),
            },
            (_, Some(Answer::Done)) => Action::Delete,
            _ => Action::Serve,
        };
        // A session is bound to the stream that it found, which may have gone before this batch.
        let opened = session.filter(|_| matches!(action, Action::Absent));
        let called = opened.map_or(op.called, |session| self.events.operations[session].called);
        self.add(name, op, action).called = called;
    }

    fn add_feed_ends(&mut self) {
        for feed in &self.events.feeds {
            let op = &self.events.operations[feed.operation];
            let (Some((ended, Err(error))), Some(stream)) = (&feed.ended, op.stream()) else {
                continue;
            };
            let action = match error.kind {
                ErrorKind::NotFound => Action::Absent,
                ErrorKind::Trimmed { trim_point } => Action::Overtaken { trim_point },
                _ => continue,
            };
            self.add(&Name::Stream(stream.name.clone()), op, action).returned = *ended;
        }
    }
}

fn listed<'a>(name: &str, list: &List, listing: &Listing<String>) -> Option<Action<'a>> {
    let reached =
        !listing.has_more || listing.names.last().is_some_and(|last| name <= last.as_str());
    let in_range = name.starts_with(&list.prefix) && name > list.after.as_str() && reached;
    let present = listing.names.binary_search_by(|listed| listed.as_str().cmp(name)).is_ok();
    in_range.then_some(if present { Action::Present } else { Action::Absent })
}
