//! One star over a million streams, a tenth of them active.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nova_client::{BucketOptions, Class, Client};
use nova_suites::testbed::BUCKET;
use nova_suites::{NovadOptions, scratch_dir, streams};

use crate::report::{MIB, Report, Target, timed};

pub const PERIOD: Duration = Duration::from_secs(10);
/// Streams whose tails are checked at the end.
const SAMPLE: usize = 1000;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 1_000_000)]
    streams: usize,
    /// How many of them get a small record every 10 s
    #[arg(long, default_value_t = 100_000)]
    active: usize,
    /// How many records each of those gets. Five minutes include a merge of packs
    #[arg(long, default_value_t = 30)]
    records: usize,
}

pub async fn run(options: Options, report: &mut Report) -> Result<()> {
    let Options { streams: count, active, records } = options;
    ensure!((1..=count).contains(&active), "--active is 1 to the number of streams");
    let store = scratch_dir()?;
    report.title(format!(
        "million: {count} streams, {active} with a record every 10 s, in a directory under {}",
        store.path().parent().context("no parent")?.display()
    ));
    // A directory has no flush interval of its own, so it gets the one that S3 would.
    let options = NovadOptions::on_directory(store.path()).flag("--s3-flush-interval", "200ms");
    let mut star = options.start().await?;
    let client = Client::connect([star.url()])?;
    client.create_bucket(BUCKET, BucketOptions::default()).await?;
    let ((), took_ms) = timed(streams::create(&client, 0..count, Class::Standard)).await?;
    report.note("creates", count as f64 / took_ms * 1000.0, "/s");
    report.note("peak memory after the creates", star.peak_rss_bytes()? as f64 / MIB, "MiB");

    let spaced = |number| streams::numbered(&client, number * (count / active));
    let handles: Vec<_> = (0..active).map(spaced).collect();
    let puts = async || anyhow::Ok(client.fleet().await?.stars[0].store_requests.puts);
    let (puts_before, cpu_before) = (puts().await?, star.cpu_time()?);
    let ((), took_ms) = timed(streams::trickle(&handles, PERIOD, records)).await?;
    let seconds = took_ms / 1000.0;

    let offered = active as f64 / PERIOD.as_secs_f64();
    let kept_up = Target::AtLeast((offered * 0.95).floor());
    report.figure("appends", (active * records) as f64 / seconds, "/s", kept_up);
    let rate = (puts().await? - puts_before) as f64 / seconds;
    report.figure("PUTs, of every kind", rate, "/s", Target::AtMost(15.0));
    report.figure(
        "peak memory",
        star.peak_rss_bytes()? as f64 / MIB,
        "MiB",
        Target::AtMost(1024.0),
    );
    report.note("CPU", (star.cpu_time()? - cpu_before).as_secs_f64() / seconds, "cores");

    star.restart().await?;
    for stream in handles.iter().step_by(active.div_ceil(SAMPLE)) {
        let stored = streams::bodies(stream).await?.len();
        ensure!(stored == records, "{} has {stored} of {records} records", stream.name());
    }
    Ok(())
}
