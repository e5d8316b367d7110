//! What a seed draws before anything runs: the fleet, its settings, the workload and the faults.

use std::fmt;
use std::time::Duration;

use chaos_matrix::{ALL_FAULTS, ALL_WORK, Classes, Fault, Scenario, Work};
use nova_model::{Class, ConfigPatch, StreamName, TimestampMode};
use nova_runtime_sim::{BucketId, ClockFault, Dice, Latency};
use nova_star::{Budgets, ClassSettings, Layout, Settings, ZoneBucket};
use sim::Assumptions;

use super::faults::{self, Incident};
use super::workload::Role;

const KIB: u64 = 1 << 10;
/// Never deleted.
pub const MAIN_BUCKET: &str = "main";
/// Deleted and created again, under [`Work::Churn`].
pub const CHURN_BUCKET: &str = "churn";
/// The longest `retention_seconds` and `delete_after_idle_seconds`.
pub const EXPIRY_SECONDS_MAX: u64 = 12;

#[derive(Clone, Debug)]
pub struct Plan {
    /// For what is drawn as the run goes: latencies, the fates of requests, the stars' entropy.
    pub seed: u64,
    /// How long the workload and the faults go on.
    pub duration: Duration,
    pub classes: Classes,
    pub work: Vec<Work>,
    pub faults: Vec<Fault>,
    /// The same on every star, but for its address and zone.
    pub settings: Settings,
    /// One for each star.
    pub clocks: Vec<ClockFault>,
    /// No wall clock is ever further off.
    pub clock_error_ms: i64,
    pub standard_latency: Latency,
    pub express_latency: Latency,
    pub network_delay_ms_max: u64,
    pub record_bytes_max: u64,
    pub streams: Vec<StreamPlan>,
    pub actors: Vec<ActorPlan>,
    pub incidents: Vec<Incident>,
}

#[derive(Clone, Debug)]
pub struct StreamPlan {
    pub name: StreamName,
    pub config: ConfigPatch,
}

/// A client that repeats one kind of work.
#[derive(Clone, Debug)]
pub struct ActorPlan {
    pub role: Role,
    /// Indexes into [`Plan::streams`].
    pub streams: Vec<usize>,
    /// The star that it prefers.
    pub star: usize,
    pub rest_ms_max: u64,
    /// How long it waits for an answer.
    pub patience: Duration,
    pub seed: u64,
}

impl Plan {
    pub fn draw(seed: u64, scenario: Option<&Scenario>) -> Self {
        let dice = &Dice::new(seed);
        let (stars, classes, work, faults) = match scenario {
            Some(it) => {
                (dice.within(it.stars.clone()), it.classes, it.work.into(), it.faults.into())
            }
            None => (
                dice.pick(&[1, 2, 2, 3, 3, 4]),
                dice.pick(&[Classes::Standard, Classes::Express, Classes::Both]),
                some_of(dice, ALL_WORK, dice.pick(&[0.2, 0.4, 0.7])),
                some_of(dice, ALL_FAULTS, dice.pick(&[0.1, 0.2, 0.35, 0.6])),
            ),
        };
        let (zones, quorum) = match classes {
            Classes::Standard => (0, 2),
            _ if faults.contains(&Fault::ZoneLoss) => dice.pick(&[(3, 2), (3, 2), (4, 2), (4, 3)]),
            _ => dice.pick(&[(2, 2), (3, 2), (3, 2), (3, 2), (3, 3), (4, 2), (4, 3)]),
        };
        let bad_clocks = faults.contains(&Fault::Clocks);
        let clock_error_ms = if bad_clocks { dice.scale(50, 20_000) as i64 } else { 0 };
        let clock = |_| ClockFault {
            wall_offset_ms: dice.within(-clock_error_ms..=clock_error_ms),
            gain_permille: if bad_clocks { dice.within(-300..=300) } else { 0 },
        };
        let latency = |median_ms| Latency { median_ms, tail: dice.pick(&[0.0, 0.01, 0.05]) };
        let flood = work.contains(&Work::Flood);
        let mut plan = Self {
            seed: dice.number(),
            duration: Duration::from_secs(dice.within(15..=40)),
            classes,
            settings: draw_settings(dice, zones, quorum, flood),
            clocks: (0..stars).map(clock).collect(),
            clock_error_ms,
            standard_latency: latency(dice.scale(2, 80)),
            express_latency: latency(dice.scale(1, 10)),
            network_delay_ms_max: dice.pick(&[0, 2, 5, 30]),
            record_bytes_max: if flood { 2000 } else { dice.scale(16, 400) },
            work,
            faults,
            streams: Vec::new(),
            actors: Vec::new(),
            incidents: Vec::new(),
        };
        plan.draw_workload(dice);
        plan.incidents = faults::draw(dice, &plan);
        plan
    }

    pub fn stars(&self) -> usize {
        self.clocks.len()
    }

    /// No client sends more at once, with all that is stored beside the records.
    pub fn batch_bytes_max(&self) -> u64 {
        (6 * self.record_bytes_max).max(8 * KIB + self.record_bytes_max) + 4 * KIB
    }

    pub fn has(&self, work: Work) -> bool {
        self.work.contains(&work)
    }

    pub fn assumptions(&self) -> Assumptions {
        Assumptions {
            clock_error: Duration::from_millis(self.clock_error_ms.unsigned_abs()),
            producers_remembered: self.settings.layout.producers_remembered,
            // Only a copy that has a whole twin is ever damaged.
            damage_injected: false,
            search_time_max: Duration::from_secs(20),
        }
    }

    pub fn draw_class(&self, dice: &Dice) -> Class {
        match self.classes {
            Classes::Standard => Class::Standard,
            Classes::Express => Class::Express,
            Classes::Both => dice.pick(&[Class::Standard, Class::Express]),
        }
    }

    /// Adds a stream in the plan's classes, and gives its index.
    fn add_stream(&mut self, dice: &Dice, bucket: &str, key: &str, config: ConfigPatch) -> usize {
        let name = StreamName::new(bucket, key).expect("the plan's names are valid");
        let config = ConfigPatch { class: Some(self.draw_class(dice)), ..config };
        self.streams.push(StreamPlan { name, config });
        self.streams.len() - 1
    }

    fn add_actors(&mut self, dice: &Dice, count: usize, role: Role, streams: &[usize]) {
        for _ in 0..count {
            let (low, high) = role.rest_ms();
            self.actors.push(ActorPlan {
                role,
                streams: streams.into(),
                star: dice.within(0..self.stars()),
                rest_ms_max: dice.scale(low, high),
                patience: dice.millis(1500, 40_000),
                seed: dice.number(),
            });
        }
    }

    fn draw_workload(&mut self, dice: &Dice) {
        let seconds = || Some(Some(dice.within(1..=EXPIRY_SECONDS_MAX)));
        let plain = ConfigPatch::default;
        // Keys that are prefixes and folders of each other, or differ only in case.
        let mut busy = Vec::new();
        for key in &["a", "a/b", "A"][..dice.within(1..=3)] {
            let mut config = plain();
            if self.has(Work::Stamps) {
                config = draw_timestamping(dice);
            }
            config.retention_seconds =
                seconds().filter(|_| self.has(Work::Expiry) && dice.chance(0.5));
            busy.push(self.add_stream(dice, MAIN_BUCKET, key, config));
        }
        let mut fleeting = Vec::new();
        if self.has(Work::Expiry) {
            let config = ConfigPatch { delete_after_idle_seconds: seconds(), ..plain() };
            fleeting.push(self.add_stream(dice, MAIN_BUCKET, "idle", config));
            let config = ConfigPatch { retention_seconds: seconds(), ..plain() };
            fleeting.push(self.add_stream(dice, MAIN_BUCKET, "é retained", config));
            self.add_actors(dice, 1, Role::Visitor, &fleeting);
        }
        if self.has(Work::Churn) {
            let names = [(MAIN_BUCKET, "a/"), (CHURN_BUCKET, "a"), (CHURN_BUCKET, "b")];
            let churned = names.map(|(bucket, key)| self.add_stream(dice, bucket, key, plain()));
            self.add_actors(dice, 2, Role::Churner, &churned);
            self.add_actors(dice, dice.within(1..=2), Role::BucketChurner, &churned[1..]);
            busy.extend(&churned[..dice.within(1..=3)]);
        }
        if self.has(Work::Throttle) {
            let rate = Some(self.record_bytes_max * dice.scale(4, 40));
            let config = ConfigPatch { max_bytes_per_second: rate, ..plain() };
            let slow = [self.add_stream(dice, MAIN_BUCKET, "slow", config)];
            self.add_actors(dice, 1, Role::Pipeliner, &slow);
            self.add_actors(dice, 1, Role::Appender, &slow);
        }
        if self.has(Work::Crowd) {
            let crowd: Vec<_> = (0..dice.within(6..20))
                .map(|index| self.add_stream(dice, MAIN_BUCKET, &format!("crowd/{index}"), plain()))
                .collect();
            self.add_actors(dice, 2, Role::Appender, &crowd);
            self.add_actors(dice, 1, Role::Reader, &crowd);
            self.add_actors(dice, self.has(Work::Trims).into(), Role::Trimmer, &crowd);
        }

        let watched = [&busy[..], &fleeting].concat();
        self.add_actors(dice, dice.within(2..=3), Role::Appender, &busy);
        self.add_actors(dice, dice.within(2..=3), Role::Reader, &watched);
        self.add_actors(dice, 1, Role::Monitor, &busy);
        for (work, role, most) in [
            (Work::Sessions, Role::Pipeliner, 2),
            (Work::Flood, Role::Pipeliner, 3),
            (Work::Producers, Role::Uploader, 2),
            (Work::Producers, Role::Resender, 2),
            (Work::Producers, Role::Downloader, 1),
            (Work::Followers, Role::Subscriber, 3),
            (Work::Followers, Role::Follower, 2),
            (Work::Trims, Role::Trimmer, 1),
            (Work::Fences, Role::Fencer, 2),
            (Work::Stamps, Role::Configurer, 1),
            (Work::Expiry, Role::Configurer, 1),
            (Work::Fences, Role::Configurer, 1),
            (Work::Moves, Role::Mover, 2),
        ] {
            if self.has(work) {
                self.add_actors(dice, dice.within(1..=most), role, &busy);
            }
        }
    }
}

pub fn draw_timestamping(dice: &Dice) -> ConfigPatch {
    use TimestampMode::{Arrival, ClientPrefer, ClientRequire};
    ConfigPatch {
        timestamp_mode: dice.maybe(0.8, || dice.pick(&[ClientPrefer, ClientRequire, Arrival])),
        timestamps_uncapped: dice.maybe(0.5, || dice.chance(0.5)),
        ..ConfigPatch::default()
    }
}

fn some_of<T: Copy>(dice: &Dice, all: &[T], share: f64) -> Vec<T> {
    all.iter().copied().filter(|_| dice.chance(share)).collect()
}

/// Budgets and thresholds so small that a short run settles, merges, evicts and waits for room.
fn draw_settings(dice: &Dice, zones: usize, express_quorum: usize, flood: bool) -> Settings {
    let size = |low, high| dice.scale(low, high) as usize;
    let class = |flush_ms_max, deadline_ms_min, deadline_ms_max| ClassSettings {
        flush_interval: dice.millis(0, flush_ms_max),
        publish_deadline: dice.millis(deadline_ms_min, deadline_ms_max),
        age_cap: dice.millis(2000, 15_000),
        flights_in_flight_max: dice.pick(&[1, 2, 8, 128, 128]),
        hedge: dice.chance(0.7),
    };
    let budget = || size(16 * KIB, if flood { 64 * KIB } else { 1024 * KIB });
    let flight_bytes_max = size(KIB, 64 * KIB);
    let bucket =
        |zone| ZoneBucket { zone: format!("z{zone}"), bucket: BucketId::Zone(zone).to_string() };
    Settings {
        address: String::new(),
        zone: None,
        express_buckets: (0..zones).map(bucket).collect(),
        express_quorum,
        standard: class(200, 4000, 20_000),
        express: class(10, 500, 2000),
        audit_interval: dice.millis(3000, 15_000),
        budgets: Budgets {
            intake_bytes: budget(),
            pool_bytes: budget(),
            straggler_bytes: size(KIB, 128 * KIB),
            tail_cache_bytes: size(KIB, 256 * KIB),
            read_cache_bytes: budget(),
            delivery_bytes: size(4 * KIB, 256 * KIB),
            backlog_flights: size(8, 256),
            backlog_bytes: budget(),
            loaded_streams: size(8, 64),
            producer_sessions: size(3, 64),
            subscriptions: size(4, 64),
        },
        layout: Layout {
            flight_bytes_worthwhile: size(256, flight_bytes_max as u64),
            flight_bytes_max,
            settle_flights: size(2, 64),
            settle_bytes: size(2 * KIB, 256 * KIB),
            segment_bytes_min: size(256, 32 * KIB),
            object_bytes_max: size(4 * KIB, 128 * KIB),
            block_bytes: size(128, 16 * KIB),
            directory_page_rows: size(2, 32),
            index_page_entries: size(2, 16),
            merge_layers: size(2, 4),
            pack_age: dice.pick(&[dice.millis(5000, 20_000), Layout::default().pack_age]),
            producers_remembered: dice.pick(&[2, 4, 256]),
        },
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { duration, classes, work, settings, clocks, .. } = self;
        writeln!(f, "plan: {} stars for {duration:?}, {classes:?}, {work:?}", self.stars())?;
        writeln!(f, "plan: {settings:?}\nplan: {clocks:?}")?;
        self.streams.iter().try_for_each(|stream| writeln!(f, "plan: {stream:?}"))?;
        self.actors.iter().try_for_each(|actor| writeln!(f, "plan: {actor:?}"))?;
        self.incidents.iter().try_for_each(|incident| writeln!(f, "plan: {incident:?}"))?;
        let Self { standard_latency, express_latency, network_delay_ms_max, .. } = self;
        write!(f, "plan: {standard_latency:?}, Express {express_latency:?}, ")?;
        write!(f, "network up to {network_delay_ms_max} ms")
    }
}
