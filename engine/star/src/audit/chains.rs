//! Deletes a chain's settled slots, and packs that were never linked or have been dropped.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use nova_engine::document::ChainDoc;
use nova_engine::format::envelope;
use nova_engine::marks::Mark;
use nova_engine::names;
use nova_engine::planted::Bug;
use nova_model::Result;

use crate::chain::Chain;
use crate::ports::Listed;
use crate::storage::Bucket;
use crate::stream::PATIENCE;
use crate::task::detached;

pub async fn sweep(chain: &Arc<Chain>) -> Result<()> {
    let Some(set) = chain.env.bucket_set(chain.class) else { return Ok(()) };
    let buckets = chain.env.storage.buckets(&set)?;
    // A zone that is down is swept when it is back.
    let slots = join_all(
        buckets.iter().map(|bucket| chain.env.timer.within(PATIENCE, sweep_slots(chain, bucket))),
    );
    futures::join!(slots, sweep_packs(chain)).1
}

/// Whether a listed slot is garbage, by a document that was read after the listing. Poison stays:
/// at an epoch's end it stops a writer that wakes a day later (rule 10).
pub fn is_dead_slot(doc: &ChainDoc, object: &Listed) -> bool {
    (!envelope::has_size_of_poison(object.size) || Bug::AuditDeletesPoison.is_planted())
        && names::slot_of(&object.name).is_some_and(|(epoch, slot)| doc.has_no_use_for(epoch, slot))
}

async fn read_document(chain: &Chain) -> Result<Option<ChainDoc>> {
    Ok(chain.env.storage.standard.read(&names::chain(chain.id)).await?.body)
}

async fn sweep_slots(chain: &Chain, bucket: &Bucket) -> Result<()> {
    let mut listed = bucket.list_all(&names::slots_of(chain.id)).await?;
    let Some(doc) = read_document(chain).await? else { return Ok(()) };
    listed.retain(|object| is_dead_slot(&doc, object));
    Mark::AuditDeletedSlots.hit_if(!listed.is_empty());
    Ok(bucket.delete(&listed.into_iter().map(|object| object.name).collect::<Vec<_>>()).await?)
}

async fn sweep_packs(chain: &Arc<Chain>) -> Result<()> {
    let standard = &chain.env.storage.standard;
    let listed = standard.list_all(&names::packs_of(chain.id)).await?;
    let mut builds: BTreeSet<_> =
        listed.iter().filter_map(|object| names::build_of(&object.name)).collect();
    for may_raise in [true, false] {
        let Some(doc) = read_document(chain).await? else { return Ok(()) };
        builds = &builds - &doc.linked().collect();
        let floor = if Bug::PacksIgnoreFloor.is_planted() { u64::MAX } else { doc.floor };
        let dead = builds.extract_if(.., |build| build.generation < floor);
        let dead: Vec<_> = dead.map(|build| names::pack(chain.id, build)).collect();
        Mark::AuditDeletedPacks.hit_if(!dead.is_empty());
        standard.delete(&dead).await?;
        let Some(oldest) = builds.first().filter(|_| may_raise) else { break };
        let (chain, generation) = (chain.clone(), oldest.generation);
        // Detached, because a write of the chain's document must not be abandoned halfway.
        detached(async move { chain.raise_floor_above(generation).await }).await?;
    }
    Ok(())
}
