//! Checks each chain's packs, and every copy of its unsettled flights.

use std::collections::BTreeSet;

use nova_engine::document::{BucketSet, ChainDoc, EpochRecord};
use nova_engine::format::envelope::{self, Kind};
use nova_engine::format::{Label, Run, decode_object};
use nova_engine::ids::{ChainId, Slot, SlotId};
use nova_engine::names;
use nova_model::Result;

use super::{ChainReport, Inspection, MISSING, in_bucket};
use crate::audit::is_dead_slot;
use crate::storage::Bucket;

enum Copies {
    Good(Vec<Run>),
    Damaged,
    None,
}

impl Inspection {
    pub(super) async fn check_chains(&mut self) -> Result<()> {
        for (name, doc) in self.documents::<ChainDoc>(names::CHAINS).await? {
            let Some(id) = names::chain_of(&name) else { continue };
            let dead_pack_bytes = self.check_packs(id, &doc).await?;
            let mut flights = 0;
            for record in &doc.epochs {
                flights += self.check_epoch(id, record).await?;
            }
            self.check_leftovers(id, &doc).await?;
            self.report.chains.push(ChainReport {
                id: id.0,
                class: doc.class,
                epoch: doc.epoch.0,
                packs: doc.layers.iter().map(|layer| layer.packs.len() as u64).sum(),
                holder: doc.holder.map(|holder| holder.address),
                flights,
                dead_pack_bytes,
            });
        }
        Ok(())
    }

    /// Gives the dead bytes in them.
    async fn check_packs(&mut self, chain: ChainId, doc: &ChainDoc) -> Result<u64> {
        let mut dead_bytes = 0;
        for pack in doc.layers.iter().flat_map(|layer| &layer.packs) {
            let name = names::pack(chain, pack.object.build);
            let object =
                self.storage.standard.get(&name, pack.object.size).await?.ok_or(MISSING.to_owned());
            match object.and_then(|o| {
                decode_object(&Label::Pack(chain), &o.bytes).map_err(|e| e.to_string())
            }) {
                Ok((rows, runs)) => {
                    for (row, run) in rows.iter().filter(|row| !row.is_marker()).zip(&runs) {
                        if self.apply_run(&name, chain, run) {
                            dead_bytes += u64::from(row.block.length);
                        }
                    }
                }
                Err(problem) => {
                    self.damage(&name, problem);
                    self.stop_following(chain);
                }
            }
        }
        Ok(dead_bytes)
    }

    /// Gives how many flights it has. Without an end, those are the ones that a seal could adopt.
    async fn check_epoch(&mut self, chain: ChainId, record: &EpochRecord) -> Result<u64> {
        let mut slot = record.first_unsettled;
        while record.end.is_none_or(|end| slot < end) {
            let name = names::slot(SlotId { chain, epoch: record.epoch, slot });
            match self.check_copies(chain, record, slot).await? {
                Copies::Good(runs) => {
                    runs.iter().for_each(|run| _ = self.apply_run(&name, chain, run))
                }
                Copies::Damaged => self.stop_following(chain),
                Copies::None if record.end.is_none() => break,
                Copies::None => {
                    self.damage(&name, MISSING);
                    self.stop_following(chain);
                }
            }
            slot = slot.next();
        }
        Ok(slot.0 - record.first_unsettled.0)
    }

    async fn check_copies(
        &mut self,
        chain: ChainId,
        record: &EpochRecord,
        slot: Slot,
    ) -> Result<Copies> {
        let id = SlotId { chain, epoch: record.epoch, slot };
        let mut places = self.all_buckets();
        places.retain(|(zone, _)| match &record.set {
            BucketSet::Standard => zone.is_empty(),
            BucketSet::Express { buckets, .. } => buckets.contains(zone),
        });
        let mut places: Vec<_> =
            places.into_iter().map(|(zone, bucket)| (zone, bucket, names::slot(id))).collect();
        let repair = record.repair_of(slot).map(|build| names::pack(chain, build));
        places.extend(repair.map(|name| (String::new(), self.storage.standard.clone(), name)));
        let mut copies = Copies::None;
        for (zone, bucket, name) in places {
            let object =
                bucket.get(&name, 0).await?.filter(|object| !envelope::is_poison(&object.bytes));
            match object.map(|object| decode_object(&Label::Flight(id), &object.bytes)) {
                Some(Ok((_, runs))) => copies = Copies::Good(runs),
                Some(Err(error)) => {
                    self.damage(&in_bucket(&zone, &name), error);
                    if let Copies::None = copies {
                        copies = Copies::Damaged;
                    }
                }
                None => {}
            }
        }
        Ok(copies)
    }

    async fn check_barrier(
        &mut self,
        zone: &str,
        bucket: &Bucket,
        name: &str,
        kind: Kind,
    ) -> Result<()> {
        let (object, name) = (bucket.get(name, 0).await?, in_bucket(zone, name));
        let error = object.and_then(|object| envelope::unwrap(kind, &object.bytes).err());
        if let Some(error) =
            error.filter(|_| self.report.damage.iter().all(|known| known.object != name))
        {
            self.damage(&name, error);
        }
        Ok(())
    }

    async fn check_leftovers(&mut self, chain: ChainId, doc: &ChainDoc) -> Result<()> {
        for (zone, bucket) in self.all_buckets() {
            for object in bucket.list_all(&names::slots_of(chain)).await? {
                if is_dead_slot(doc, &object) {
                    self.garbage(in_bucket(&zone, &object.name), object.size);
                } else if envelope::has_size_of_poison(object.size) {
                    self.check_barrier(&zone, &bucket, &object.name, Kind::Poison).await?;
                }
            }
            for object in bucket.list_all(&names::fences_of(chain)).await? {
                self.check_barrier(&zone, &bucket, &object.name, Kind::Fence).await?;
            }
        }
        let linked: BTreeSet<_> = doc.linked().collect();
        for object in self.storage.standard.list_all(&names::packs_of(chain)).await? {
            if names::build_of(&object.name).is_some_and(|build| !linked.contains(&build)) {
                self.garbage(object.name, object.size);
            }
        }
        Ok(())
    }
}
