//! What the servers are given to do, and what is measured of each.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use nova_client::Class;
use nova_suites::S3;
use nova_suites::http::Http;

use super::server::{Contender, Server, Tuning};
use super::table::Figure;
use super::{Sizes, catch_up};
use crate::drive::bench_command::{Job, WINDOW_MIB};
use crate::drive::plain::Plain;
use crate::drive::subscribers::Subscribers;
use crate::drive::{one_record, requests, text};
use crate::report::{GIB, MIB, Target, percentile};

const TWICE: Target = Target::AtLeast(2.0);
const HALF: Target = Target::AtMost(0.5);
/// s2-lite's default on S3.
const SLOW_FLUSH: Duration = Duration::from_millis(50);
const FAST_FLUSH: Duration = Duration::from_millis(5);
/// For a server to finish with what it has just been sent.
const COMPACTION_PAUSE: Duration = Duration::from_secs(2);
const SET_UP_AT_ONCE: usize = 100;
const SMALL_RECORD_BYTES: usize = 256;
/// What `s2 bench` writes unless it is told otherwise.
const PACED_RECORD_BYTES: usize = 8 << 10;
const PLAIN_BYTES: usize = 200 << 20;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Bulk,
    BulkLagged,
    Small,
    ExpressAck,
    StandardAck,
    CatchUp,
    FanOut,
}

#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub kind: Kind,
    pub record_bytes: usize,
    /// Only for a fan-out.
    pub events_per_second: u32,
    pub sizes: &'a Sizes,
}

/// The store as a work reaches it, and with no proxy between.
pub struct Store<'a> {
    pub s3: &'a S3,
    pub direct: &'a S3,
}

impl<'a> Work<'a> {
    pub fn all_of(kind: Kind, sizes: &'a Sizes) -> Vec<Self> {
        let of = |record_bytes| Self { kind, record_bytes, events_per_second: 0, sizes };
        let at = |&events_per_second| Self { events_per_second, ..of(SMALL_RECORD_BYTES) };
        match kind {
            Kind::Bulk => sizes.record_bytes.iter().copied().map(of).collect(),
            Kind::BulkLagged | Kind::CatchUp => vec![of(sizes.lagged_record_bytes)],
            Kind::ExpressAck | Kind::StandardAck => vec![of(PACED_RECORD_BYTES)],
            Kind::Small => vec![of(SMALL_RECORD_BYTES)],
            Kind::FanOut => sizes.events_per_second.iter().map(at).collect(),
        }
    }

    pub fn is_lagged(&self) -> bool {
        !matches!(self.kind, Kind::Bulk | Kind::Small | Kind::FanOut)
    }

    pub fn name(&self) -> String {
        let Self { events_per_second, sizes, .. } = self;
        let Sizes { connections, streams, catch_up_mib, subscribers, .. } = sizes;
        let records = format!("{} B records", self.record_bytes);
        let name = match self.kind {
            Kind::Bulk | Kind::BulkLagged => format!("One stream, {records}"),
            Kind::Small => {
                format!("A record a request, {connections} connections, {streams} streams")
            }
            Kind::ExpressAck => "Express at 1 MiB/s".into(),
            Kind::StandardAck => "Standard at 1 MiB/s".into(),
            Kind::CatchUp => format!("Cold read of {catch_up_mib} MiB"),
            Kind::FanOut => format!("{subscribers} SSE subscribers, {events_per_second} records/s"),
        };
        name + if self.is_lagged() { ", modelled latency" } else { "" }
    }

    /// What the store does for the same bytes with no server, by the name of a figure.
    pub async fn limits(&self, store: &Store<'_>) -> Result<Vec<(&'static str, f64)>> {
        let windowed = Plain { bytes: PLAIN_BYTES, object_bytes: 1 << 20, at_once: WINDOW_MIB };
        let bulk = Plain::bulk(PLAIN_BYTES);
        Ok(match self.kind {
            Kind::Bulk => {
                let limits = bulk.on_s3(store.s3).await?;
                vec![("written", limits.put), ("read again", limits.get)]
            }
            Kind::BulkLagged => vec![("written", windowed.on_s3(store.s3).await?.put)],
            Kind::CatchUp => vec![("read", bulk.on_s3(store.s3).await?.get)],
            _ => Vec::new(),
        })
    }

    pub async fn run(&self, contender: Contender, store: &Store<'_>) -> Result<Vec<Figure>> {
        let (flush_interval, class) = match self.kind {
            Kind::Small => (Some(FAST_FLUSH), Class::Standard),
            Kind::StandardAck | Kind::FanOut => (Some(SLOW_FLUSH), Class::Standard),
            Kind::ExpressAck if contender != Contender::S2Lite => (None, Class::Express),
            _ => (None, Class::Standard),
        };
        let s3 = if self.kind == Kind::CatchUp { store.direct } else { store.s3 };
        let mut server = Server::start(contender, s3, Tuning { flush_interval, class }).await?;
        server.door.create_namespace(&Http::default()).await?;
        match self.kind {
            Kind::Bulk | Kind::BulkLagged => self.bulk(&mut server).await,
            Kind::Small => self.small(&mut server).await,
            Kind::ExpressAck => self.acks(&server, class, [0.2, 0.2]).await,
            Kind::StandardAck => self.acks(&server, class, [1.0, 2.0 / 3.0]).await,
            Kind::FanOut => self.fan_out(&mut server).await,
            Kind::CatchUp => {
                let bytes = self.sizes.catch_up_mib << 20;
                let records = catch_up::fill(server.door, bytes, self.record_bytes).await?;
                tokio::time::sleep(COMPACTION_PAUSE).await;
                server.stop().await?;
                let server = Server::start(contender, store.s3, Tuning::default()).await?;
                let seconds = catch_up::time_read(server.door, records).await?.as_secs_f64();
                let rate = (records * self.record_bytes) as f64 / MIB / seconds;
                Ok(vec![Figure::new("read", rate, "MiB/s", TWICE)])
            }
        }
    }

    async fn bulk(&self, server: &mut Server) -> Result<Vec<Figure>> {
        let (record_bytes, duration) = (self.record_bytes, *self.sizes.duration);
        let job = Job { record_bytes, duration, mib_per_second: None, class: Class::Standard };
        let (outcome, cpu) = server.spending(job.run(server.door)).await?;
        let mut figures = vec![Figure::new("written", outcome.written, "MiB/s", TWICE)];
        if !self.is_lagged() {
            let peak = server.process().peak_rss_bytes()? as f64 / MIB;
            figures.extend([
                // Each server reads back as much as it wrote, so this compares unlike work.
                Figure::new("read again", outcome.read_again, "MiB/s", Target::None),
                Figure::new("server CPU", cpu / (outcome.bytes / GIB), "s/GiB", HALF),
                Figure::new("peak memory", peak, "MiB", HALF),
            ]);
        }
        Ok(figures)
    }

    async fn acks(
        &self,
        server: &Server,
        class: Class,
        [p50, p99]: [f64; 2],
    ) -> Result<Vec<Figure>> {
        let (record_bytes, duration) = (self.record_bytes, *self.sizes.duration);
        let job = Job { record_bytes, duration, mib_per_second: Some(1), class };
        let outcome = job.run(server.door).await?;
        Ok(vec![
            Figure::new("ack p50", outcome.ack_p50_ms, "ms", Target::AtMost(p50)),
            Figure::new("ack p99", outcome.ack_p99_ms, "ms", Target::AtMost(p99)),
        ])
    }

    async fn small(&self, server: &mut Server) -> Result<Vec<Figure>> {
        let (&Sizes { connections, streams, crowd_duration: duration, .. }, door) =
            (self.sizes, server.door);
        let http = Http::default();
        let creates = stream::iter(0..streams).map(|stream| door.create_stream(&http, stream));
        creates.buffer_unordered(SET_UP_AT_ONCE).try_collect::<()>().await?;

        let request = |connection| {
            let (path, record) = (door.records_path(connection % streams), text(self.record_bytes));
            door.raw("POST", &path, "application/json", &one_record(&record))
        };
        let load =
            requests::repeat(door.address, (0..connections).map(request).collect(), *duration);
        let (answered, cpu) = server.spending(load).await?;

        let tails = stream::iter(0..streams).map(|stream| door.tail(&http, stream));
        let tails: Vec<_> = tails.buffer_unordered(SET_UP_AT_ONCE).try_collect().await?;
        let (stored, count) = (tails.iter().sum::<u64>(), answered.count);
        ensure!(stored == count, "{count} appends were acknowledged, and {stored} are stored");
        Ok(vec![
            Figure::new("appends", answered.per_second, "/s", TWICE),
            Figure::new("server CPU", cpu * 1e6 / count as f64, "µs each", Target::None),
        ])
    }

    async fn fan_out(&self, server: &mut Server) -> Result<Vec<Figure>> {
        let &Sizes { subscribers, crowd_duration: duration, .. } = self.sizes;
        server.door.create_stream(&Http::default(), 0).await?;
        let subscribers = Subscribers::open(server.door, subscribers).await?;
        let (delays, cpu) =
            server.spending(subscribers.deliver(self.events_per_second, *duration)).await?;
        Ok(vec![
            Figure::new("server CPU", cpu * 1e6 / delays.len() as f64, "µs each", HALF),
            Figure::new("delay p99", percentile(delays, 99), "ms", HALF),
        ])
    }
}
