//! A chain that this star holds: its epochs, its document and its background work.

mod backlog;
mod build;
mod copies;
mod epoch;
mod evidence;
mod merge;
mod packs;
mod phase;
mod promote;
mod pump;
mod recover;
mod segments;
mod settle;
mod witness;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

pub use backlog::{Backlog, Flight, Part};
pub use copies::Copies;
pub use epoch::{OpenEpoch, Pending, Watcher};
use nova_engine::document::{ChainDoc, Holder};
use nova_engine::ids::{ChainId, Home};
use nova_engine::marks::Mark;
use nova_engine::names;
use nova_model::{ChainStatus, Class, Error, ErrorKind, Result, StreamId};
use parking_lot::Mutex;
pub use segments::visit_index;
use tokio::sync::{Mutex as AsyncMutex, Notify, watch};
use tokio_util::sync::CancellationToken;

use self::build::Build;
use self::phase::Phase;
use self::pump::Ending;
use crate::env::Env;
use crate::storage::{Miss, Misses, Stored, Written};
use crate::task::Owned;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
const DAMAGE_PAUSE: Duration = Duration::from_secs(5);
const PROMOTION_LOCKS: usize = 256;

pub struct Chain {
    pub env: Arc<Env>,
    pub id: ChainId,
    pub class: Class,
    /// The version that this star wrote last. Holding the lock makes one the document's writer.
    doc: AsyncMutex<Stored<ChainDoc>>,
    /// While it is true, the stored document may be ahead of the backlog in memory.
    is_writing: watch::Sender<bool>,
    backlog: Mutex<Arc<Backlog>>,
    phase: watch::Sender<Phase>,
    /// Cancelled when the star no longer holds the chain.
    gone: CancellationToken,
    /// Set once the chain is to be given up.
    release: Mutex<Option<Release>>,
    /// Epochs in a row that ended in a missed deadline and committed nothing.
    failed_epochs: AtomicU32,
    /// The generation that each running build of a pack or repair started from (rule 15).
    builds: Mutex<Vec<u64>>,
    /// One writer at a time for each stream document.
    promotions: Vec<AsyncMutex<()>>,
    /// Streams whose last promotion met damage.
    damaged: Mutex<BTreeMap<StreamId, (Home, Error)>>,
    settle: Chore,
    merge: Chore,
}

#[derive(Clone)]
struct Release {
    /// Without one, the chain goes to whichever star needs it.
    heir: Option<Holder>,
}

/// Wakes a background task.
#[derive(Default)]
struct Chore {
    wake: Notify,
    /// Asks it to do all it can, and not only what its thresholds call for.
    thorough: AtomicBool,
}

impl Chore {
    fn ask_for_thorough_run(&self) {
        self.thorough.store(true, Ordering::SeqCst);
        self.wake.notify_one();
    }
}

fn body(doc: &Stored<ChainDoc>) -> &ChainDoc {
    doc.body.as_ref().expect("a held chain's document is one that this star wrote")
}

impl Chain {
    /// Fences the chain at version `seen`, and starts to seal and serve it. Gives `None` if another
    /// write came first.
    pub async fn take(
        env: &Arc<Env>,
        id: ChainId,
        seen: &Stored<ChainDoc>,
        mut next: ChainDoc,
    ) -> Result<Option<Arc<Self>>> {
        let class = next.class;
        let set =
            env.bucket_set(class).expect("a star takes only chains of a class that it serves");
        next.fence(env.me.clone(), seen.generation() + 1);
        if next.unended().is_none() {
            next.open_epoch(set);
        }
        let (name, layers) = (names::chain(id), next.layers.as_slice().into());
        let written = env.storage.standard.write(&name, seen, Some(next), env.nonce()).await?;
        let Written::Landed(doc) = written else {
            Mark::TakeoverLost.hit();
            return Ok(None);
        };
        let chain = Arc::new(Self {
            env: env.clone(),
            id,
            class,
            doc: AsyncMutex::new(doc),
            is_writing: watch::Sender::new(false),
            backlog: Mutex::new(Arc::new(Backlog { chain: id, layers, flights: Vec::new() })),
            phase: watch::Sender::new(Phase::Changing(env.timer.now())),
            gone: CancellationToken::new(),
            release: Mutex::new(None),
            failed_epochs: AtomicU32::new(0),
            builds: Mutex::default(),
            promotions: (0..PROMOTION_LOCKS).map(|_| AsyncMutex::new(())).collect(),
            damaged: Mutex::default(),
            settle: Chore::default(),
            merge: Chore::default(),
        });
        tokio::spawn(chain.clone().hold());
        Ok(Some(chain))
    }

    async fn hold(self: Arc<Self>) {
        if let Some(Ok(())) = self.gone.run_until_cancelled(self.recover()).await {
            let _settler = Owned::spawn(self.clone().settle_forever());
            let _merger = Owned::spawn(self.clone().merge_forever());
            if let Err(error) = self.serve_epochs().await {
                tracing::warn!(chain = %self.id, "standing down: {error}");
            }
        }
        self.gone.cancel();
        self.phase.send_replace(Phase::Gone);
    }

    async fn serve_epochs(self: &Arc<Self>) -> Result<()> {
        loop {
            let record = body(&*self.doc.lock().await).unended().cloned();
            let record = record.expect("the holder has opened an epoch");
            let epoch = Arc::new(OpenEpoch::new(self.clone(), record.epoch, record.set.clone())?);
            tracing::info!(chain = %self.id, class = %self.class, epoch = %record.epoch, "opened");
            self.env.metrics.count_opening(self.class);
            self.phase.send_replace(Phase::Open(epoch.clone()));
            if self.is_leaving() {
                epoch.drain();
            }
            let (ending, end) = pump::run(&epoch).await;
            self.phase.send_replace(Phase::Changing(self.env.timer.now()));
            self.env.metrics.epochs_ended(self.class, ending.label()).inc();
            epoch.close(ending);
            match ending {
                Ending::Deposed => return Err(self.deposed()),
                Ending::Drained => {}
                Ending::TimedOut => {
                    tracing::warn!(chain = %self.id, epoch = %record.epoch, "ending: {ending}");
                    self.failed_epochs.fetch_add(1, Ordering::SeqCst);
                    // If zones are failing, the copies in memory may be the best there are.
                    self.settle.ask_for_thorough_run();
                }
            }
            // One write ends the epoch at the holder's own count, and says what comes next (rule 7).
            let release = self.release.lock().clone();
            let change = |doc: &mut ChainDoc, _| {
                doc.end_epoch(end, Vec::new());
                match release.clone() {
                    Some(Release { heir }) => doc.holder = heir,
                    None => {
                        doc.epoch.0 += 1;
                        doc.open_epoch(record.set);
                    }
                }
            };
            self.update(change, 0).await?;
            witness::ended(self.id, record.epoch, end);
            if release.is_some() {
                tracing::info!(chain = %self.id, "released");
                return Ok(());
            }
        }
    }

    /// Changes the document, and drops `settled` flights from the backlog once that has landed.
    /// `change` is also given the new generation. If another star wrote first, this one stands down.
    async fn update(&self, change: impl FnOnce(&mut ChainDoc, u64), settled: usize) -> Result<()> {
        let mut doc = self.doc.lock().await;
        let mut next = body(&doc).clone();
        if self.is_gone() || !next.is_held_by(self.env.me.star) {
            return Err(self.deposed());
        }
        change(&mut next, doc.generation() + 1);
        self.is_writing.send_replace(true);
        let (name, standard) = (names::chain(self.id), &self.env.storage.standard);
        let Ok(Written::Landed(landed)) =
            standard.write(&name, &doc, Some(next), self.env.nonce()).await
        else {
            Mark::ChainWriteLost.hit();
            return Err(self.deposed());
        };
        *doc = landed;
        self.change_backlog(|backlog| {
            backlog.layers = body(&doc).layers.as_slice().into();
            backlog.flights.drain(..settled);
        });
        self.is_writing.send_replace(false);
        Ok(())
    }

    /// Checks that the backlog in memory reflects every write to the document before this call.
    pub async fn verify(&self) -> Result<()> {
        let mut is_writing = self.is_writing.subscribe();
        let written = async { drop(is_writing.wait_for(|is_writing| !is_writing).await) };
        self.gone.run_until_cancelled(written).await;
        let stored = self.env.storage.standard.read::<ChainDoc>(&names::chain(self.id)).await?;
        let is_ours = stored.body.is_some_and(|doc| doc.is_held_by(self.env.me.star));
        if is_ours && !self.is_gone() { Ok(()) } else { Err(self.deposed()) }
    }

    fn deposed(&self) -> Error {
        self.gone.cancel();
        Error::unavailable(format!("another star has taken chain {} over", self.id))
    }

    pub fn pin(&self) -> Arc<Backlog> {
        self.backlog.lock().clone()
    }

    fn change_backlog(&self, change: impl FnOnce(&mut Backlog)) {
        change(Arc::make_mut(&mut self.backlog.lock()));
    }

    /// Judges a miss on a pinned backlog. `Ok` means: pin it anew, and try again.
    pub async fn after_miss(&self, misses: &mut Misses, miss: Miss) -> Result<()> {
        // Only a holder whose links are current may call a missing object lost.
        if matches!(miss, Miss::Stale(_)) {
            self.verify().await?;
        }
        misses.note(miss, &self.env.storage.standard)
    }

    /// Frees what trims and deletes have left in flights and packs.
    pub fn clean_up(&self) {
        let has_urgent_entry = self.pin().flights.iter().any(|flight| flight.has_urgent_entry);
        if has_urgent_entry { &self.settle } else { &self.merge }.ask_for_thorough_run();
    }

    pub fn is_gone(&self) -> bool {
        self.gone.is_cancelled()
    }

    pub fn is_leaving(&self) -> bool {
        self.release.lock().is_some()
    }

    /// Commits what is pooled, ends the epoch and names `heir` as the holder.
    pub fn release(&self, heir: Option<Holder>) {
        self.release.lock().get_or_insert(Release { heir });
        self.current_epoch().inspect(|epoch| epoch.drain());
    }

    /// Waits until the star no longer holds the chain. Gives whether it was taken by force.
    pub async fn lost(&self) -> bool {
        self.gone.cancelled().await;
        !self.is_leaving()
    }

    /// The figures that only the holder knows.
    pub fn status(&self) -> ChainStatus {
        let backlog = self.pin();
        ChainStatus {
            id: self.id.0,
            serving: self.current_epoch().is_some(),
            backlog_flights: backlog.flights.len() as u64,
            backlog_bytes: backlog.flight_bytes() as u64,
            ..ChainStatus::default()
        }
    }

    async fn pause_after(&self, what: &str, error: &Error) {
        if !self.is_gone() {
            tracing::warn!(chain = %self.id, "{what} failed, and will be tried again: {error}");
        }
        let is_lasting = error.kind == ErrorKind::Corrupt;
        self.env.timer.sleep(if is_lasting { DAMAGE_PAUSE } else { RETRY_PAUSE }).await;
    }
}
