//! Reads a committed flight from whichever of its copies is good.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use nova_engine::document::BucketSet;
use nova_engine::format::{Label, Row, Run, decode_object, envelope};
use nova_engine::ids::{BuildId, SlotId};
use nova_engine::marks::Mark;
use nova_engine::names;

use crate::ports::{Object, StoreError};
use crate::storage::{Miss, Storage};

/// How long a read of a flight waits for one zone before it also asks the next.
const ZONE_WAIT: Duration = Duration::from_millis(30);
/// How long it waits for the last zones, once the others show that the flight has been deleted.
const LAST_ZONES_WAIT: Duration = Duration::from_secs(1);
/// Longer than any read takes to give up.
const ALL_ANSWERS_WAIT: Duration = Duration::from_secs(3600);

/// Where the copies of a committed flight are.
#[derive(Clone)]
pub struct Copies {
    pub id: SlotId,
    pub set: Arc<BucketSet>,
    pub repair: Option<BuildId>,
}

impl Copies {
    pub fn repair_name(&self) -> Option<String> {
        self.repair.map(|build| names::pack(self.id.chain, build))
    }

    /// The first good copy: the repair, then the star's own zone, then the rest of the set.
    pub async fn fetch(&self, storage: &Storage, size: u64) -> Result<(Vec<Row>, Vec<Run>), Miss> {
        let slot = names::slot(self.id);
        let repair = self.repair_name().map(|name| (storage.standard.clone(), name));
        let buckets = storage.buckets_nearest_first(&self.set)?.into_iter();
        let mut untried = repair.into_iter().chain(buckets.map(|bucket| (bucket, slot.clone())));
        let (mut running, mut search) = (FuturesUnordered::new(), Search::new(self, &slot));
        loop {
            let next = untried
                .next()
                .map(|(bucket, name)| async move { (bucket.get(&name, size).await, name) });
            // Waiting out a zone that is down would hold up every other read, and hide a takeover.
            let is_deleted = next.is_none() && search.shows_deletion();
            let wait = match next {
                Some(_) => ZONE_WAIT,
                None if is_deleted => LAST_ZONES_WAIT,
                None => ALL_ANSWERS_WAIT,
            };
            running.extend(next);
            match storage.standard.timer().within(wait, running.next()).await.flatten() {
                Some((answer, name)) => {
                    if let Some(flight) = search.handle_answer(storage, &name, answer) {
                        return Ok(flight);
                    }
                }
                None if is_deleted && (search.failure.is_some() || !running.is_empty()) => {
                    Mark::FlightGoneZoneDown.hit();
                    return Err(Miss::gone(&slot));
                }
                None if running.is_empty() => return Err(search.into_miss()),
                None => {}
            }
        }
    }
}

/// What the answers so far say of a flight for which no good copy has come yet.
struct Search<'a> {
    copies: &'a Copies,
    slot: &'a str,
    empty_slots: usize,
    may_have_repair: bool,
    failure: Option<StoreError>,
    damage: Option<Miss>,
}

impl<'a> Search<'a> {
    fn new(copies: &'a Copies, slot: &'a str) -> Self {
        let may_have_repair = copies.repair.is_some();
        Self { copies, slot, empty_slots: 0, may_have_repair, failure: None, damage: None }
    }

    /// Gives the flight, if the answer is a good copy.
    fn handle_answer(
        &mut self,
        storage: &Storage,
        name: &str,
        answer: Result<Option<Object>, StoreError>,
    ) -> Option<(Vec<Row>, Vec<Run>)> {
        match answer {
            Err(error) => self.failure = Some(error),
            Ok(None) if name == self.slot => self.empty_slots += 1,
            Ok(None) => self.may_have_repair = false,
            // Poison below an epoch's end means "try another copy" (rule 10).
            Ok(Some(copy)) if envelope::is_poison(&copy.bytes) => Mark::CopyWasPoison.hit(),
            Ok(Some(copy)) => match decode_object(&Label::Flight(self.copies.id), &copy.bytes) {
                Ok(flight) => return Some(flight),
                Err(error) => {
                    Mark::CopyWasDamaged.hit();
                    // The good copies may be absent only because the flight was just settled.
                    self.damage = Some(Miss::Stale(storage.standard.damaged(name, &error)));
                }
            },
        }
        None
    }

    /// Whether so many copies are absent that the rest cannot be a quorum.
    fn shows_deletion(&self) -> bool {
        !self.may_have_repair && self.empty_slots >= self.copies.set.quorum().blocking()
    }

    /// A bucket that failed may have a good copy, so its error comes first.
    fn into_miss(self) -> Miss {
        self.failure.map(Miss::from).or(self.damage).unwrap_or_else(|| Miss::gone(self.slot))
    }
}
