//! Deletes segments and index pages that their stream's document does not link.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use nova_engine::document::StreamDoc;
use nova_engine::format::{Label, Root};
use nova_engine::ids::{BuildId, Home};
use nova_engine::index::IndexPage;
use nova_engine::marks::Mark;
use nova_engine::names;
use nova_engine::planted::Bug;
use nova_model::{Error, Result, StreamId};

use crate::Core;
use crate::chain::visit_index;
use crate::fault::Fault;
use crate::peer::Request;
use crate::storage::{Lru, Miss};

const CLEAN_STREAMS_KEPT: NonZeroUsize = NonZeroUsize::new(1 << 18).unwrap();
/// Enough for the root of any segment, and for any index page.
const LABEL_BYTES: u64 = 64 << 10;

/// A listing can stay the same while its objects become garbage: a holder dies before it deletes
/// what it dropped, or a late write brings that back. So every stream gets a look this often.
const ROUNDS_PER_RECHECK: u64 = 16;

/// The slow sweep, which takes one page of the listing each pass.
pub struct Sweep {
    after: Option<String>,
    /// How many times it has reached the end of the listing.
    round: u64,
    /// A hash of each stream's objects when they were all linked, and the round of that. While the
    /// hash holds, the stream's document is not read.
    clean: Lru<StreamId, (u64, u64)>,
}

impl Default for Sweep {
    fn default() -> Self {
        Self { after: None, round: 0, clean: Lru::unbounded_with_hasher(BuildHasherDefault::new()) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Swept {
    AllLinked,
    GarbageDeleted,
    Unfinished,
}

impl Core {
    pub(super) async fn sweep_suspects(self: &Arc<Self>) -> Result<()> {
        let sweep = |stream| {
            let suspect = Suspect { core: self, stream, is_cleared: false };
            async move {
                let mut pages = self.env.storage.standard.pages(&names::segments_of(stream), None);
                let mut is_clean = true;
                while let Some(page) = pages.try_next().await? {
                    let builds =
                        page.iter().filter_map(|object| names::build_of(&object.name)).collect();
                    is_clean &= self.sweep_stream(stream, builds).await? != Swept::Unfinished;
                }
                suspect.clear_if(is_clean);
                Ok::<_, Error>(())
            }
        };
        let suspects = self.env.take_suspects(self.streams_per_step());
        let results: Vec<_> = self.paced(suspects.into_iter().map(sweep).collect()).collect().await;
        results.into_iter().collect()
    }

    pub(super) async fn sweep_segments(self: &Arc<Self>, sweep: &mut Sweep) -> Result<()> {
        let mut pages = self.env.storage.standard.pages(names::SEGMENTS, sweep.after.clone());
        let (mut listed, mut after) = (Vec::new(), None);
        while let Some(page) = pages.try_next().await? {
            listed.extend(page.into_iter().map(|object| object.name));
            if listed.len() >= crate::storage::NAMES_PER_REQUEST {
                after = listed.last().cloned();
                break;
            }
        }
        // Only now, or a listing that failed would send the sweep back to the start.
        sweep.after = after;
        let mut jobs = Vec::new();
        for group in
            listed.chunk_by(|a, b| names::stream_of_segment(a) == names::stream_of_segment(b))
        {
            let Some(stream) = names::stream_of_segment(&group[0]) else { continue };
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(group);
            let is_recent = |&(clean, round): &(u64, u64)| {
                clean == hash && sweep.round < round + ROUNDS_PER_RECHECK
            };
            if !sweep.clean.get(&stream).is_some_and(is_recent) {
                let builds = group.iter().filter_map(|name| names::build_of(name)).collect();
                jobs.push(async move { (stream, hash, self.sweep_stream(stream, builds).await) });
            }
        }
        let (mut results, mut outcome) = (self.paced(jobs), Ok(()));
        while let Some((stream, hash, result)) = results.next().await {
            match result {
                Ok(Swept::AllLinked) => drop(sweep.clean.put(stream, (hash, sweep.round))),
                Ok(_) => drop(sweep.clean.pop(&stream)),
                Err(error) => outcome = Err(error),
            }
            if sweep.clean.len() > CLEAN_STREAMS_KEPT.get() {
                sweep.clean.pop_lru();
            }
        }
        sweep.round += u64::from(sweep.after.is_none());
        outcome
    }

    /// Deletes the garbage among listed objects of one stream.
    async fn sweep_stream(
        self: &Arc<Self>,
        stream: StreamId,
        mut builds: BTreeSet<BuildId>,
    ) -> Result<Swept> {
        let storage = &self.env.storage;
        let Some(home) = self.home_of(stream, &builds).await? else {
            return Ok(if builds.is_empty() { Swept::AllLinked } else { Swept::Unfinished });
        };
        let mut swept = Swept::AllLinked;
        for may_raise in [true, false] {
            let stored = storage.standard.read::<StreamDoc>(&home.document()).await?;
            if stored.stamp().is_none() {
                // A deleted stream leaves a tombstone. Without one, this may be all that is left.
                return Err(Miss::gone(&home.document()).into_error());
            }
            let doc = stored.body.as_ref().filter(|doc| doc.id == stream);
            let visited =
                visit_index(storage, stream, doc.map_or(&[], |doc| &doc.index), |entry| {
                    builds.remove(&entry.object.build);
                    // A page lists nothing that was built after it.
                    builds.first().map_or(ControlFlow::Break(()), |oldest| {
                        ControlFlow::Continue(oldest.generation <= entry.object.build.generation)
                    })
                });
            match visited.await {
                Ok(()) => {}
                Err(Miss::Stale(_)) => return Ok(Swept::Unfinished),
                Err(Miss::Failed(error)) => return Err(error),
            }
            let has_floor = doc.is_some() && !Bug::SegmentsIgnoreFloor.is_planted();
            let floor = if has_floor { stored.generation() } else { u64::MAX };
            let dead = builds.extract_if(.., |build| build.generation < floor);
            let dead: Vec<_> = dead.map(|build| names::segment(stream, build)).collect();
            if !dead.is_empty() {
                storage.standard.delete(&dead).await?;
                Mark::AuditDeletedSegments.hit();
                swept = Swept::GarbageDeleted;
            }
            let Some(doc) = doc.filter(|_| may_raise && !builds.is_empty()) else { break };
            let (chain, generation) = (doc.chain, stored.generation());
            if let Some(peer) = self.ensure_holder(chain).await? {
                let request = Request::RaiseFloor { chain, home: home.clone(), generation };
                peer.ask(request).await.map_err(Fault::into_error)?;
            } else if let Some(chain) = self.fleet.held_chain(chain) {
                chain.raise_stream_floor(&home, generation).await?;
            }
        }
        Ok(if builds.is_empty() { swept } else { Swept::Unfinished })
    }

    /// Every segment and index page says where its stream's document is.
    async fn home_of(&self, stream: StreamId, builds: &BTreeSet<BuildId>) -> Result<Option<Home>> {
        for build in builds.iter().rev() {
            let name = names::segment(stream, *build);
            let Some(head) = self.env.storage.standard.get_range(&name, 0..LABEL_BYTES).await?
            else {
                continue;
            };
            let home = match Root::decode(&head) {
                Ok(Root { label: Label::Segment(home), .. }) => Some(home),
                _ => IndexPage::decode(&head).ok().map(|page| page.home),
            };
            if let Some(home) = home.filter(|home| home.id == stream) {
                return Ok(Some(home));
            }
        }
        Ok(None)
    }
}

/// A stream that goes back among the suspects unless it is cleared, as when its sweep fails.
struct Suspect<'a> {
    core: &'a Core,
    stream: StreamId,
    is_cleared: bool,
}

impl Suspect<'_> {
    fn clear_if(mut self, is_clean: bool) {
        self.is_cleared = is_clean;
    }
}

impl Drop for Suspect<'_> {
    fn drop(&mut self) {
        if !self.is_cleared {
            self.core.env.suspect(self.stream);
        }
    }
}
