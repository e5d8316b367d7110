//! A seek by timestamp and an append, in a short and in a long stream.

use anyhow::{Context, Result, ensure};
use nova_client::{Class, Read, Start, StreamHandle};
use nova_suites::{Shape, streams};
use tokio::time::{Duration, sleep};

use crate::report::{MODELLED, Report, Target, median, timed};

const MEASURES: [&str; 3] = ["first seek after a restart", "later seek", "append"];
/// Longer than the flush interval, so that no append waits for the flight before it.
const PAUSE: Duration = Duration::from_millis(250);
const LATER_SEEKS: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Records in the short stream
    #[arg(long, default_value_t = 10_000)]
    short: u64,
    #[arg(long, default_value_t = 10_000_000)]
    long: u64,
    /// Restarts, each followed by seeks and an append in both streams
    #[arg(long, default_value_t = 15)]
    rounds: usize,
}

pub async fn run(Options { short, long, rounds }: Options, report: &mut Report) -> Result<()> {
    report.title(format!("seek: medians in streams of 100-byte records, {MODELLED}"));
    let mut testbed = Shape::stars(1).start().await?;
    let (direct, lagged) = (testbed.minio.s3.clone(), testbed.proxy.s3.clone());
    testbed.reroute(0, &direct).await?;
    let (client, lengths) = (testbed.client()?, [short, long]);
    streams::create(&client, 0..3, Class::Standard).await?;
    let [short_stream, long_stream, other] = [0, 1, 2].map(|n| streams::numbered(&client, n));
    let handles = [short_stream, long_stream];
    for (stream, records) in handles.iter().zip(lengths) {
        streams::fill(stream, 0..records, streams::SMALL_RECORD_BYTES).await?;
    }

    let mut samples: [[Vec<f64>; 2]; 3] = Default::default();
    for round in 0..rounds {
        testbed.reroute(0, &lagged).await?;
        other.tail().await?;
        testbed.settled(Class::Standard).await?;
        // The first to go also warms what the two share, so they take turns.
        for which in [round % 2, 1 - round % 2] {
            let (stream, records) = (&handles[which], lengths[which]);
            samples[0][which].push(seek_ms(stream, records).await?);
            for _ in 0..LATER_SEEKS {
                samples[1][which].push(seek_ms(stream, records).await?);
            }
            sleep(PAUSE).await;
            samples[2][which].push(timed(stream.append(streams::small_batch())).await?.1);
        }
    }
    for (measure, samples) in MEASURES.iter().zip(samples) {
        let [in_short, in_long] = samples.map(median);
        report.note(format!("{measure}, {short} records"), in_short, "ms");
        report.note(format!("{measure}, {long} records"), in_long, "ms");
        let name = format!("{measure}, long against short");
        report.figure(name, in_long / in_short, "x", Target::AtMost(2.0));
    }
    Ok(())
}

async fn seek_ms(stream: &StreamHandle, records: u64) -> Result<f64> {
    let stamp = rand::random_range(0..records);
    let read = Read { start: Start::Timestamp(stamp), limit: Some(1), ..Read::default() };
    let (page, took_ms) = timed(stream.read(read)).await?;
    let record = page.records().next().context("a seek found nothing")?;
    ensure!(record.seq_num == stamp, "a seek to {stamp} found record {}", record.seq_num);
    streams::check_filled(&record)?;
    Ok(took_ms)
}
