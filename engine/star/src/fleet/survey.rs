//! Every chain of the fleet: where new streams go, and what `nova fleet` shows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use nova_engine::document::{ChainDoc, Holder, Layer};
use nova_engine::ids::ChainId;
use nova_engine::names;
use nova_engine::time::Time;
use nova_model::{ChainStatus, Class, Error, ErrorKind, Fleet, Result};

use super::express_is_not_served;
use crate::Core;
use crate::peer::{Peer, Reply, Request};

/// A star that joins tells the others, so this only bounds how long a missed notice matters.
const PLACEMENT_AGE_MAX: Duration = Duration::from_secs(10);

pub struct Survey {
    begun_tick: u64,
    begun_at: Time,
    /// Without those whose document is damaged.
    pub chains: BTreeMap<ChainId, ChainDoc>,
    pub unused_id: ChainId,
}

impl Survey {
    pub fn of_class(&self, class: Class) -> impl Iterator<Item = (ChainId, &ChainDoc)> {
        self.chains.iter().filter(move |(_, doc)| doc.class == class).map(|(id, doc)| (*id, doc))
    }

    pub fn holders_of(&self, class: Class) -> BTreeSet<Holder> {
        self.of_class(class).filter_map(|(_, doc)| doc.holder.clone()).collect()
    }
}

impl Core {
    /// Reads every chain's document, unless that was done within `age_max`.
    pub async fn survey(&self, age_max: Duration) -> Result<Arc<Survey>> {
        let (arrived, standard) = (self.env.tick(), &self.env.storage.standard);
        let mut last = self.fleet.survey.lock().await;
        let is_stale = self.fleet.survey_is_stale.swap(false, Ordering::SeqCst);
        let now = self.env.timer.now();
        let is_usable =
            |survey: &Arc<Survey>| survey.begun_tick > arrived || now - survey.begun_at < age_max;
        last.take_if(|survey| is_stale || !is_usable(survey));
        if let Some(survey) = &*last {
            return Ok(survey.clone());
        }
        let begun_tick = self.env.tick();
        let listed = standard.list_all(names::CHAINS).await?;
        let docs =
            join_all(listed.iter().map(|object| standard.read::<ChainDoc>(&object.name))).await;
        let (mut chains, mut unused_id) = (BTreeMap::new(), ChainId(0));
        for (object, doc) in listed.iter().zip(docs) {
            let Some(id) = names::chain_of(&object.name) else { continue };
            unused_id = unused_id.max(ChainId(id.0.saturating_add(1)));
            match doc {
                Ok(doc) => chains.extend(doc.body.map(|doc| (id, doc))),
                Err(error) if error.kind == ErrorKind::Corrupt => {}
                Err(error) => return Err(error),
            }
        }
        Ok(last.insert(Arc::new(Survey { begun_tick, begun_at: now, chains, unused_id })).clone())
    }

    /// A chain for a new or moving stream. Each live star gets its turn.
    pub async fn place_stream(self: &Arc<Self>, class: Class) -> Result<ChainId> {
        if self.env.bucket_set(class).is_none() {
            return self.place_elsewhere(class).await;
        }
        let damaged: Vec<_> = self.fleet.held().filter(|c| c.is_damaged()).map(|c| c.id).collect();
        for age_max in [PLACEMENT_AGE_MAX, Duration::ZERO] {
            let (survey, mut by_holder) = (self.survey(age_max).await?, BTreeMap::new());
            for (id, doc) in survey.of_class(class).filter(|(id, _)| !damaged.contains(id)) {
                by_holder.entry(&doc.holder).or_insert(id);
            }
            let is_live = |holder: &Holder| {
                *holder == self.env.me || !self.peers.get(&self.env, holder).is_dead()
            };
            let live = by_holder.iter().filter(|(holder, _)| holder.as_ref().is_some_and(is_live));
            if let Some(chain) = self.in_turn(live.map(|(_, id)| *id).collect()) {
                return Ok(chain);
            }
            self.hold_a_chain(class).await?;
        }
        let own = self.fleet.held().find(|chain| chain.class == class && !chain.is_damaged());
        own.map(|chain| chain.id)
            .ok_or_else(|| Error::unavailable("the fleet has no chain to offer"))
    }

    /// For a class that this star cannot serve, it takes a holder that answers.
    async fn place_elsewhere(self: &Arc<Self>, class: Class) -> Result<ChainId> {
        let mut kind = ErrorKind::Invalid;
        for age_max in [PLACEMENT_AGE_MAX, Duration::ZERO] {
            let survey = self.survey(age_max).await?;
            let checks = survey.of_class(class).map(async |(id, doc)| {
                let peer = self.peers.get(&self.env, doc.holder.as_ref()?);
                peer.ping(false).await.map(|_| id)
            });
            let checks = join_all(checks.collect::<Vec<_>>()).await;
            if !checks.is_empty() {
                kind = ErrorKind::Unavailable;
            }
            if let Some(chain) = self.in_turn(checks.into_iter().flatten().collect()) {
                return Ok(chain);
            }
        }
        Err(Error::new(kind, express_is_not_served()))
    }

    fn in_turn(&self, chains: Vec<ChainId>) -> Option<ChainId> {
        let turn = self.fleet.placements.fetch_add(1, Ordering::Relaxed);
        chains
            .get(turn.wrapping_add(self.env.me.star.0 as usize).checked_rem(chains.len())?)
            .copied()
    }

    /// Each other star that holds a chain, once.
    pub(super) fn other_holders(&self, survey: &Survey) -> Vec<Arc<Peer>> {
        let holders: BTreeSet<_> =
            survey.chains.values().filter_map(|doc| doc.holder.as_ref()).collect();
        let others = holders.into_iter().filter(|holder| **holder != self.env.me);
        others.map(|holder| self.peers.get(&self.env, holder)).collect()
    }

    pub async fn fleet_status(self: &Arc<Self>) -> Result<Fleet> {
        let survey = self.survey(Duration::ZERO).await?;
        let peers = self.other_holders(&survey);
        let mut reports =
            vec![(self.status(), self.fleet.held().map(|chain| chain.status()).collect())];
        for reply in join_all(peers.iter().map(|peer| peer.ask(Request::Status))).await {
            if let Ok(Reply::Status(star, chains)) = reply {
                reports.push((star, chains));
            }
        }
        reports.sort_by(|a, b| a.0.address.cmp(&b.0.address));
        let chain_status = |(id, doc): (&ChainId, &ChainDoc)| {
            let star = doc.holder.as_ref().map(|holder| holder.star.to_string());
            let report = reports.iter().find(|(status, _)| Some(&status.id) == star.as_ref());
            let held = report.and_then(|(_, chains)| chains.iter().find(|chain| chain.id == id.0));
            ChainStatus {
                id: id.0,
                class: doc.class,
                epoch: doc.epoch.0,
                holder: doc.holder.as_ref().map(|holder| holder.address.clone()),
                packs: doc.layers.iter().map(|layer| layer.packs.len() as u64).sum(),
                pack_bytes: doc.layers.iter().map(Layer::bytes).sum(),
                ..held.cloned().unwrap_or_default()
            }
        };
        let chains = survey.chains.iter().map(chain_status).collect();
        Ok(Fleet { stars: reports.into_iter().map(|(star, _)| star).collect(), chains })
    }
}
