//! What must hold once the faults have healed: liveness, expiry, reclaim, quiet and durability.

use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use nova_model::{
    Ack, Api, Append, Batch, ConfigPatch, Effect, ErrorKind, Fence, FencingToken, Read, Result,
    Start, StreamName, StreamRef,
};
use nova_runtime_sim::{World, sleep};
use nova_star::inspect::{Report, inspect};
use parking_lot::Mutex;
use sim::watch::{self, Due};
use sim::{Recorder, read_back, violation};
use tracing::debug;

use super::plan::{EXPIRY_SECONDS_MAX, StreamPlan};
use super::run::Verdict;
use super::workload::{Stage, bucket_patch};

/// For clients to be served again. A request that a fault caught takes 30 s to time out.
const RECOVERY_MAX: Duration = Duration::from_secs(120);
/// For all that is dead to be freed, beyond the time that it takes to expire.
const AUDIT_PASSES_MAX: u32 = 40;
/// How long each pass waits for a zone that does not answer.
const AUDIT_ZONE_WAIT: Duration = Duration::from_secs(10);

async fn within<T>(
    work: impl Future<Output = Verdict<T>>,
    stuck: impl FnOnce() -> String,
) -> Verdict<T> {
    watch::check_liveness(work, sleep(RECOVERY_MAX).map(|()| RECOVERY_MAX), stuck).await
}

/// Repeats `attempt` through one star until it succeeds.
async fn insist<T>(
    stage: &Stage,
    star: usize,
    what: &str,
    attempt: impl AsyncFn(&Recorder) -> Result<T>,
) -> Verdict<T> {
    let star = star % stage.plan.stars();
    let api = stage.history.record(&format!("finale>star-{star}"), stage.world.connect(star));
    let last_error = Mutex::new(None);
    let attempts = async {
        loop {
            match attempt(&api).await {
                Ok(value) => return Ok(value),
                Err(error) => *last_error.lock() = Some(error),
            }
            sleep(Duration::from_millis(500)).await;
        }
    };
    within(attempts, || format!("star-{star} did not {what}: {:?}", last_error.lock())).await
}

/// One star, and a majority of the zones, serve every stream while the rest stay broken.
pub async fn serve_alone(stage: &Stage, star: usize) -> Verdict {
    debug!(target: "sim", "star-{star} must serve on its own");
    stage.end();
    let streams = stage.plan.streams.iter().map(async |stream| {
        let append_and_read = async |api: &Recorder| {
            let ack = append(stage, api, stream).await?;
            let appended = StreamRef { name: stream.name.clone(), id: Some(ack.stream_id) };
            let start = Start::SeqNum(ack.start_seq_num);
            api.read(appended, Read { start, clamp: true, ..Read::default() }).await
        };
        insist(stage, star, &format!("serve {} on its own", stream.name), append_and_read).await
    });
    try_join_all(streams).await.map(drop)
}

/// Every client finishes, and every stream takes an append and can be read, through any star.
pub async fn recover(stage: &Stage, actors: impl Future<Output = Verdict>) -> Verdict {
    debug!(target: "sim", "the faults have healed");
    stage.end();
    let finishing = async {
        while !stage.busy_actors().is_empty() {
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    };
    within(finishing, || format!("{:?} have not finished", stage.busy_actors())).await?;
    let Stage { plan, world, .. } = stage;
    if plan.replaces_lost_zone && world.store.has_lost_a_zone() {
        debug!(target: "sim", "the lost zone's bucket is made again, while every star is down");
        (0..plan.stars()).for_each(|star| world.kill(star));
        world.store.replace_lost_zone();
        join_all((0..plan.stars()).map(|star| world.start(star))).await;
    }

    let streams = stage.plan.streams.iter().enumerate().map(async |(index, stream)| {
        let what = format!("append to {}", stream.name);
        let ack = insist(stage, index, &what, async |api| append(stage, api, stream).await).await?;
        stage.publish_last_append(index, ack);
        read_all(stage, index + 1, &stream.name).await
    });
    try_join_all(streams).await?;
    within(actors, || "a follower has not got the last record".into()).await?;
    check_throughput(stage)
}

async fn append(stage: &Stage, api: &Recorder, stream: &StreamPlan) -> Result<Ack> {
    let StreamPlan { name, config } = stream;
    let token = FencingToken::default();
    let fence = Fence { fencing_token: token.clone(), expected_token: None, match_seq_num: None };
    if let Err(error) = api.fence(name.clone().into(), fence).await {
        if error.kind == ErrorKind::NotFound {
            // If either fails, so does the next attempt's fence.
            let _ = api.create_bucket(name.bucket.clone(), bucket_patch(&stage.plan)).await;
            let _ = api.create_stream(name.clone(), config.clone()).await;
        }
        return Err(error);
    }
    let batch: Batch = stage.last_batch();
    api.append(name.clone().into(), Append { fencing_token: Some(token), ..batch.into() }).await
}

async fn read_all(stage: &Stage, star: usize, name: &StreamName) -> Verdict {
    let read = async |api: &Recorder| match read_back(api, name).await {
        // The model judges whether it may have been deleted for idleness.
        Err(error) if error.kind == ErrorKind::NotFound => Ok(()),
        result => result.map(drop),
    };
    insist(stage, star, &format!("read {name}"), read).await
}

/// Each new holder starts a stream's allowance afresh, so this is asked only of runs without faults.
fn check_throughput(stage: &Stage) -> Verdict {
    let bounded = |it: &&StreamPlan| it.config.max_bytes_per_second.is_some();
    let Some(StreamPlan { name, config }) = stage.plan.streams.iter().find(bounded) else {
        return Ok(());
    };
    let (ConfigPatch { max_bytes_per_second: Some(rate), .. }, []) =
        (config, &stage.plan.incidents[..])
    else {
        return Ok(());
    };
    // A joining star may be a second holder.
    let holders = stage.plan.stars() as u64;
    stage.history.look(|events| watch::check_throughput(events, name, *rate, holders))
}

/// With no client at work, the fleet expires and frees all that is due, and then stops writing.
/// A star that starts with nothing but the store still has every record.
pub async fn settle_down(stage: &Stage) -> Verdict {
    let Stage { plan, world, .. } = stage;
    let expiring = expiring_streams(stage).await?;
    debug!(target: "sim", "the clients have gone");
    let (began, settings) = (Instant::now(), &plan.settings);
    let expiry = Duration::from_secs(EXPIRY_SECONDS_MAX) + plan.assumptions().clock_error * 4;
    let zone_wait = if world.store.has_lost_a_zone() { AUDIT_ZONE_WAIT } else { Duration::ZERO };
    let bound = RECOVERY_MAX + expiry + (settings.audit_interval + zone_wait) * AUDIT_PASSES_MAX;
    // Longer than any timer that leads to a write, even on the slowest clock.
    let age_cap = settings.standard.age_cap.max(settings.express.age_cap);
    let quiet = (age_cap + settings.audit_interval).mul_f64(1.5);
    loop {
        let writes = world.store.writes_begun();
        sleep(quiet).await;
        let writes = world.store.writes_begun() - writes;
        let idle = watch::check_idle(writes, world.store.is_writing(), quiet);
        let overdue = began.elapsed() > bound;
        if idle.is_ok() || overdue {
            match watch::check_tidy(&inspect_store(world).await?, &expiring).and(idle) {
                Ok(()) => break,
                Err(violation) if overdue => return Err(violation),
                Err(_) => {}
            }
        }
    }

    debug!(target: "sim", "the store is tidy, and every star restarts");
    (0..plan.stars()).for_each(|star| world.kill(star));
    world.start(0).await;
    try_join_all(plan.streams.iter().map(|stream| read_all(stage, 0, &stream.name))).await.map(drop)
}

/// The streams that have a retention or an idle limit. Half of those that go when they are empty
/// are emptied here, long after their first timer.
async fn expiring_streams(stage: &Stage) -> Verdict<Vec<(StreamName, Due)>> {
    let mut expiring = Vec::new();
    for (index, StreamPlan { name, .. }) in stage.plan.streams.iter().enumerate() {
        let get = async |api: &Recorder| match api.get_stream(name.clone().into()).await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(Default::default()),
            result => result.map(|info| info.config),
        };
        let config = insist(stage, 0, &format!("describe {name}"), get).await?;
        let deleted = config.delete_after_idle_seconds.map(|_| Due::Deleted);
        let due = deleted.or(match (config.retention_seconds, config.delete_after_empty_seconds) {
            (Some(_), Some(_)) => Some(Due::Deleted),
            (Some(_), None) => Some(Due::Trimmed),
            (None, Some(_)) => Some(Due::DeletedIfEmpty),
            (None, None) => None,
        });
        if due == Some(Due::DeletedIfEmpty) && index % 2 == 1 {
            insist(stage, index, &format!("empty {name}"), async |api| {
                empty(stage, api, name).await
            })
            .await?;
        }
        expiring.extend(due.map(|due| (name.clone(), due)));
    }
    Ok(expiring)
}

async fn empty(stage: &Stage, api: &Recorder, name: &StreamName) -> Result<()> {
    let effects = vec![Effect::Trim { seq_num: u64::MAX, records: u32::MAX }];
    let fencing_token = Some(FencingToken::default());
    let append = Append { fencing_token, effects, ..stage.last_batch().into() };
    match api.append(name.clone().into(), append).await {
        Err(error) if error.kind.may_succeed_later() => Err(error),
        // The model judges whether it may have been deleted or fenced meanwhile.
        _ => Ok(()),
    }
}

/// Nothing that is live has been deleted or spoilt, other than the copies damaged on purpose.
async fn inspect_store(world: &World) -> Verdict<Report> {
    let report = inspect(world.store.snapshot(), World::true_clock()).await;
    let report = report.map_err(|error| violation!(Damage, "{error}"))?;
    watch::check_damage(&report, &world.store.damaged()).map(|()| report)
}
