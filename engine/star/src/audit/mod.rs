//! The auditor: frees what nothing needs any more, and rings retention and idle timers (rule 15).
//!
//! Each star audits the chains that it holds. The holder of the first chain also does what belongs
//! to no chain. Two auditors at once, as around a takeover, only repeat each other's work.

mod chains;
mod due;
mod segments;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub use chains::is_dead_slot;
pub use due::remind;
use futures::future::{join, join_all};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use nova_engine::ids::ChainId;
use nova_engine::marks::Mark;
use nova_engine::names;
use nova_model::Result;

use crate::Core;
use crate::stream::PATIENCE;

/// The auditor starts work on at most this many streams a second, at a few requests each.
const STREAMS_PER_SECOND: u32 = 500;
const STREAMS_AT_ONCE: usize = 128;
/// A step that takes longer is left for the next pass, so that it cannot hold up the others.
const STEP_MAX: Duration = Duration::from_secs(120);
const BUCKETS_PER_PASS: usize = 32;

/// What one pass leaves for the next.
#[derive(Default)]
struct Memory {
    segments: segments::Sweep,
    bucket_after: Option<String>,
    probes: BTreeSet<String>,
}

impl Core {
    pub(crate) async fn audit_forever(self: Arc<Self>) {
        let (env, mut memory) = (self.env.clone(), Memory::default());
        let passes = async {
            loop {
                env.timer.sleep(env.settings.audit_interval).await;
                self.audit(&mut memory).await;
            }
        };
        env.closing.run_until_cancelled(passes).await;
    }

    async fn audit(self: &Arc<Self>, memory: &mut Memory) {
        self.streams.evict_idle(self.env.timer.now()).await;
        self.step("joining the fleet", self.join_fleet()).await;
        let is_first = self.fleet.held_chain(ChainId(0)).is_some();
        if is_first {
            self.step("retention", self.ring_due_timers()).await;
            self.step("bucket deletes", self.finish_bucket_deletes(&mut memory.bucket_after)).await;
        }
        let epochs: Vec<_> = self.fleet.open_epochs().collect();
        epochs.iter().for_each(|epoch| epoch.chain.clean_up());
        self.step("suspect segments", self.sweep_suspects()).await;
        if is_first {
            self.step("segments", self.sweep_segments(&mut memory.segments)).await;
        }
        // Together, because each waits for any zone that hangs.
        let chains =
            epochs.iter().map(|epoch| self.step("slots and packs", chains::sweep(&epoch.chain)));
        let probes = self.step("probes", self.sweep_probes(&mut memory.probes, is_first));
        join(join_all(chains.collect::<Vec<_>>()), probes).await;
    }

    async fn step<T>(&self, what: &str, work: impl Future<Output = Result<T>>) -> Option<T> {
        let result = self.env.timer.within(STEP_MAX, work).await?;
        if let Err(error) = &result
            && !self.env.closing.is_cancelled()
        {
            tracing::warn!("the audit of {what} will go on later: {error}");
        }
        result.ok()
    }

    /// How many streams one step of a pass may work on.
    fn streams_per_step(&self) -> usize {
        let seconds =
            self.env.settings.audit_interval.clamp(Duration::from_secs(1), STEP_MAX / 2).as_secs();
        STREAMS_PER_SECOND as usize * seconds as usize
    }

    /// Runs jobs at the auditor's rate, and gives their results in any order.
    fn paced<'a, T: Send + 'a, F: Future<Output = T> + Send + 'a>(
        &'a self,
        jobs: Vec<F>,
    ) -> impl Stream<Item = T> + Send + Unpin + 'a {
        let (timer, started) = (&self.env.timer, self.env.timer.now());
        let jobs = jobs.into_iter().zip(0..).map(move |(job, index)| async move {
            timer
                .sleep(started + Duration::from_secs(1) * index / STREAMS_PER_SECOND - timer.now())
                .await;
            job.await
        });
        stream::iter(jobs).buffer_unordered(STREAMS_AT_ONCE).boxed()
    }

    /// A star that dies while deleting a bucket leaves its mark, and nobody may ask for it again.
    async fn finish_bucket_deletes(self: &Arc<Self>, after: &mut Option<String>) -> Result<()> {
        let listed = self.live_names(names::BUCKETS, after.clone()).take(BUCKETS_PER_PASS);
        let listed: Vec<String> = listed.try_collect().await?;
        *after = listed.last().filter(|_| listed.len() == BUCKETS_PER_PASS).cloned();
        for name in listed
            .iter()
            .filter_map(|name| names::text_of(names::BUCKETS, name)?.parse().ok())
            .collect::<Vec<_>>()
        {
            self.settled_bucket(&name).await?;
        }
        Ok(())
    }

    /// Checks the identity of each Express bucket, and deletes probes that outlived a whole pass.
    async fn sweep_probes(
        &self,
        seen_before: &mut BTreeSet<String>,
        with_standard: bool,
    ) -> Result<()> {
        let storage = &self.env.storage;
        let checks = self.env.settings.express_buckets.iter().map(async |own| {
            let zone = storage.zone(&own.bucket).ok()?;
            if !self.env.timer.within(PATIENCE, zone.verify()).await?.ok()? {
                tracing::error!("{}", zone.breach());
                return None;
            }
            Some(zone.unguarded.clone())
        });
        let zones = join_all(checks.collect::<Vec<_>>()).await.into_iter().flatten();
        let buckets: Vec<_> =
            zones.chain(with_standard.then(|| storage.standard.clone())).collect();
        let mut seen = BTreeSet::new();
        for bucket in buckets {
            let listed =
                bucket.list_all(names::PROBES).await?.into_iter().map(|object| object.name);
            let (old, new): (Vec<_>, Vec<_>) = listed.partition(|name| seen_before.contains(name));
            Mark::AuditDeletedProbes.hit_if(!old.is_empty());
            bucket.delete(&old).await?;
            seen.extend(new);
        }
        *seen_before = seen;
        Ok(())
    }
}
