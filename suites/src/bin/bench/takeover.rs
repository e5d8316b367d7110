//! A takeover with few and with many active streams.

use std::sync::OnceLock;
use std::time::Instant;

use anyhow::{Context, Result};
use nova_client::Class;
use nova_suites::{Shape, streams};

use crate::million::PERIOD;
use crate::report::{MODELLED, Report, Target, median, ms};

/// A chain settles at 256.
const FLIGHTS_WAITED_FOR_MAX: u64 = 240;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 100)]
    few: usize,
    #[arg(long, default_value_t = 100_000)]
    many: usize,
    /// Takeovers at each size
    #[arg(long, default_value_t = 3)]
    rounds: usize,
}

pub async fn run(Options { few, many, rounds }: Options, report: &mut Report) -> Result<()> {
    report.title(format!("takeover: from kill -9 of the holder, median of {rounds}, {MODELLED}"));
    let (with_many, flights) = first_ack_ms(many, 0, rounds, report).await?;
    // A seal reads every unsettled flight, and how many there are is a matter of when it comes.
    let (with_few, _) = first_ack_ms(few, flights, rounds, report).await?;
    report.figure("first ack, many against few", with_many / with_few, "x", Target::AtMost(1.5));
    crate::cold_read::run(report).await
}

/// Also gives how many flights were unsettled at the kill, which waits for `flights_min`.
async fn first_ack_ms(
    count: usize,
    flights_min: u64,
    rounds: usize,
    report: &mut Report,
) -> Result<(f64, u64)> {
    let mut testbed = Shape::stars(1).start().await?;
    let (direct, lagged) = (testbed.minio.s3.clone(), testbed.proxy.s3.clone());
    testbed.reroute(0, &direct).await?;
    streams::create(&testbed.client()?, 0..count, Class::Standard).await?;
    testbed.reroute(0, &lagged).await?;
    // With one star so far, one chain has all the streams.
    let chain_id = testbed.balanced(Class::Standard).await?[0].id;
    testbed.add_star().await?;

    let (mut firsts, mut lasts, mut flights) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..rounds {
        let chain = async || {
            let chains = testbed.balanced(Class::Standard).await?;
            chains.into_iter().find(|chain| chain.id == chain_id).context("the chain is gone")
        };
        let client = testbed.client_of(testbed.holder_of(&chain().await?)?)?;
        let handles: Vec<_> = (0..count).map(|number| streams::numbered(&client, number)).collect();
        streams::trickle(&handles, PERIOD, 1).await?;
        while chain().await?.backlog_flights < flights_min.min(FLIGHTS_WAITED_FOR_MAX) {
            streams::trickle(&handles[..count.div_ceil(10)], PERIOD / 10, 1).await?;
        }
        let chain = chain().await?;
        flights.push(chain.backlog_flights as f64);

        let holder = testbed.holder_of(&chain)?;
        let (successor, first) = (testbed.client_of(1 - holder)?, OnceLock::new());
        successor.fleet().await?;
        let killed = Instant::now();
        testbed.stars[holder].kill().await?;
        let append = async |stream| {
            streams::append_until_stored(&stream, streams::small_batch()).await?;
            first.get_or_init(|| killed.elapsed());
            anyhow::Ok(())
        };
        streams::for_each_up_to(streams::CONCURRENCY_MAX, &successor, 0..count, append).await?;
        lasts.push(ms(killed.elapsed()));
        firsts.extend(first.get().copied().map(ms));
        testbed.stars[holder].restart().await?;
    }
    let (first, flights) = (median(firsts), median(flights));
    report.note(format!("{count} streams: unsettled flights at the kill"), flights, "");
    report.note(format!("{count} streams: first ack"), first, "ms");
    report.note(format!("{count} streams: an ack on every stream"), median(lasts), "ms");
    Ok((first, flights as u64))
}
