//! Draws when each kind of fault strikes, where, and how hard.

use std::time::Duration;

use chaos_matrix::{Fault, Work};
use nova_engine::names;
use nova_model::Class;
use nova_runtime_sim::Verb::{Create, Delete, Get, List, Swap};
use nova_runtime_sim::{BucketId, Cue, Dice, Host, Loss, Trouble, Verb, Weather};

use super::{Blow, Incident};
use crate::simulator::plan::Plan;

/// Each is in the middle of a commit, a seal, a settle, a close, a delete or an audit.
const STEPS: &[(Verb, &str)] = &[
    (Create, "slots/"),
    (Create, "fences/"),
    (Create, "packs/"),
    (Create, "segments/"),
    (Swap, "chains/"),
    (Swap, "streams/"),
    (Swap, "buckets/"),
    (Delete, "slots/"),
    (List, "packs/"),
];
/// Most of what a client does ends in a stream's document, so that is here twice.
const FOLDERS: &[&str] =
    &["slots/", "packs/", "segments/", "streams/", "streams/", "chains/", "buckets/"];

pub fn draw(dice: &Dice, plan: &Plan) -> Vec<Incident> {
    let zones = plan.settings.express_buckets.len();
    let bad_zone = dice.within(0..zones.max(1));
    let mut incidents = Vec::new();
    for &fault in &plan.faults {
        let is_zonal = matches!(fault, Fault::ZoneBrownout | Fault::ZoneLoss | Fault::Damage);
        let times = match fault {
            _ if is_zonal && zones == 0 => 0,
            Fault::ZoneLoss | Fault::Rolling | Fault::HotPrefix | Fault::LeftBroken => 1,
            _ => dice.within(1..=(8 / plan.faults.len()).max(2)),
        };
        for _ in 0..times {
            // The first moments are when the fleet forms and every stream is created.
            let at = plan.duration.mul_f64(dice.within(-0.1..0.9_f64).max(0.0));
            let star = dice.within(0..plan.stars());
            incidents.extend(Drawing { dice, plan, at, star, bad_zone }.incidents(fault));
        }
    }
    let cuts_store = |fault: &Fault| {
        matches!(fault, Fault::StoreCut | Fault::Isolation | Fault::HotPrefix | Fault::Outage)
    };
    if plan.has(Work::Tokens) && plan.faults.iter().any(cuts_store) && dice.chance(0.7) {
        // Soon after the first tokens are used.
        let (at, star) = (dice.millis(2000, 6000), dice.within(0..plan.stars()));
        incidents.push(Drawing { dice, plan, at, star, bad_zone }.hidden_revocations());
    }
    for incident in &mut incidents {
        incident.lasts = incident.lasts.min(plan.duration.saturating_sub(incident.at));
    }
    incidents.sort_by_key(|incident| incident.at);
    incidents
}

fn ambush(incident: Incident, (verb, prefix): (Verb, &str), delay: Duration) -> Incident {
    Incident { ambush: Some((Cue { verb, prefix: prefix.into() }, delay)), ..incident }
}

#[derive(Clone, Copy)]
struct Drawing<'a> {
    dice: &'a Dice,
    plan: &'a Plan,
    at: Duration,
    star: usize,
    /// Losing a zone and a copy in another would be more than W = 2 promises to survive.
    bad_zone: usize,
}

impl Drawing<'_> {
    fn incidents(self, fault: Fault) -> Vec<Incident> {
        let Self { dice, plan, at, star, bad_zone } = self;
        let (calm, share) = (Weather::default(), dice.pick(&[0.02, 0.1, 0.3]));
        let spell = |weather| self.store(3000, 40_000, Trouble { weather, ..Trouble::default() });
        // Weather in one folder can be harder, and still let clients work.
        let local_spell = |weather: fn(f64) -> Weather| match dice.chance(0.5) {
            true => spell(weather(share)),
            false => self.store(3000, 40_000, self.in_a_folder(weather(dice.pick(&[0.3, 0.6])))),
        };
        let in_bucket = |bucket, weather| Trouble { bucket, weather, ..Trouble::default() };
        let any_zone = || BucketId::Zone(dice.within(0..plan.settings.express_buckets.len()));
        vec![match fault {
            Fault::Kill => self.maybe_ambush(self.incident(1, 8000, Blow::Kill(star))),
            Fault::KillAll => {
                return (0..plan.stars())
                    .map(|it| self.incident(1, 3000, Blow::Kill(it)))
                    .collect();
            }
            Fault::Vanish => self.maybe_ambush(self.incident(3000, 30_000, Blow::Vanish(star))),
            Fault::Pause => {
                let pause = self.incident(2500, 20_000, Blow::Pause(star));
                // Frozen in the middle of a read check, it wakes to evidence that is out of date.
                let check = match plan.draw_class(dice) {
                    Class::Standard => "chains/",
                    Class::Express => "fences/",
                };
                match dice.chance(0.5) {
                    true => ambush(pause, (Get, check), Duration::ZERO),
                    false => self.maybe_ambush(pause),
                }
            }
            Fault::Rolling => {
                let gap = dice.millis(20, 4000);
                let turn = |star| Incident {
                    at: at + gap * star as u32,
                    ..self.incident(1, 1000, Blow::ShutDown(star))
                };
                return (0..plan.stars()).map(turn).collect();
            }
            Fault::Partition => {
                // With several stars on the far side, some may still reach this one.
                let apart: Vec<_> = self.others().filter(|_| dice.chance(0.8)).collect();
                self.incident(1000, 20_000, Blow::Cut { star, to: apart.clone(), from: apart })
            }
            Fault::OneWay => self.incident(1000, 20_000, self.one_way()),
            Fault::Isolation => {
                let cut = self.incident(2000, 20_000, self.partition());
                let weather = dice.pick(&[self.down(), Weather { error: 1.0, ..calm }]);
                let blow = Blow::Store(self.for_the_star(weather));
                return vec![Incident { blow, ..cut.clone() }, cut];
            }
            Fault::ClientCut => self.incident(500, 10_000, Blow::CutClients(star)),
            Fault::Resets => self.maybe_ambush(self.incident(0, 0, Blow::Reset(star))),
            Fault::StoreCut => {
                // Its writes are then still landing while another star seals its epoch.
                let crawling = Weather { slow: 1.0, slow_ms_max: dice.scale(4000, 15_000), ..calm };
                let weather =
                    dice.pick(&[self.down(), Weather { lost_reply: 1.0, ..calm }, crawling]);
                self.maybe_ambush(self.store(1000, 25_000, self.for_the_star(weather)))
            }
            Fault::Clocks => {
                let wall_offset_ms = dice.within(-plan.clock_error_ms..=plan.clock_error_ms);
                self.incident(0, 0, Blow::Jump { star, wall_offset_ms })
            }
            Fault::Errors => local_spell(|error| Weather {
                error,
                hang: error / 20.0,
                short_page: 0.5,
                ..Weather::default()
            }),
            Fault::LostReplies => {
                local_spell(|lost_reply| Weather { lost_reply, ..Weather::default() })
            }
            Fault::Conflicts => local_spell(|conflict| Weather { conflict, ..Weather::default() }),
            Fault::LateWrites => {
                local_spell(|late_write| Weather { late_write, ..Weather::default() })
            }
            Fault::Throttling => spell(Weather { throttles_names: true, ..calm }),
            Fault::Stalls => {
                // Some requests then take far longer than others that were sent after them.
                let (share, slow) = (dice.pick(&[0.4, 0.6]), self.slow());
                let uneven = self.in_a_folder(Weather { slow: share, ..slow });
                let weather = Weather { slow: 0.0, stale_read: share, ..slow };
                let stale = Trouble { prefix: "streams/".into(), weather, ..Trouble::default() };
                return self.with_a_kill(self.store(3000, 40_000, dice.pick(&[uneven, stale])));
            }
            Fault::Brownout => {
                let bucket = dice.maybe(0.5, || BucketId::Standard);
                self.store(1000, 15_000, in_bucket(bucket, self.slow()))
            }
            Fault::Outage => {
                let bucket = dice.maybe(0.3, || BucketId::Standard);
                self.store(500, 25_000, in_bucket(bucket, self.down()))
            }
            Fault::MissingBucket => {
                let is_zone = !plan.settings.express_buckets.is_empty() && dice.chance(0.5);
                let bucket = if is_zone { any_zone() } else { BucketId::Standard };
                let gone = self.store(
                    200,
                    8000,
                    in_bucket(Some(bucket), Weather { missing: 1.0, ..calm }),
                );
                // After a kill, the next write of a chain's document is likely to be a seal's fence.
                return self.with_a_kill(ambush(gone, (Swap, "chains/"), Duration::ZERO));
            }
            Fault::HotPrefix => {
                let prefix =
                    dice.pick(&["slots/", "streams/", "streams/", "fences/", dice.pick(FOLDERS)]);
                let trouble = Trouble { prefix: prefix.into(), ..in_bucket(None, self.down()) };
                // Early and long, to outlast a star's own retries.
                let early = Self { at: at / 3, ..self };
                let hot = early.store(8000, 35_000, trouble);
                // A star that dies near the end leaves undone all that the trouble held up.
                let end = plan.duration.min(hot.at + hot.lasts) - dice.millis(0, 1000);
                return Self { at: dice.pick(&[hot.at, end, end]), ..self }.with_a_kill(hot);
            }
            Fault::ZoneBrownout => {
                let weather = dice.pick(&[self.slow(), self.down()]);
                let host = dice.maybe(0.4, || Host::Star(star));
                let trouble = Trouble { host, ..in_bucket(Some(any_zone()), weather) };
                return self.with_a_kill(self.store(1000, 20_000, trouble));
            }
            Fault::ZoneLoss => {
                let loss = dice.pick(&[Loss::Errors, Loss::Hangs, Loss::NoSuchBucket]);
                return self.with_a_kill(self.incident(
                    0,
                    0,
                    Blow::LoseZone { zone: bad_zone, loss },
                ));
            }
            Fault::Damage => self.incident(1000, 15_000, Blow::Damage { zone: bad_zone }),
            Fault::Rot => {
                let prefix = dice.pick(FOLDERS).into();
                return self.with_a_kill(self.incident(500, 8000, Blow::Rot { prefix }));
            }
            Fault::LeftBroken => return self.wreckage(),
        }]
    }

    fn incident(self, low_ms: u64, high_ms: u64, blow: Blow) -> Incident {
        let lasts = self.dice.millis(low_ms, high_ms);
        Incident { at: self.at, ambush: None, lasts, stays: false, blow }
    }

    fn store(self, low_ms: u64, high_ms: u64, trouble: Trouble) -> Incident {
        self.incident(low_ms, high_ms, Blow::Store(trouble))
    }

    /// The windows between two steps of the protocol are too short to hit by the clock.
    fn maybe_ambush(self, incident: Incident) -> Incident {
        let dice = self.dice;
        let delay = dice.millis(0, dice.pick(&[0, self.plan.standard_latency.median_ms]));
        if dice.chance(0.7) { ambush(incident, dice.pick(STEPS), delay) } else { incident }
    }

    /// In a run that kills stars, one dies at `self.at`, so that a seal meets the incident.
    fn with_a_kill(self, incident: Incident) -> Vec<Incident> {
        let is_deadly =
            |fault: &Fault| matches!(fault, Fault::Kill | Fault::KillAll | Fault::Vanish);
        let kills = self.plan.faults.iter().any(is_deadly);
        let kill = kills.then(|| self.incident(1, 2000, Blow::Kill(self.star)));
        [incident].into_iter().chain(kill).collect()
    }

    /// The star serves as before, and has only its clock to tell it that it is behind.
    fn hidden_revocations(self) -> Incident {
        let trouble =
            Trouble { prefix: names::REVOCATIONS.into(), ..self.for_the_star(self.down()) };
        // Longer than any token takes to end.
        self.store(30_000, 40_000, trouble)
    }

    /// Breaks every star but one, and a zone if the rest make a quorum.
    fn wreckage(self) -> Vec<Incident> {
        let Self { dice, plan, bad_zone, .. } = self;
        let break_star = |star| {
            let it = Self { star, ..self };
            let store_cut = Blow::Store(it.for_the_star(it.down()));
            dice.pick(&[
                Blow::Kill(star),
                Blow::Pause(star),
                it.partition(),
                it.one_way(),
                store_cut,
            ])
        };
        let has_spare_zone = plan.settings.express_buckets.len() > plan.settings.express_quorum;
        let zone = has_spare_zone.then(|| {
            let bucket = Some(BucketId::Zone(bad_zone));
            Blow::Store(Trouble { bucket, weather: self.down(), ..Trouble::default() })
        });
        let stay = |blow| {
            let lasts = dice.millis(0, 5000);
            Incident { at: plan.duration - lasts, ambush: None, lasts, stays: true, blow }
        };
        self.others().map(break_star).chain(zone).map(stay).collect()
    }

    fn others(self) -> impl Iterator<Item = usize> {
        (0..self.plan.stars()).filter(move |other| *other != self.star)
    }

    fn partition(self) -> Blow {
        Blow::Cut { star: self.star, to: self.others().collect(), from: self.others().collect() }
    }

    fn one_way(self) -> Blow {
        let (star, others, none) = (self.star, self.others().collect(), Vec::new());
        match self.dice.chance(0.5) {
            true => Blow::Cut { star, to: others, from: none },
            false => Blow::Cut { star, to: none, from: others },
        }
    }

    fn slow(self) -> Weather {
        let (slow, slow_ms_max) = (self.dice.pick(&[0.1, 0.5, 1.0]), self.dice.scale(200, 8000));
        Weather { slow, slow_ms_max, ..Weather::default() }
    }

    fn down(self) -> Weather {
        let calm = Weather::default();
        self.dice.pick(&[Weather { error: 1.0, ..calm }, Weather { hang: 1.0, ..calm }])
    }

    fn for_the_star(self, weather: Weather) -> Trouble {
        Trouble { host: Some(Host::Star(self.star)), weather, ..Trouble::default() }
    }

    fn in_a_folder(self, weather: Weather) -> Trouble {
        Trouble { prefix: self.dice.pick(FOLDERS).into(), weather, ..Trouble::default() }
    }
}
