//! A star's memory over a long, steady load, with readers that come and go.

use std::cell::Cell;
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::try_join_all;
use nova_client::{Client, ProducerOptions, Read, Start, StreamOptions};
use nova_suites::http::Http;
use nova_suites::testbed::STANDARD_BUCKET;
use nova_suites::{Minio, NovadOptions, Port, streams};
use tokio::time::{interval, timeout};

use crate::drive::{Api, Door, NAMESPACE, text};
use crate::plot;
use crate::report::{MIB, Report, Target, median};

const SAMPLES: u32 = 360;
const RECORD_BYTES: usize = 1024;
const RECORDS_PER_APPEND: usize = 10;
const APPEND_INTERVAL: Duration = Duration::from_millis(250);
const RETENTION_SECONDS: u64 = 300;
/// Readers start up to this far behind: beyond the tail cache, and well within the retention.
const TAIL_OFFSET_MAX: u64 = 4000;
const VISIT_MS: std::ops::Range<u64> = 10..10_000;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value = "30m")]
    duration: humantime::Duration,
    /// Each gets 40 KiB a second
    #[arg(long, default_value_t = 50)]
    streams: usize,
    /// Each takes a new connection for every visit, and hangs up without a word
    #[arg(long, default_value_t = 60)]
    readers: usize,
    /// Draw the memory in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

pub async fn run(options: Options, report: &mut Report) -> Result<()> {
    let Options { duration, streams, readers, plot } = options;
    report.title(format!("soak: {duration}, {streams} streams, {readers} readers, on MinIO"));
    let (minio, s2_port) = (Minio::start(&[STANDARD_BUCKET]).await?, Port::reserve()?);
    let options = NovadOptions::on_s3(&minio.s3, STANDARD_BUCKET);
    let mut star = options.flag("--s2-listen", s2_port.address()).start().await?;
    let own = Door { api: Api::Nova, address: star.address() };
    let doors = [own, Door { api: Api::S2, address: s2_port.address() }];
    own.create_namespace(&Http::default()).await?;
    let (client, visits) = (Client::connect([star.url()])?, Cell::new(0));
    let retained =
        StreamOptions { retention_seconds: Some(Some(RETENTION_SECONDS)), ..Default::default() };
    for stream in 0..streams {
        client.stream(NAMESPACE, &streams::key(stream))?.create(retained.clone()).await?;
    }

    let writers = try_join_all((0..streams).map(|stream| write(&client, stream)));
    let readers = try_join_all((0..readers).map(|_| visit_for_ever(doors, streams, &visits)));
    let sampler = async {
        let (began, mut ticks, mut samples) =
            (Instant::now(), interval(*duration / SAMPLES), vec![]);
        for _ in 0..=SAMPLES {
            ticks.tick().await;
            samples.push((began.elapsed().as_secs_f64() / 60.0, star.rss_bytes()? as f64 / MIB));
        }
        anyhow::Ok(samples)
    };
    let samples = tokio::select! {
        samples = sampler => samples?,
        Err(error) = writers => return Err(error),
        Err(error) = readers => return Err(error),
    };

    report.note("visits that got records", visits.get() as f64, "");
    let thirds = samples.chunks(samples.len().div_ceil(3));
    let thirds: Vec<_> = thirds.map(|third| median(third.iter().map(|(_, mib)| *mib))).collect();
    report.note("memory in the second third, median", thirds[1], "MiB");
    report.note("memory in the last third, median", thirds[2], "MiB");
    report.figure("growth", thirds[2] / thirds[1], "x", Target::AtMost(1.05));
    report.note("peak memory", star.peak_rss_bytes()? as f64 / MIB, "MiB");
    plot.map_or(Ok(()), |path| plot::memory(&path, &samples))
}

async fn write(client: &Client, stream: usize) -> Result<Infallible> {
    let stream = client.stream(NAMESPACE, &streams::key(stream))?;
    let producer = stream.producer(ProducerOptions::default()).await?;
    let (mut ticks, body) = (interval(APPEND_INTERVAL), text(RECORD_BYTES));
    loop {
        ticks.tick().await;
        for _ in 0..RECORDS_PER_APPEND {
            producer.submit(&body).await?;
        }
    }
}

async fn visit_for_ever(
    doors: [Door; 2],
    streams: usize,
    visits: &Cell<u64>,
) -> Result<Infallible> {
    loop {
        let (stream, got_records) = (rand::random_range(0..streams), Cell::new(false));
        let stay = Duration::from_millis(rand::random_range(VISIT_MS));
        if let Ok(ended) = timeout(stay, visit(doors, stream, &got_records)).await {
            ended?;
        }
        visits.set(visits.get() + u64::from(got_records.get()));
    }
}

/// Follows the stream over gRPC, or as either API's events.
async fn visit(doors: [Door; 2], stream: usize, got_records: &Cell<bool>) -> Result<()> {
    let offset = rand::random_range(0..TAIL_OFFSET_MAX) >> rand::random_range(0..8);
    if let Some(door) = doors.get(rand::random_range(0..=doors.len())) {
        let path = format!("{}?tail_offset={offset}", door.records_path(stream));
        let request = door.request("GET", &path, "application/json");
        let request = request.header("accept", "text/event-stream").body(Bytes::new())?;
        let mut events = Http::default().stream(request).await?;
        while let Some(chunk) = events.try_next().await? {
            got_records.set(got_records.get() || chunk.len() > RECORD_BYTES);
        }
        bail!("the events of stream {stream} ended");
    }
    let client = Client::connect([format!("http://{}", doors[0].address)])?;
    let read = Read { start: Start::TailOffset(offset), ..Read::default() };
    let mut pages = client.stream(NAMESPACE, &streams::key(stream))?.subscribe(read).await?;
    while pages.next_page().await?.is_some() {
        got_records.set(true);
    }
    bail!("the subscription to stream {stream} ended")
}
