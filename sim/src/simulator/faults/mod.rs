//! What a fault is, and how it is carried out. All heal, except a lost zone, a damaged copy and a
//! clock that has jumped.

mod draw;

use std::time::Duration;

use futures::future::{join, join_all};
use futures::lock::Mutex;
use futures::{FutureExt, channel::oneshot};
use madsim::time::TimeHandle;
use nova_runtime_sim::{BucketId, Cue, Host, Loss, Trouble, World, sleep, timeout};
use serde::{Deserialize, Serialize};
use tracing::debug;

pub use self::draw::draw;
use super::plan::Plan;
use super::run::Verdict;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Incident {
    pub at: Duration,
    /// It then waits for such a request, and this much longer, and strikes the star that sent it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ambush: Option<(Cue, Duration)>,
    pub lasts: Duration,
    /// It outlasts the other faults, until a star that it spares has served every stream.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stays: bool,
    pub blow: Blow,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Blow {
    Kill(usize),
    Vanish(usize),
    Pause(usize),
    ShutDown(usize),
    /// Paths between a star and others are cut.
    Cut {
        star: usize,
        to: Vec<usize>,
        from: Vec<usize>,
    },
    CutClients(usize),
    Reset(usize),
    Jump {
        star: usize,
        wall_offset_ms: i64,
    },
    Store(Trouble),
    LoseZone {
        zone: usize,
        loss: Loss,
    },
    /// Damages a copy every 100 ms.
    Damage {
        zone: usize,
    },
    /// Damages objects in the standard bucket, and then restores them.
    Rot {
        prefix: String,
    },
}

impl Blow {
    /// Every star that it names, its victim first.
    pub fn stars_mut(&mut self) -> Vec<&mut usize> {
        match self {
            Self::Kill(star)
            | Self::Vanish(star)
            | Self::Pause(star)
            | Self::ShutDown(star)
            | Self::CutClients(star)
            | Self::Reset(star)
            | Self::Jump { star, .. }
            | Self::Store(Trouble { host: Some(Host::Star(star)), .. }) => vec![star],
            Self::Cut { star, to, from } => [star].into_iter().chain(to).chain(from).collect(),
            Self::Store(_) | Self::LoseZone { .. } | Self::Damage { .. } | Self::Rot { .. } => {
                Vec::new()
            }
        }
    }

    pub fn zone(&self) -> Option<usize> {
        match *self {
            Self::LoseZone { zone, .. }
            | Self::Damage { zone }
            | Self::Store(Trouble { bucket: Some(BucketId::Zone(zone)), .. }) => Some(zone),
            _ => None,
        }
    }

    pub fn victim(&self) -> Option<usize> {
        self.clone().stars_mut().first().map(|star| **star)
    }

    /// The victim and `target` change places.
    fn aimed_at(mut self, target: usize) -> Self {
        let victim = self.victim();
        for star in self.stars_mut() {
            match victim {
                Some(victim) if *star == victim => *star = target,
                Some(victim) if *star == target => *star = victim,
                _ => {}
            }
        }
        self
    }
}

/// The star that must serve while the incidents that stay are left broken, if there are any.
fn survivor(plan: &Plan) -> Option<usize> {
    let victims: Vec<_> =
        plan.incidents.iter().filter(|it| it.stays).map(|it| it.blow.victim()).collect();
    (0..plan.stars()).find(|star| !victims.is_empty() && !victims.contains(&Some(*star)))
}

/// Returns once every incident has struck and healed. Those that stay heal after `serve_alone`.
pub async fn inflict(
    world: &World,
    plan: &Plan,
    serve_alone: impl AsyncFnOnce(usize) -> Verdict,
) -> Verdict {
    let time = TimeHandle::current();
    let end = time.elapsed() + plan.duration;
    let time_left = || end.saturating_sub(time.elapsed());
    let (serving, served) = oneshot::channel::<()>();
    let served = served.map(drop).shared();
    let processes: Vec<_> = (0..plan.stars()).map(|_| Mutex::new(())).collect();
    let play =
        async |(incident, Incident { at, ambush, lasts, stays, blow }): (usize, &Incident)| {
            let mut blow = blow.clone();
            sleep(*at).await;
            if let Some((cue, delay)) = ambush {
                blow = blow
                    .aimed_at(timeout(time_left(), world.store.next_request(cue.clone())).await?);
                sleep(*delay).await;
            }
            let _process = match blow {
                // A star that is down or frozen is spared a second blow.
                Blow::Kill(star)
                | Blow::Vanish(star)
                | Blow::Pause(star)
                | Blow::ShutDown(star) => Some(processes[star].try_lock()?),
                _ => None,
            };
            let lasts = time_left().min(*lasts);
            debug!(target: "fault", incident, victim = blow.victim(), "{blow:?} for {lasts:?}");
            let healed = match stays {
                true => served.clone().left_future(),
                false => async move { sleep(lasts).await }.right_future(),
            };
            strike(world, &blow, healed).await;
            debug!(target: "fault", incident, "over: {blow:?}");
            Some(())
        };
    let play_all = |stays| {
        join_all(
            plan.incidents
                .iter()
                .enumerate()
                .filter(|(_, it)| it.stays == stays)
                .map(&play)
                .collect::<Vec<_>>(),
        )
    };
    let passing = async {
        let _serving = serving;
        join(play_all(false), sleep(plan.duration)).await;
        match survivor(plan) {
            Some(star) => serve_alone(star).await,
            None => Ok(()),
        }
    };
    join(passing, play_all(true)).await.0
}

async fn strike(world: &World, blow: &Blow, healed: impl Future<Output = ()>) {
    match *blow {
        Blow::Kill(star) => {
            world.kill(star);
            healed.await;
            world.start(star).await;
        }
        Blow::Vanish(star) => {
            world.pause(star);
            healed.await;
            world.kill(star);
            world.start(star).await;
        }
        Blow::Pause(star) => {
            world.pause(star);
            healed.await;
            world.resume(star);
        }
        Blow::ShutDown(star) => {
            world.shut_down(star).await;
            healed.await;
            world.start(star).await;
        }
        Blow::Cut { star, ref to, ref from } => {
            let paths =
                to.iter().map(|to| (star, *to)).chain(from.iter().map(|from| (*from, star)));
            let paths: Vec<_> =
                paths.map(|(from, to)| (Host::Star(from), Host::Star(to))).collect();
            cut(world, &paths, healed).await;
        }
        Blow::CutClients(star) => {
            let star = Host::Star(star);
            cut(world, &[(Host::Clients, star), (star, Host::Clients)], healed).await;
        }
        Blow::Reset(star) => world.reset_connections(star),
        Blow::Jump { star, wall_offset_ms } => world.jump_clock(star, wall_offset_ms),
        Blow::Store(ref trouble) => {
            let trouble = world.store.begin_trouble(trouble.clone());
            healed.await;
            world.store.end_trouble(trouble);
        }
        Blow::LoseZone { zone, loss } => world.store.lose_zone(zone, loss),
        Blow::Damage { zone } => {
            let mut healed = std::pin::pin!(healed);
            while timeout(Duration::from_millis(100), &mut healed).await.is_none() {
                world.store.damage_a_copy(zone);
            }
        }
        Blow::Rot { ref prefix } => {
            let backups = world.store.rot(prefix);
            healed.await;
            world.store.restore(backups);
        }
    }
}

async fn cut(world: &World, paths: &[(Host, Host)], healed: impl Future<Output = ()>) {
    paths.iter().for_each(|&(from, to)| world.cut(from, to));
    healed.await;
    paths.iter().for_each(|&(from, to)| world.mend(from, to));
}
