//! What the benchmark does to one stream.

use std::time::Duration;

use anyhow::{Context, ensure};
use nova_client::{
    ParallelOptions, Producer, ProducerOptions, Read, RecordTicket, StreamHandle, Subscription,
};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep_until};

use super::payload::Payload;
use super::report::Latencies;

/// Records are submitted in bursts of at most this size, which share one reading of the clock.
const BURST_BYTES_MAX: u64 = 64 << 10;
const BURST_RECORDS_MAX: u64 = 250;

/// How much one stream gets, and how fast.
#[derive(Clone, Copy)]
pub struct Load {
    pub records: u64,
    pub duration: Duration,
    /// Between records, if there is a rate.
    pub interval: Option<Duration>,
    /// Before the first record, so that paced streams do not all write at once.
    pub delay: Duration,
}

#[derive(Clone, Copy)]
struct Burst {
    submitted: Instant,
    count: u64,
}

/// A stream whose producer and follower are connected, so that set-up is not timed.
pub struct Prepared {
    payload: Payload,
    producer: Producer,
    follower: Option<Subscription>,
}

pub struct Written {
    pub records: u64,
    pub acks: Latencies,
    pub deliveries: Option<Latencies>,
}

impl Prepared {
    pub async fn new(
        stream: &StreamHandle,
        payload: Payload,
        window_bytes: usize,
        is_followed: bool,
    ) -> anyhow::Result<Self> {
        let producer =
            stream.producer(ProducerOptions { window_bytes, ..Default::default() }).await?;
        let follower =
            if is_followed { Some(stream.subscribe(Read::default()).await?) } else { None };
        Ok(Self { payload, producer, follower })
    }

    pub async fn write(self, load: Load, began: Instant) -> anyhow::Result<Written> {
        let Self { payload, producer, follower } = self;
        let (to_acks, tickets) = mpsc::unbounded_channel();
        let (to_follower, bursts) = mpsc::unbounded_channel();
        let acks = tokio::spawn(time_acks(tickets, began));
        let follower = follower.map(|pages| follow(pages, payload.clone(), bursts, began));
        let follower = follower.map(tokio::spawn);

        let records = submit(&producer, &payload, load, began, to_acks, to_follower).await?;
        let acks = acks.await??;
        let deliveries = match follower {
            Some(follower) => Some(follower.await??),
            None => None,
        };
        Ok(Written { records, acks, deliveries })
    }
}

async fn submit(
    producer: &Producer,
    payload: &Payload,
    load: Load,
    began: Instant,
    to_acks: UnboundedSender<(Burst, RecordTicket)>,
    to_follower: UnboundedSender<Burst>,
) -> anyhow::Result<u64> {
    let burst_max = (BURST_BYTES_MAX / payload.record_bytes()).clamp(1, BURST_RECORDS_MAX);
    let mut sent = 0;
    while sent < load.records && began.elapsed() < load.duration {
        let mut count = burst_max.min(load.records - sent);
        if let Some(interval) = load.interval {
            let due = load.delay + interval.mul_f64(sent as f64);
            if due >= load.duration {
                break;
            }
            if due > began.elapsed() {
                sleep_until(began + due).await;
            }
            let overdue = began.elapsed().saturating_sub(due).div_duration_f64(interval);
            count = count.min((overdue as u64).saturating_add(1));
        }
        // A listener that has gone reports its own error.
        let burst = Burst { submitted: Instant::now(), count };
        let _ = to_follower.send(burst);
        for seq_num in sent..sent + count - 1 {
            producer.submit(payload.body(seq_num)).await?;
        }
        sent += count;
        let _ = to_acks.send((burst, producer.submit(payload.body(sent - 1)).await?));
        tokio::task::yield_now().await;
    }
    Ok(sent)
}

async fn time_acks(
    mut tickets: UnboundedReceiver<(Burst, RecordTicket)>,
    began: Instant,
) -> anyhow::Result<Latencies> {
    let (mut latencies, mut end) = (Latencies::default(), 0);
    while let Some((burst, last)) = tickets.recv().await {
        let seq_num = last.await?;
        end += burst.count;
        ensure!(seq_num == end - 1, "record {} was acknowledged as {seq_num}", end - 1);
        latencies.record(burst.submitted.elapsed(), burst.count, began.elapsed());
    }
    Ok(latencies)
}

async fn follow(
    mut pages: Subscription,
    payload: Payload,
    mut bursts: UnboundedReceiver<Burst>,
    began: Instant,
) -> anyhow::Result<Latencies> {
    let (mut latencies, mut end) = (Latencies::default(), 0);
    let (mut delivered, mut delivered_at) = (0, began);
    while let Some(burst) = bursts.recv().await {
        end += burst.count;
        while delivered < end {
            let page = pages.next_page().await?.context("the subscription ended")?;
            delivered_at = Instant::now();
            payload.verify(&page, &mut delivered)?;
        }
        latencies.record(delivered_at - burst.submitted, burst.count, delivered_at - began);
    }
    Ok(latencies)
}

/// Reads the whole stream, which must be the `records` that were written and no more.
pub async fn read_back(
    stream: StreamHandle,
    payload: Payload,
    records: u64,
    options: ParallelOptions,
) -> anyhow::Result<()> {
    let (mut pages, mut read) = (stream.read_parallel(Read::default(), options).await?, 0);
    while let Some(page) = pages.next_page().await? {
        payload.verify(&page, &mut read)?;
    }
    ensure!(read == records, "{records} records were written, and {read} were read");
    Ok(())
}
