//! What must hold once the faults have healed: liveness, expiry, reclaim, quiet and durability.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use madsim::time::{sleep, timeout};
use nova_model::{
    Ack, Api, Append, Batch, ConfigPatch, ErrorKind, Fence, FencingToken, Result, StreamName,
};
use nova_runtime_sim::World;
use nova_star::inspect::{Report, inspect};
use sim::history::Answer;
use sim::{Recorder, Violation, read_back, require};
use tracing::debug;

use super::plan::{EXPIRY_SECONDS_MAX, StreamPlan};
use super::run::Verdict;
use super::workload::{Stage, bucket_patch};

/// For clients to be served again. A request that a fault caught takes 30 s to time out.
const RECOVERY_MAX: Duration = Duration::from_secs(120);
/// For all that is dead to be freed, beyond the time that it takes to expire.
const AUDIT_PASSES_MAX: u32 = 40;

async fn within<T>(what: &str, work: impl Future<Output = Verdict<T>>) -> Verdict<T> {
    let detail = format!("{what} within {RECOVERY_MAX:?}, though every fault had healed");
    timeout(RECOVERY_MAX, work).await.unwrap_or(Err(Violation { check: "liveness", detail }))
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
    let mut last_error = None;
    let attempts = async {
        loop {
            match attempt(&api).await {
                Ok(value) => return Ok(value),
                Err(error) => last_error = Some(error),
            }
            sleep(Duration::from_millis(500)).await;
        }
    };
    let verdict = within(&format!("star-{star} did not {what}"), attempts).await;
    verdict.map_err(|it| Violation { detail: format!("{}: {last_error:?}", it.detail), ..it })
}

/// Every client finishes, and every stream takes an append and can be read, through any star.
pub async fn recover(stage: &Stage, actors: impl Future<Output = Verdict>) -> Verdict {
    debug!(target: "sim", "the faults have healed");
    stage.end();
    let finished = within("", async {
        while !stage.busy_actors().is_empty() {
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    });
    let busy = |it: Violation| format!("{:?} did not finish{}", stage.busy_actors(), it.detail);
    finished.await.map_err(|it| Violation { check: it.check, detail: busy(it) })?;

    let streams = stage.plan.streams.iter().enumerate().map(async |(index, stream)| {
        let what = format!("append to {}", stream.name);
        let ack = insist(stage, index, &what, async |api| append(stage, api, stream).await).await?;
        stage.publish_last_append(index, ack);
        read_all(stage, index + 1, &stream.name).await
    });
    try_join_all(streams).await?;
    within("a follower did not get the last record", actors).await?;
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
    let (mut first_ms, mut last_ms, mut bytes, mut largest) = (u64::MAX, 0, 0, 0);
    for op in stage.history.events().operations {
        if let (Some(batch), Some((at, Answer::Ack(_)))) = (op.batch(), &op.returned)
            && op.stream().is_some_and(|stream| stream.name == *name)
        {
            let size: u64 = batch.records.iter().map(|record| record.metered_bytes).sum();
            (first_ms, last_ms) = (first_ms.min(op.called.wall_ms), last_ms.max(at.wall_ms));
            (bytes, largest) = (bytes + size, largest.max(size));
        }
    }
    // A holder may run one batch and a second ahead, and a joining star may be a second holder.
    let ahead = (largest + rate) * stage.plan.stars() as u64;
    let ms = last_ms.saturating_sub(first_ms);
    require!(
        bytes <= rate * ms / 1000 + ahead,
        "throughput",
        "{name} took {bytes} bytes in {ms} ms"
    );
    Ok(())
}

/// With no client at work, the fleet expires and frees all that is due, and then stops writing.
/// A star that starts with nothing but the store still has every record.
pub async fn settle_down(stage: &Stage) -> Verdict {
    let Stage { plan, world, .. } = stage;
    let expiring = expiring_streams(stage).await?;
    debug!(target: "sim", "the clients have gone");
    let (began, settings) = (Instant::now(), &plan.settings);
    let expiry = Duration::from_secs(EXPIRY_SECONDS_MAX) + plan.assumptions().clock_error * 4;
    let bound = RECOVERY_MAX + expiry + settings.audit_interval * AUDIT_PASSES_MAX;
    // Longer than any timer that leads to a write, even on the slowest clock.
    let age_cap = settings.standard.age_cap.max(settings.express.age_cap);
    let quiet = (age_cap + settings.audit_interval).mul_f64(1.5);
    loop {
        let writes = world.store.writes_begun();
        sleep(quiet).await;
        let writes = world.store.writes_begun() - writes;
        let is_quiet = writes == 0 && !world.store.is_writing();
        let overdue = began.elapsed() > bound;
        if is_quiet || overdue {
            let report = inspect_store(world).await?;
            match check_tidy(&report, &expiring) {
                Ok(()) if is_quiet => break,
                Err(violation) if overdue => return Err(violation),
                _ => {}
            }
        }
        require!(!overdue, "idle", "an idle fleet still made {writes} writes in {quiet:?}");
    }

    debug!(target: "sim", "the store is tidy, and every star restarts");
    (0..plan.stars()).for_each(|star| world.kill(star));
    world.start(0).await;
    try_join_all(plan.streams.iter().map(|stream| read_all(stage, 0, &stream.name))).await.map(drop)
}

/// The streams that have a retention or an idle limit, and whether it is the latter.
async fn expiring_streams(stage: &Stage) -> Verdict<Vec<(StreamName, bool)>> {
    let mut expiring = Vec::new();
    for StreamPlan { name, .. } in &stage.plan.streams {
        let get = async |api: &Recorder| match api.get_stream(name.clone().into()).await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(Default::default()),
            result => result.map(|info| info.config),
        };
        let config = insist(stage, 0, &format!("describe {name}"), get).await?;
        if config.retention_seconds.or(config.delete_after_idle_seconds).is_some() {
            expiring.push((name.clone(), config.delete_after_idle_seconds.is_some()));
        }
    }
    Ok(expiring)
}

/// Nothing that is live has been deleted or spoilt, other than the copies damaged on purpose.
async fn inspect_store(world: &World) -> Verdict<Report> {
    let report = inspect(world.store.snapshot(), World::true_clock()).await;
    let report =
        report.map_err(|error| Violation { check: "damage", detail: error.to_string() })?;
    let injected = world.store.damaged();
    for damage in &report.damage {
        let is_injected = injected.iter().any(|name| damage.object.contains(name));
        require!(is_injected, "damage", "{}: {}", damage.object, damage.problem);
    }
    Ok(report)
}

fn check_tidy(report: &Report, expiring: &[(StreamName, bool)]) -> Verdict {
    for (name, is_deleted) in expiring {
        if let Some(stream) = report.streams.iter().find(|stream| stream.name == *name) {
            require!(!is_deleted, "expiry", "{name} is idle, and was not deleted");
            require!(
                stream.trim_point == stream.tail,
                "expiry",
                "old records are kept: {stream:?}"
            );
        }
    }
    require!(report.garbage.is_empty(), "garbage", "{:?}", report.garbage);
    for chain in &report.chains {
        require!(chain.flights == 0, "age-cap", "flights are still unsettled: {chain:?}");
        require!(chain.dead_pack_bytes == 0, "garbage", "packs hold dead bytes: {chain:?}");
    }
    Ok(())
}
