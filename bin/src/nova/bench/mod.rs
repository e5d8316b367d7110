//! `nova bench`

mod payload;
mod report;
mod workload;

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytesize::ByteSize;
use clap::value_parser;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use nova_client::{
    BATCH_BYTES_MAX, BucketName, BucketOptions, Class, Client, ErrorKind, PLAN_PARTS_MAX,
    ParallelOptions, ProducerOptions, StreamHandle, StreamOptions,
};
use tokio::time::Instant;

use self::payload::Payload;
use self::report::{Latencies, Phase, Report};
use self::workload::{Load, Prepared, Written, read_back};
use crate::output::{Output, PROGRESS_INTERVAL, progress};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// A star takes no more producer sessions by default.
const STREAMS_MAX: u64 = 4096;
const SET_UP_CONCURRENCY: usize = 32;
/// The producers' windows together, as long as each gets room for a full batch.
const WINDOWS_BYTES: usize = 128 << 20;

/// Measure a fleet: write streams while following them, then read them again
///
/// Every byte that is read is compared with what was written. Latency runs from submitting a record
/// to its ack (write) or its delivery (follow), so without --rate it is mostly time spent queueing.
/// The streams are its own, and it deletes them when it ends.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  nova bench
  nova bench --bytes 1GiB --record-size 128 --streams 8
  nova bench --class express --rate 1MiB --duration 30s --format json")]
pub struct Args {
    /// Write for this long [default: 10s, unless --bytes is given]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Write this much, over all streams
    #[arg(long, value_name = "SIZE")]
    bytes: Option<ByteSize>,
    /// The size of each record
    #[arg(long, value_name = "SIZE", default_value = "1KiB")]
    record_size: ByteSize,
    /// How many streams to write at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u64).range(1..=STREAMS_MAX))]
    streams: u64,
    /// standard or express [default: the bucket's]
    #[arg(long)]
    class: Option<Class>,
    /// Write this much a second, over all streams [default: as fast as possible]
    #[arg(long, value_name = "SIZE")]
    rate: Option<ByteSize>,
    /// What each stream may have unacknowledged [default: 32MiB, or a share of 128MiB]
    #[arg(long, value_name = "SIZE")]
    window: Option<ByteSize>,
    /// How many parts are fetched at once in the read phase, over all streams
    #[arg(long, value_name = "N", default_value_t = ParallelOptions::default().parallelism as u64)]
    #[arg(value_parser = value_parser!(u64).range(1..=PLAN_PARTS_MAX))]
    parallel: u64,
    /// Do not follow the streams while they are written
    #[arg(long)]
    no_follow: bool,
    /// Put the streams in this bucket [default: a new one, deleted at the end]
    #[arg(long, short)]
    bucket: Option<BucketName>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let sizes = 1..=BATCH_BYTES_MAX as u64;
        ensure!(sizes.contains(&self.record_size.0), "--record-size is 1 byte to 1 MiB");
        ensure!(self.rate != Some(ByteSize(0)), "--rate must be above 0");
        ensure!(self.bytes != Some(ByteSize(0)), "--bytes must be above 0");
        ensure!(self.duration != Some(Duration::ZERO), "--duration must be above 0");

        let run = format!("bench-{:016x}", fastrand::u64(..));
        let bucket = self.bucket.as_ref().map_or(run.as_str(), BucketName::as_str);
        if self.bucket.is_none() {
            client.create_bucket(bucket, BucketOptions::default()).await?;
        }
        let streams =
            (0..self.streams).map(|index| client.stream(bucket, &format!("{run}/{index}")));
        let streams = streams.collect::<Result<Vec<_>, _>>()?;
        let measured = tokio::select! {
            measured = self.measure(&streams) => measured,
            Ok(()) = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
        };
        let shown = measured.and_then(|report| self.output.show_as(&report, report.describe()));

        let removed = match self.bucket {
            Some(_) => delete_all(&streams).await,
            None => client.delete_bucket(bucket, true).await,
        };
        let left = || format!("the streams {run}/* may be left in bucket {bucket}");
        match shown {
            Err(error) if removed.is_err() => Err(error.context(left())),
            shown => shown.and(removed.with_context(left)),
        }
    }

    async fn measure(&self, streams: &[StreamHandle]) -> anyhow::Result<Report> {
        let spinner = progress("{spinner} {msg}, {elapsed}", None).with_message("setting up");
        spinner.enable_steady_tick(PROGRESS_INTERVAL);
        let (record_bytes, payload) =
            (self.record_size.0, Payload::new(self.record_size.0 as usize));
        let prepared = stream::iter((0..).zip(streams))
            .map(|(index, stream)| self.prepare(stream, payload.for_stream(index)));
        let prepared: Vec<_> = prepared.buffered(SET_UP_CONCURRENCY).try_collect().await?;
        let class = streams[0].info().await?.config.class;

        spinner.set_message("writing");
        let began = Instant::now();
        let writers = (0..).zip(prepared).map(|(index, one)| one.write(self.load(index), began));
        let written = try_join_all(writers.map(in_task)).await?;

        spinner.set_message("reading");
        let began = Instant::now();
        read_all(streams, &payload, &written, self.parallel as usize).await?;
        let records = written.iter().map(|written| written.records).sum();
        let read = Phase::new(records, record_bytes, began.elapsed());

        let (acks, deliveries): (Vec<_>, Vec<_>) =
            written.into_iter().map(|written| (written.acks, written.deliveries)).unzip();
        let acks = acks.into_iter().fold(Latencies::default(), Latencies::merged);
        let deliveries = deliveries.into_iter().flatten().reduce(Latencies::merged);
        let write = Phase::timed(record_bytes, acks);
        let follow = deliveries.map(|deliveries| Phase::timed(record_bytes, deliveries));
        Ok(Report { class, streams: self.streams, record_bytes, records, write, follow, read })
    }

    async fn prepare(&self, stream: &StreamHandle, payload: Payload) -> anyhow::Result<Prepared> {
        stream.create(StreamOptions { class: self.class, ..StreamOptions::default() }).await?;
        let share = WINDOWS_BYTES / self.streams as usize;
        let share = share.clamp(BATCH_BYTES_MAX, ProducerOptions::default().window_bytes);
        let window_bytes = self.window.map_or(share, |window| window.0 as usize);
        Prepared::new(stream, payload, window_bytes, !self.no_follow).await
    }

    fn load(&self, index: u64) -> Load {
        let records = self.bytes.map(|bytes| bytes.0.div_ceil(self.record_size.0));
        let share = |all: u64| all / self.streams + u64::from(index < all % self.streams);
        let unless_given = if self.bytes.is_some() { Duration::MAX } else { DEFAULT_DURATION };
        // Between one stream's record and the next stream's.
        let gap = self.rate.map(|rate| self.record_size.0 as f64 / rate.0 as f64);
        Load {
            records: records.map_or(u64::MAX, share),
            duration: self.duration.unwrap_or(unless_given),
            interval: gap.map(|gap| Duration::from_secs_f64(gap * self.streams as f64)),
            delay: Duration::from_secs_f64(gap.unwrap_or(0.0) * index as f64),
        }
    }
}

/// The streams share `parallelism`, and the buffer that one reader has by default.
async fn read_all(
    streams: &[StreamHandle],
    payload: &Payload,
    written: &[Written],
    parallelism: usize,
) -> anyhow::Result<()> {
    let buffer_bytes = ParallelOptions::default().buffer_bytes;
    let at_once = streams.len().min(parallelism);
    let options = ParallelOptions {
        parallelism: parallelism / at_once,
        buffer_bytes: buffer_bytes / at_once,
    };
    let readers = (0..).zip(streams).zip(written).map(|((index, stream), written)| {
        read_back(stream.clone(), payload.for_stream(index), written.records, options.clone())
    });
    stream::iter(readers).map(in_task).buffer_unordered(at_once).try_collect().await
}

async fn delete_all(streams: &[StreamHandle]) -> nova_client::Result<()> {
    let deletes = stream::iter(streams).map(async |stream| match stream.delete().await {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(()),
        deleted => deleted,
    });
    deletes.buffer_unordered(SET_UP_CONCURRENCY).try_collect().await
}

/// Runs `work` on any core, and stops it if the result is no longer wanted.
fn in_task<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> {
    let (task, result) = futures::FutureExt::remote_handle(work);
    tokio::spawn(task);
    result
}
