//! Which star holds each chain, and when this one takes a chain over.

mod join;
mod survey;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use nova_engine::document::ChainDoc;
use nova_engine::ids::ChainId;
use nova_engine::marks::Mark;
use nova_engine::names;
use nova_engine::time::Time;
use nova_model::{Class, Error, Result};
use parking_lot::Mutex;
use survey::Survey;
use tokio::sync::Mutex as AsyncMutex;

use crate::Core;
use crate::chain::{Chain, OpenEpoch};
use crate::peer::{Health, Peer, Pong, Reply};
use crate::storage::{Miss, Stored};
use crate::task::detached;

/// A chain that is lost this soon after it was taken by force is being traded back and forth.
const TRADING_WITHIN: Duration = Duration::from_secs(30);
const BACK_OFF_FIRST: Duration = Duration::from_millis(500);
const BACK_OFF_DOUBLINGS_MAX: u32 = 4;
/// How long an ailing holder is left alone after this star found that it could do no better.
const TOLERATE_FOR: Duration = Duration::from_secs(1);
const DOCUMENT_WAIT: Duration = Duration::from_secs(1);
const ZONES_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct FleetView {
    chains: Mutex<BTreeMap<ChainId, Arc<Whereabouts>>>,
    survey: AsyncMutex<Option<Arc<Survey>>>,
    survey_is_stale: AtomicBool,
    placements: AtomicUsize,
    joining: AsyncMutex<()>,
    giving: Mutex<()>,
}

#[derive(Default)]
struct Whereabouts {
    state: Mutex<State>,
    /// Held while the chain's holder is looked for, or the chain is taken.
    searching: AsyncMutex<()>,
}

#[derive(Default)]
struct State {
    held: Option<Arc<Chain>>,
    /// The chain's document may name this star already.
    claiming: bool,
    holder: Option<Arc<Peer>>,
    tolerated_until: Time,
    /// How many times in a row the chain was lost within [`TRADING_WITHIN`].
    trades: u32,
    backing_off_until: Time,
}

pub enum Route {
    /// This star has the chain's epoch open.
    Here,
    There(Arc<Peer>),
}

/// Makes pongs list a chain from before its document can name this star.
struct Claim<'a>(&'a Whereabouts);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.state.lock().claiming = false;
    }
}

impl Whereabouts {
    fn held(&self) -> Option<Arc<Chain>> {
        let mut state = self.state.lock();
        state.held.take_if(|chain| chain.is_gone());
        state.held.clone()
    }

    fn claim(&self) -> Claim<'_> {
        self.state.lock().claiming = true;
        Claim(self)
    }
}

/// Between half and all of a wait that doubles with each trade.
fn back_off_after(trades: u32, random: u64) -> Duration {
    let longest = BACK_OFF_FIRST * (1 << (trades - 1).min(BACK_OFF_DOUBLINGS_MAX));
    longest.mul_f64(0.5 + (random % 1024) as f64 / 2048.0)
}

pub fn express_is_not_served() -> String {
    "no star in the fleet serves the Express class: start one with --s3-express-buckets".to_owned()
}

impl FleetView {
    fn whereabouts(&self, chain: ChainId) -> Arc<Whereabouts> {
        self.chains.lock().entry(chain).or_default().clone()
    }

    pub fn held(&self) -> impl Iterator<Item = Arc<Chain>> + use<> {
        self.chains.lock().values().filter_map(|chain| chain.held()).collect::<Vec<_>>().into_iter()
    }

    pub fn held_chain(&self, chain: ChainId) -> Option<Arc<Chain>> {
        self.chains.lock().get(&chain)?.held()
    }

    pub fn open_epochs(&self) -> impl Iterator<Item = Arc<OpenEpoch>> + use<> {
        self.held().filter_map(|chain| chain.current_epoch())
    }

    /// Whether a chain is being taken or sealed, and getting somewhere.
    pub fn is_taking_over(&self) -> bool {
        let is_claimed = self.chains.lock().values().any(|chain| chain.state.lock().claiming);
        is_claimed || self.held().any(|chain| chain.is_changing() && !chain.is_ailing())
    }

    /// The other star that holds the chain, if there is no reason to ask again.
    pub fn known_holder(&self, chain: ChainId) -> Option<Arc<Peer>> {
        let holder = self.whereabouts(chain).state.lock().holder.clone();
        holder.filter(|peer| peer.last_health(chain) == Health::Serving)
    }

    /// Whether this star has the chain, once it has opened or lost it.
    pub async fn wait_if_held(&self, chain: ChainId) -> Result<bool> {
        let whereabouts = self.whereabouts(chain);
        if whereabouts.state.lock().claiming {
            drop(whereabouts.searching.lock().await);
        }
        match whereabouts.held() {
            Some(chain) => Ok(chain.open_epoch().await?.is_some()),
            None => Ok(false),
        }
    }
}

impl Core {
    pub fn pong(&self, joined: bool) -> Reply {
        self.fleet.survey_is_stale.fetch_or(joined, Ordering::SeqCst);
        let (mut holding, mut ailing) = (Vec::new(), Vec::new());
        for (id, whereabouts) in self.fleet.chains.lock().iter() {
            // Read first: a claim ends only after its chain is held.
            let claiming = whereabouts.state.lock().claiming;
            let held = whereabouts.held();
            holding.extend((claiming || held.is_some()).then_some(*id));
            ailing.extend(held.filter(|chain| chain.is_ailing()).map(|_| *id));
        }
        // Neither an idle epoch nor a claim makes a check that would show it.
        if self.env.storage.standard.is_unreachable() {
            ailing.clone_from(&holding);
        }
        Reply::Pong(Pong { holding, ailing })
    }

    /// Finds a holder that answers. If there is none, this star becomes it.
    pub async fn find_holder(self: &Arc<Self>, chain: ChainId) -> Result<Route> {
        loop {
            if self.fleet.wait_if_held(chain).await? {
                return Ok(Route::Here);
            }
            if let Some(peer) = self.ensure_holder(chain).await? {
                return Ok(Route::There(peer));
            }
        }
    }

    /// As `find_holder`, but gives `None` as soon as the chain is this star's, sealed or not.
    pub async fn ensure_holder(self: &Arc<Self>, chain: ChainId) -> Result<Option<Arc<Peer>>> {
        let whereabouts = self.fleet.whereabouts(chain);
        loop {
            let searching = whereabouts.searching.lock().await;
            if whereabouts.held().is_some() {
                return Ok(None);
            }
            let now = self.env.timer.now();
            let (holder, is_tolerated) = {
                let state = whereabouts.state.lock();
                (state.holder.clone(), now < state.tolerated_until)
            };
            match holder.map(|peer| (peer.last_health(chain), peer)) {
                Some((Health::Serving, peer)) => return Ok(Some(peer)),
                Some((Health::Ailing, peer)) if is_tolerated => return Ok(Some(peer)),
                // With the standard bucket down for all, the holder can still commit to Express.
                Some((Health::Ailing, peer)) if !self.reaches_document(chain).await => {
                    whereabouts.state.lock().tolerated_until = self.env.timer.now() + TOLERATE_FOR;
                    return Ok(Some(peer));
                }
                _ => whereabouts.state.lock().holder = None,
            }
            let pause = self.look_or_take(chain, &whereabouts).await?;
            let found = whereabouts.state.lock().holder.clone();
            drop(searching);
            if found.is_some() {
                return Ok(found);
            }
            self.env.timer.sleep(pause).await;
        }
    }

    /// Notes the holder in `whereabouts`, or tries to take the chain. Gives how long to wait before
    /// looking again.
    async fn look_or_take(
        self: &Arc<Self>,
        chain: ChainId,
        whereabouts: &Arc<Whereabouts>,
    ) -> Result<Duration> {
        let name = names::chain(chain);
        let seen = self.env.storage.standard.read::<ChainDoc>(&name).await?;
        let doc = seen.body.clone().ok_or_else(|| Miss::gone(&name).into_error())?;
        let other = doc.holder.as_ref().filter(|holder| holder.star != self.env.me.star);
        let other = other.map(|holder| self.peers.get(&self.env, holder));
        let can_take = self.env.bucket_set(doc.class).is_some() && !self.env.closing.is_cancelled();
        let back_off = whereabouts.state.lock().backing_off_until - self.env.timer.now();
        if let Some(peer) = &other {
            let pong = peer.ping(false).await.unwrap_or_default();
            let stays = match pong.health(chain) {
                Health::Serving => true,
                Health::Ailing => {
                    let deposes = can_take && back_off.is_zero() && self.reaches_zones(&doc).await;
                    if deposes { Mark::AilingHolderDeposed } else { Mark::AilingHolderKept }.hit();
                    !deposes
                }
                Health::Absent => false,
            };
            if stays {
                let mut state = whereabouts.state.lock();
                state.holder = Some(peer.clone());
                state.tolerated_until = self.env.timer.now() + TOLERATE_FOR;
                return Ok(Duration::ZERO);
            }
            if can_take && !back_off.is_zero() {
                Mark::TakeoverBackedOff.hit();
                return Ok(back_off.min(BACK_OFF_FIRST));
            }
        }
        if self.env.closing.is_cancelled() {
            return Err(crate::shutting_down());
        }
        if !can_take {
            return self.ask_another_to_take(chain).await.map(|()| Duration::ZERO);
        }
        let _claim = whereabouts.claim();
        self.take(chain, whereabouts, &seen, doc).await?;
        Ok(Duration::ZERO)
    }

    async fn reaches_document(&self, chain: ChainId) -> bool {
        let (standard, name) = (&self.env.storage.standard, names::chain(chain));
        let read = self.env.timer.within(DOCUMENT_WAIT, standard.get(&name, 0));
        !standard.is_unreachable() && matches!(read.await, Some(Ok(_)))
    }

    /// Whether this star could commit to the chain.
    async fn reaches_zones(&self, doc: &ChainDoc) -> bool {
        let Some(set) = self.env.bucket_set(doc.class).filter(|_| doc.class == Class::Express)
        else {
            return true;
        };
        let buckets = self.env.storage.buckets(&set).unwrap_or_default();
        let asks = buckets
            .iter()
            .map(|b| self.env.timer.within(ZONES_WAIT, b.try_get(names::IDENTITY, None)));
        let answers = futures::future::join_all(asks).await;
        answers.iter().filter(|answer| matches!(answer, Some(Ok(_)))).count() >= set.quorum().needed
    }

    /// Gives whether this star now holds the chain. The caller holds the search lock and a claim.
    async fn take(
        self: &Arc<Self>,
        id: ChainId,
        whereabouts: &Arc<Whereabouts>,
        seen: &Stored<ChainDoc>,
        doc: ChainDoc,
    ) -> Result<bool> {
        let by_force = doc.holder.as_ref().is_some_and(|holder| holder.star != self.env.me.star);
        let Some(chain) = Chain::take(&self.env, id, seen, doc).await? else { return Ok(false) };
        if by_force {
            tracing::info!(chain = %id, "took over from a star that does not serve it");
        }
        whereabouts.state.lock().held = Some(chain.clone());
        self.fleet.survey_is_stale.store(true, Ordering::SeqCst);
        if self.env.closing.is_cancelled() {
            Mark::TakenWhileClosing.hit();
            chain.release(None);
        }
        let (env, whereabouts, taken_at) =
            (self.env.clone(), whereabouts.clone(), self.env.timer.now());
        drop(detached(async move {
            let was_deposed = chain.lost().await;
            let (mut state, now) = (whereabouts.state.lock(), env.timer.now());
            state.held.take_if(|held| held.is_gone());
            if by_force && was_deposed && now - taken_at < TRADING_WITHIN {
                state.trades += 1;
                let wait = back_off_after(state.trades, env.nonce());
                state.backing_off_until = now + wait;
                tracing::warn!(
                    chain = %id,
                    "lost a chain soon after taking it, and will leave it for {wait:.1?}: can the \
                     stars reach each other at their --advertise addresses?"
                );
            } else {
                state.trades = 0;
            }
        }));
        Ok(true)
    }

    /// A star without the Express buckets never takes an Express chain, but knows those that can.
    async fn ask_another_to_take(self: &Arc<Self>, chain: ChainId) -> Result<()> {
        for holder in self.survey(Duration::ZERO).await?.holders_of(Class::Express) {
            let peer = self.peers.get(&self.env, &holder);
            if peer.ask(crate::peer::Request::Adopt { chain }).await.is_ok() {
                return Ok(());
            }
        }
        Err(Error::unavailable(express_is_not_served()))
    }
}
