//! Keeps packs few and free of dead bytes, and gives old runs segments of their own.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::{StreamExt, TryStreamExt, stream};
use nova_engine::document::{ChainDoc, Layer};
use nova_engine::format::Run;
use nova_engine::ids::{BuildId, Home};
use nova_engine::marks::Mark;
use nova_engine::names;
use nova_engine::settle::{is_worth_compacting, layers_to_merge, regroup};
use nova_model::{Result, StreamId};

use super::packs::{LayerScan, LayerWriter, Packed};
use super::settle::PROMOTIONS_AT_ONCE;
use super::{Backlog, Chain};
use crate::storage::Miss;

/// The PUT budget for old runs: each promotion is a segment and a document.
const OLD_PROMOTIONS_PER_SECOND: f64 = 1.0;
const OLD_PROMOTIONS_PER_PASS_MIN: usize = 8;
/// A merge holds about this much between reading and writing, and this many streams.
const MERGE_STEP_BYTES: usize = 4 << 20;

/// What some layers have of one stream.
struct Group {
    stream: StreamId,
    marker: Option<u64>,
    run: Option<Run>,
    /// Of the blocks that were read, and of those among them that the marker covers.
    bytes: u64,
    dead_bytes: u64,
}

/// How far the promotion of old runs has got, by the id of each layer where it has begun.
type Progress = BTreeMap<Option<BuildId>, Reached>;

#[derive(PartialEq, Eq)]
enum Reached {
    Stream(StreamId),
    End,
}

impl Chain {
    pub(super) async fn merge_forever(self: Arc<Self>) {
        let mut progress = Progress::new();
        loop {
            let thorough = self.merge.thorough.swap(false, Ordering::SeqCst);
            match self.tidy_packs(thorough, &mut progress).await {
                Ok(()) => self.merge.wake.notified().await,
                Err(error) => self.pause_after("merging packs", &error).await,
            }
        }
    }

    async fn tidy_packs(&self, thorough: bool, progress: &mut Progress) -> Result<()> {
        if thorough {
            self.retry_damaged().await;
            self.promote_old_runs(progress).await?;
            let layers = self.pin().layers.clone();
            // A new holder knows of no damage, so it tries once too.
            let may_unstick =
                layers.iter().any(|layer| layer.has_stuck_run) && self.damaged.lock().is_empty();
            if may_unstick || is_worth_compacting(&layers) {
                self.merge_layers(&layers, 0..layers.len()).await?;
            }
        }
        let layout = &self.env.settings.layout;
        loop {
            let layers = self.pin().layers.clone();
            match layers_to_merge(&layers, layout.merge_layers, layout.block_bytes as u64) {
                Some(range) => self.merge_layers(&layers, range).await?,
                None => return Ok(()),
            }
        }
    }

    async fn merge_layers(&self, layers: &[Layer], range: Range<usize>) -> Result<()> {
        let (inputs, has_older) = (&layers[range.clone()], range.start > 0);
        let mut scans: Vec<_> = inputs.iter().map(|l| LayerScan::new(self.id, l, None)).collect();
        let build = self.begin_build().await;
        let mut writer = LayerWriter::new(&build);
        let mut carried_dead_bytes: u64 = inputs.iter().map(|layer| layer.dead_bytes).sum();
        let mut has_marker = false;
        loop {
            let groups = self.next_groups(&mut scans).await.map_err(Miss::into_error)?;
            if groups.is_empty() {
                break;
            }
            let dropped_bytes = groups.iter().map(|group| group.dead_bytes).sum();
            Mark::MergeDroppedDead.hit_if(dropped_bytes > 0);
            carried_dead_bytes = carried_dead_bytes.saturating_sub(dropped_bytes);
            let packed = stream::iter(groups).map(|group| self.repack(group, range.end));
            for mut packed in
                packed.buffered(PROMOTIONS_AT_ONCE).boxed().try_collect::<Vec<_>>().await?
            {
                packed.marker = packed.marker.filter(|_| has_older);
                has_marker |= packed.marker.is_some();
                writer.push(packed).await?;
            }
        }
        let mut output = writer.finish().await?;
        if let Some(layer) = output.as_mut().filter(|_| has_marker) {
            layer.dead_bytes = (layer.dead_bytes + carried_dead_bytes).max(1);
        }
        let change = |doc: &mut ChainDoc, _| {
            assert!(build.generation >= doc.floor, "the floor waits for running builds (rule 15)");
            doc.replace_layers(inputs, output);
        };
        self.update(change, 0).await?;
        tracing::debug!(chain = %self.id, layers = ?range, "merged");
        let packs = inputs.iter().flat_map(|layer| &layer.packs);
        let names = packs.map(|pack| names::pack(self.id, pack.object.build)).collect();
        self.env.storage.standard.delete_soon(names);
        Ok(())
    }

    /// The next streams of the layers, in order. Empty at their end.
    async fn next_groups(&self, scans: &mut [LayerScan]) -> Result<Vec<Group>, Miss> {
        let (storage, mut groups, mut weight) = (&self.env.storage, Vec::new(), 0);
        while weight < MERGE_STEP_BYTES {
            let mut next = Vec::new();
            for scan in &mut *scans {
                next.extend(scan.peek(storage).await?.map(|row| row.stream));
            }
            let Some(stream) = next.into_iter().min() else { break };
            let (mut marker, mut blocks) = (None, Vec::new());
            for scan in &mut *scans {
                while let Some(row) = scan.peek(storage).await?.filter(|row| row.stream == stream) {
                    if row.is_marker() {
                        marker = marker.max(Some(row.last_revision));
                        scan.skip();
                    } else {
                        blocks.push((row, scan.take().await?));
                    }
                }
            }
            let bytes_through = |revision: u64| {
                let rows = blocks.iter().filter(|(row, _)| row.last_revision <= revision);
                rows.map(|(row, _)| u64::from(row.block.length)).sum()
            };
            let (bytes, dead_bytes) = (bytes_through(u64::MAX), marker.map_or(0, bytes_through));
            let mut run = regroup(blocks.into_iter().map(|(_, run)| run)).pop();
            run.iter_mut()
                .for_each(|run| run.entries.retain(|entry| Some(entry.revision) > marker));
            let run = run.filter(|run| !run.entries.is_empty());
            weight += bytes as usize + size_of::<Group>() + run.as_ref().map_or(0, Run::weight);
            groups.push(Group { stream, marker, run, bytes, dead_bytes });
        }
        Ok(groups)
    }

    /// A stream that has grown leaves the first `layers` layers for a segment.
    async fn repack(&self, group: Group, layers: usize) -> Result<Packed> {
        let Group { stream, marker, run, bytes, .. } = group;
        let Some(run) = run else {
            return Ok(Packed { stream, marker, dead_bytes: 0, run: None, is_stuck: false });
        };
        let mut packed = self.promote_or_keep(run, &[], layers).await?;
        // What the merge itself drops needs no marker.
        packed.dead_bytes = packed.dead_bytes.saturating_sub(bytes);
        packed.marker = packed.marker.filter(|_| packed.dead_bytes > 0).max(marker);
        Ok(packed)
    }

    async fn promote_old_runs(&self, progress: &mut Progress) -> Result<()> {
        let (settings, layers) = (&self.env.settings, self.pin().layers.clone());
        let old_before =
            self.env.timer.wall_ms().saturating_sub(settings.layout.pack_age.as_millis() as u64);
        progress.retain(|id, _| layers.iter().any(|layer| layer.id() == *id));
        let is_unfinished_and_old = |layer: &&Layer| {
            layer.oldest_arrival.is_some_and(|arrival| arrival < old_before)
                && progress.get(&layer.id()) != Some(&Reached::End)
        };
        let Some(layer) = layers.iter().find(is_unfinished_and_old) else { return Ok(()) };
        let after = match progress.get(&layer.id()) {
            Some(Reached::Stream(stream)) => Some(*stream),
            Some(Reached::End) | None => None,
        };
        let budget = (settings.audit_interval.as_secs_f64() * OLD_PROMOTIONS_PER_SECOND) as usize;
        let budget = budget.max(OLD_PROMOTIONS_PER_PASS_MIN);
        let homes =
            self.old_runs(layer, after, old_before, budget).await.map_err(Miss::into_error)?;
        let build = self.begin_build().await;
        let mut writer = LayerWriter::new(&build);
        for home in &homes {
            Mark::OldRunPromoted.hit();
            let pin = || Arc::new(Backlog { flights: Vec::new(), ..Backlog::clone(&self.pin()) });
            match self.promote(home, pin).await {
                Ok(promoted) => writer.push(Packed::promoted(home.id, promoted)).await?,
                Err(error) if error.kind.is_transient() => return Err(error),
                // The damage is logged, and the run is safest where it is.
                Err(_) => {}
            }
        }
        if let Some(markers) = writer.finish().await? {
            self.update(|doc, _| doc.layers.push(markers), 0).await?;
        }
        let stopped_at = homes.last().filter(|_| homes.len() == budget);
        progress
            .insert(layer.id(), stopped_at.map_or(Reached::End, |home| Reached::Stream(home.id)));
        Ok(())
    }

    async fn old_runs(
        &self,
        layer: &Layer,
        mut after: Option<StreamId>,
        old_before: u64,
        most: usize,
    ) -> Result<Vec<Home>, Miss> {
        let (mut scan, mut homes) = (LayerScan::new(self.id, layer, after), Vec::new());
        while homes.len() < most
            && let Some(row) = scan.peek(&self.env.storage).await?
        {
            if Some(row.stream) > after
                && row.span.is_some_and(|span| span.start_arrival < old_before)
            {
                homes.push(scan.take().await?.home);
                after = Some(row.stream);
            } else {
                scan.skip();
            }
        }
        Ok(homes)
    }
}
