//! Finds a stream's holder, and loads the stream if that is this star (rule 12).

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use nova_engine::document::{BucketDoc, Deleting, StreamDoc};
use nova_engine::ids::Home;
use nova_engine::marks::Mark;
use nova_engine::names;
use nova_engine::planted::Bug;
use nova_engine::position::Target;
use nova_engine::read_check::Ticket;
use nova_engine::stream::{Command, StreamState};
use nova_engine::time::retry_delay;
use nova_model::{Error, Result, StreamName, StreamRef};

use super::LoadedStream;
use super::table::{Known, TableEntry};
use crate::Core;
use crate::catalog::no_bucket;
use crate::chain::{Backlog, Part};
use crate::fault::{Attempt, Fault};
use crate::fleet::Route;
use crate::peer::Peer;
use crate::read::history;
use crate::storage::{Miss, Misses};
use crate::task::detached;

/// How long a request looks for a holder that can answer it.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// In a takeover every stream of the chain asks at once. Their reads would only slow the seal down,
/// and have to be made again after it.
const LOAD_WEIGHT_IN_TAKEOVER: usize = 32;
const RETRY_DELAY_MAX: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub enum Place {
    /// With a ticket for evidence, if a load took one on the request's behalf.
    Here(Arc<LoadedStream>, Option<Ticket>),
    There(Arc<Peer>),
}

/// What a request will do, so that a load can overlap its reads with the request's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Write,
    Read(Option<Target>),
    /// The one thing that goes on in a bucket that is being deleted.
    Delete,
}

impl Intent {
    /// A delete by name alone could take a stream that its bucket's delete missed, and that so
    /// never existed.
    pub fn of(stream: &StreamRef, command: &Command) -> Self {
        let is_pinned_delete = matches!(command, Command::Delete) && stream.id.is_some();
        if is_pinned_delete { Self::Delete } else { Self::Write }
    }
}

enum Loaded {
    Known(Known, Option<Ticket>),
    BucketIsBeingDeleted,
}

impl Core {
    /// Runs `attempt` where the stream is, and again if it has moved.
    pub async fn at_holder<T, F: Future<Output = Attempt<T>>>(
        self: &Arc<Self>,
        name: &StreamName,
        intent: Intent,
        attempt: impl Fn(Place) -> F,
    ) -> Result<T> {
        let (timer, mut moves) = (&self.env.timer, 0);
        let started = timer.now();
        loop {
            self.wait_until_ready().await?;
            let result = match self.locate(name, intent, true).await {
                Ok(place) => attempt(place).await,
                Err(fault) => Err(fault),
            };
            match result {
                Err(Fault::Moved) if moves == 0 || timer.now() - started < PATIENCE => moves += 1,
                result => return result.map_err(Fault::into_error),
            }
            self.streams.forget_route(name);
            self.catalog.forget(&name.bucket);
            timer.sleep(retry_delay(moves).min(RETRY_DELAY_MAX)).await;
        }
    }

    /// For a peer's request, which is never forwarded again.
    pub async fn locate_here(
        self: &Arc<Self>,
        name: &StreamName,
        intent: Intent,
    ) -> Attempt<(Arc<LoadedStream>, Option<Ticket>)> {
        match self.locate(name, intent, false).await {
            Ok(Place::Here(stream, ticket)) => Ok((stream, ticket)),
            Ok(Place::There(_)) | Err(Fault::Moved) => {
                // The peer may know better: the document that was read may be in a bucket that is gone.
                self.catalog.forget(&name.bucket);
                Err(Fault::Moved)
            }
            Err(fault) => Err(fault),
        }
    }

    async fn locate(
        self: &Arc<Self>,
        name: &StreamName,
        intent: Intent,
        forward: bool,
    ) -> Attempt<Place> {
        let entry = self.streams.entry(name, &self.env)?;
        let known = entry.known.lock().clone();
        match known {
            Known::Loaded(stream) if !stream.is_doomed && stream.is_open_to(intent) => {
                return Ok(Place::Here(stream, None));
            }
            Known::On(chain) if forward => {
                if let Some(peer) = self.fleet.known_holder(chain) {
                    return Ok(Place::There(peer));
                }
            }
            _ => {}
        }
        let (core, name) = (self.clone(), name.clone());
        // In a task of its own, because a caller that stalls must not keep others from the locks.
        detached(async move {
            let search = core.search(&entry, &name, intent, forward);
            core.env.timer.within(PATIENCE, search).await.unwrap_or_else(|| {
                let message =
                    format!("no star could load {name} within {PATIENCE:?}: is storage up?");
                Err(Error::unavailable(message).into())
            })
        })
        .await
    }

    async fn search(
        self: &Arc<Self>,
        entry: &TableEntry,
        name: &StreamName,
        intent: Intent,
        forward: bool,
    ) -> Attempt<Place> {
        let arrived = self.env.tick();
        let mut has_read = false;
        loop {
            let known = entry.known.lock().clone();
            match &known {
                Known::Loaded(stream) if stream.is_open_to(intent) => {
                    // If the bucket's delete missed it, nothing closes it when the bucket goes.
                    if !stream.is_doomed || self.still_has_bucket(stream).await? {
                        return Ok(Place::Here(stream.clone(), None));
                    }
                }
                Known::Loaded(stream) if stream.is_doomed && intent != Intent::Delete => {
                    self.settled_bucket(&name.bucket).await?;
                }
                Known::Loaded(stream) => {
                    let closing = stream.sequencer.lock().closing_revision();
                    if let Some(revision) = closing
                        && stream.wait_for_commit(revision).await.is_ok()
                        && !stream.epoch.ended.is_cancelled()
                    {
                        stream.finish_close().await?;
                    }
                }
                Known::Absent(as_of, error)
                    if *as_of > arrived || Bug::NotFoundIsKept.is_planted() =>
                {
                    return Err(error.clone().into());
                }
                Known::On(chain) if forward => match self.find_holder(*chain).await {
                    Ok(Route::There(peer)) => return Ok(Place::There(peer)),
                    Ok(Route::Here) => {}
                    Err(error) if has_read => return Err(error.into()),
                    // The hint may be of an earlier stream, on a chain that nobody serves now.
                    Err(_) => self.catalog.forget(&name.bucket),
                },
                Known::On(chain) => {
                    // "Not mine" needs a document read that began after the request arrived.
                    if !self.fleet.wait_if_held(*chain).await? && has_read {
                        return Err(Fault::Moved);
                    }
                }
                Known::Absent(..) | Known::Nothing => {}
            }
            let loading = entry.loading.lock().await;
            if !entry.known.lock().is_same(&known) {
                continue;
            }
            has_read = true;
            match self.load(name, intent).await? {
                Loaded::Known(known, ticket) => {
                    *entry.known.lock() = known.clone();
                    // The ticket is good for this stream's epoch only.
                    if let Known::Loaded(stream) = known
                        && stream.is_open_to(intent)
                    {
                        return Ok(Place::Here(stream, ticket));
                    }
                }
                Loaded::BucketIsBeingDeleted => {
                    drop(loading);
                    self.settled_bucket(&name.bucket).await?;
                }
            }
        }
    }

    async fn still_has_bucket(&self, stream: &LoadedStream) -> Result<bool> {
        let current = self.fresh_bucket(&stream.name.bucket).await?.body;
        Ok(current.is_some_and(|bucket| bucket.id == stream.home.bucket))
    }

    async fn load(self: &Arc<Self>, name: &StreamName, intent: Intent) -> Result<Loaded> {
        let weight = if self.fleet.is_taking_over() { LOAD_WEIGHT_IN_TAKEOVER } else { 1 };
        let _place = self.streams.loads.take(weight).await;
        let (storage, mut misses) = (&self.env.storage, Misses::default());
        loop {
            let as_of = self.env.tick();
            let absent = |error| Ok(Loaded::Known(Known::Absent(as_of, error), None));
            let Some(bucket) = self.bucket_id(&name.bucket).await? else {
                return absent(no_bucket(&name.bucket));
            };
            // Pinned before the document is read, so that a settle in between loses nothing.
            let mut pins: Vec<_> = self.fleet.open_epochs().map(|e| (e.chain.pin(), e)).collect();
            let document = names::stream(bucket, name.key.as_str());
            let doc = storage.standard.read::<StreamDoc>(&document).await?.body;
            if Bug::LoadPinsLate.is_planted() {
                pins.iter_mut().for_each(|(backlog, epoch)| *backlog = epoch.chain.pin());
            }
            pins.retain(|(backlog, _)| doc.as_ref().is_some_and(|doc| doc.chain == backlog.chain));
            let held = match (doc, pins.pop()) {
                (Some(doc), None) => return Ok(Loaded::Known(Known::On(doc.chain), None)),
                (doc, pin) => doc.zip(pin),
            };
            let replay = async {
                let (doc, (backlog, epoch)) = held?;
                let home = Home { id: doc.id, bucket, key: name.key.clone() };
                let snapshot = history::remember(storage, &doc);
                let mut ticket = None;
                if let Intent::Read(target) = intent {
                    ticket = Some(epoch.take_ticket());
                    target.inspect(|target| snapshot.warm(storage, &home, *target));
                }
                Some((self.replay(&backlog, doc).await, home, epoch, ticket))
            };
            // The bucket is read after the stream, which counts only if it is live (rule 2).
            let (replayed, current) = futures::join!(replay, self.fresh_bucket(&name.bucket));
            let is_doomed = match current?.body {
                _ if Bug::LoadIgnoresBucket.is_planted() => false,
                Some(BucketDoc { id, deleting, .. }) if id == bucket => match deleting {
                    Some(Deleting::WithStreams) if intent == Intent::Delete => true,
                    Some(_) => {
                        Mark::LoadMetBucketDelete.hit();
                        return Ok(Loaded::BucketIsBeingDeleted);
                    }
                    None => false,
                },
                _ => {
                    Mark::LoadMetNewBucket.hit();
                    continue;
                }
            };
            match replayed {
                None => {
                    return absent(Error::not_found(format!(
                        "there is no {name}: create it first"
                    )));
                }
                Some((Err(miss), _, epoch, _)) => {
                    Mark::LoadMetMiss.hit();
                    match epoch.chain.after_miss(&mut misses, miss).await {
                        Err(error) if !epoch.chain.is_gone() => return Err(error),
                        _ => {}
                    }
                }
                Some((Ok(state), home, epoch, ticket)) => {
                    let stream = LoadedStream::new(name.clone(), home, epoch, state, is_doomed);
                    return Ok(Loaded::Known(Known::Loaded(Arc::new(stream)), ticket));
                }
            }
        }
    }

    /// A stream's state is its snapshot and its own entries of higher revision (rule 3).
    async fn replay(&self, backlog: &Backlog, doc: StreamDoc) -> Result<StreamState, Miss> {
        let (storage, mut state) = (&self.env.storage, doc.state);
        let mut parts = backlog.parts_of(storage, doc.id).await?;
        parts.retain(|part| part.last_revision > state.revision);
        if Bug::LoadSkipsPacks.is_planted() {
            parts.retain(|part| part.pack_bytes() == 0);
        }
        let mut parts = Part::read_all(parts, storage);
        while let Some(entries) = parts.try_next().await? {
            state.catch_up(&entries).map_err(|gap| Miss::Stale(gap.in_stream(doc.id)))?;
        }
        state.closed.take_if(|_| Bug::LoadForgetsClose.is_planted());
        Mark::LoadFoundClose.hit_if(state.closed.is_some());
        Ok(state)
    }
}

impl LoadedStream {
    fn is_open_to(&self, intent: Intent) -> bool {
        (!self.is_doomed || intent == Intent::Delete)
            && !self.epoch.ended.is_cancelled()
            && self.sequencer.lock().closing_revision().is_none()
    }
}

impl Known {
    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Nothing, Self::Nothing) => true,
            (Self::Absent(a, _), Self::Absent(b, _)) => a == b,
            (Self::On(a), Self::On(b)) => a == b,
            (Self::Loaded(a), Self::Loaded(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}
