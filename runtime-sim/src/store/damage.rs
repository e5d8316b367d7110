//! Harm to what is already stored.

use bytes::Bytes;
use nova_engine::format::envelope::has_size_of_poison;
use nova_star::ports::Object;
use tracing::debug;

use super::{BucketId, Loss, SimStore, State};
use crate::Dice;

/// An object as it was before [`SimStore::rot`].
pub struct Backup {
    name: String,
    object: Object,
}

fn flip_a_bit(dice: &Dice, bytes: &Bytes) -> Bytes {
    let mut bytes = bytes.to_vec();
    let place = dice.within(0..bytes.len());
    bytes[place] ^= 1 << dice.within(0..8);
    bytes.into()
}

fn spoil(dice: &Dice, bytes: &Bytes) -> Bytes {
    if dice.chance(0.5) {
        flip_a_bit(dice, bytes)
    } else {
        bytes.slice(..dice.within(0..bytes.len()))
    }
}

impl SimStore {
    /// Destroys all that a zone holds. From now on its requests fail.
    pub fn lose_zone(&self, zone: usize, loss: Loss) {
        let state = &mut *self.state.lock();
        state.bucket(BucketId::Zone(zone)).objects.clear();
        state.lost = Some((BucketId::Zone(zone), loss));
    }

    /// Someone makes an empty bucket under the lost one's name.
    pub fn replace_lost_zone(&self) {
        self.state.lock().lost = None;
    }

    pub fn has_lost_a_zone(&self) -> bool {
        self.state.lock().lost.is_some()
    }

    /// Flips a bit in, or cuts short, one zone's copy of a flight that another zone has whole.
    pub fn damage_a_copy(&self, zone: usize) {
        let state = &mut *self.state.lock();
        let State { buckets, damaged, .. } = &*state;
        let copies = |name: &String, object: &Object| {
            let copies = buckets.values().filter_map(|(bucket, _)| bucket.objects.get(name));
            copies.filter(|copy| copy.bytes == object.bytes).count()
        };
        let flights: Vec<_> = (buckets[&BucketId::Zone(zone)].0.under("slots/"))
            .filter(|(_, object)| !has_size_of_poison(object.bytes.len() as u64))
            .filter(|(name, object)| copies(name, object) > 1 && !damaged.contains(name))
            .map(|(name, _)| name)
            .collect();
        if flights.is_empty() {
            return;
        }
        let name = self.dice.pick(&flights).clone();
        let object = state.bucket(BucketId::Zone(zone)).objects.get_mut(&name);
        let object = object.expect("it was just listed");
        object.bytes = spoil(&self.dice, &object.bytes);
        debug!(target: "fault", "damaged zone-{zone} {name}");
        state.damaged.push(name);
    }

    /// The names that [`SimStore::damage_a_copy`] chose.
    pub fn damaged(&self) -> Vec<String> {
        self.state.lock().damaged.clone()
    }

    /// Damages the only copy of some of the objects under a prefix of the standard bucket.
    pub fn rot(&self, prefix: &str) -> Vec<Backup> {
        let state = &mut *self.state.lock();
        let chosen = state.buckets[&BucketId::Standard].0.under(prefix);
        let backups: Vec<_> = chosen
            .filter(|(name, _)| !state.rotten.contains(*name) && self.dice.chance(0.5))
            .map(|(name, object)| Backup { name: name.clone(), object: object.clone() })
            .collect();
        for Backup { name, object } in &backups {
            // A listing takes a short document for a tombstone, and only a read could know better.
            let harm = if name.ends_with(".d") { flip_a_bit } else { spoil };
            let rotten = Object { bytes: harm(&self.dice, &object.bytes), ..object.clone() };
            debug!(target: "fault", "damaged standard {name}");
            state.bucket(BucketId::Standard).objects.insert(name.clone(), rotten);
            state.rotten.insert(name.clone());
        }
        backups
    }

    /// Puts back those that have not been replaced or deleted since.
    pub fn restore(&self, backups: Vec<Backup>) {
        let state = &mut *self.state.lock();
        for Backup { name, object } in backups {
            state.rotten.remove(&name);
            let stored = state.bucket(BucketId::Standard).objects.get_mut(&name);
            if let Some(stored) = stored.filter(|stored| stored.version == object.version) {
                *stored = object;
            }
        }
    }
}
