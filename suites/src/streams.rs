//! Making and filling many streams.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use nova_client::{
    Batch, Class, Client, NO_HEADERS, ProducerOptions, RETRY_AFTER, Read, StreamHandle,
    StreamOptions,
};
use tokio::time::{Instant, sleep, sleep_until};

use crate::eventually;
use crate::testbed::BUCKET;

const CONCURRENCY: usize = 256;
/// Enough for 10,000 appends a second that each wait for a flight.
pub const CONCURRENCY_MAX: usize = 4096;
pub const SMALL_RECORD_BYTES: usize = 100;

/// Keys sort in the order of their numbers.
pub fn key(number: usize) -> String {
    format!("s{number:07}")
}

pub fn numbered(client: &Client, number: usize) -> StreamHandle {
    client.stream(BUCKET, &key(number)).expect("a valid name")
}

pub fn of_class(class: Class) -> StreamOptions {
    StreamOptions { class: Some(class), ..StreamOptions::default() }
}

pub fn small_batch() -> Batch {
    Batch::of_bodies([[b'x'; SMALL_RECORD_BYTES]]).expect("a valid batch")
}

/// Runs `action` on each of the numbered streams, many at a time.
pub async fn for_each<T, E: Into<anyhow::Error>>(
    client: &Client,
    numbers: Range<usize>,
    action: impl AsyncFn(StreamHandle) -> Result<T, E>,
) -> Result<()> {
    for_each_up_to(CONCURRENCY, client, numbers, action).await
}

pub async fn for_each_up_to<T, E: Into<anyhow::Error>>(
    concurrency: usize,
    client: &Client,
    numbers: Range<usize>,
    action: impl AsyncFn(StreamHandle) -> Result<T, E>,
) -> Result<()> {
    let actions = stream::iter(numbers).map(|number| action(numbered(client, number)));
    actions.buffer_unordered(concurrency).try_for_each(async |_| Ok(())).await.map_err(E::into)
}

pub async fn create(client: &Client, numbers: Range<usize>, class: Class) -> Result<()> {
    for_each(client, numbers, async |stream| stream.create(of_class(class)).await).await
}

/// Sends a batch again after an unclear outcome too, so it may be stored twice.
pub async fn append_until_stored(stream: &StreamHandle, batch: Batch) -> Result<()> {
    loop {
        match stream.append(batch.clone()).await {
            Err(error) if error.kind.may_succeed_later() => {
                sleep(RETRY_AFTER).await;
            }
            outcome => return Ok(outcome.map(drop)?),
        }
    }
}

/// Appends one small record to each stream.
pub async fn touch(client: &Client, numbers: Range<usize>) -> Result<()> {
    let append = async |stream: StreamHandle| stream.append(small_batch()).await;
    for_each_up_to(CONCURRENCY_MAX, client, numbers, append).await
}

/// Appends a small record to each stream once a `period`, spread evenly, for that many periods. An
/// append is sent when it is due, whether or not those before it have been answered.
pub async fn trickle(streams: &[StreamHandle], period: Duration, periods: usize) -> Result<()> {
    let (start, batch) = (Instant::now(), small_batch());
    let due = stream::iter(0..streams.len() * periods).then(async |turn| {
        sleep_until(start + period.mul_f64(turn as f64 / streams.len() as f64)).await;
        Ok(&streams[turn % streams.len()])
    });
    let append = async |stream: &StreamHandle| stream.append(batch.clone()).await.map(drop);
    Ok(due.try_for_each_concurrent(CONCURRENCY_MAX, append).await?)
}

/// Appends records as fast as they are taken. Each is stamped with its number, and its body starts
/// with that and goes on with random bytes.
pub async fn fill(
    stream: &StreamHandle,
    numbers: impl Iterator<Item = u64>,
    record_bytes: usize,
) -> Result<u64> {
    let producer = stream.producer(ProducerOptions::default()).await?;
    let mut body = vec![0; record_bytes];
    rand::fill(&mut body[..]);
    for number in numbers {
        body[..8].copy_from_slice(&number.to_be_bytes());
        producer.submit_record(Some(number), NO_HEADERS, &body).await?;
    }
    Ok(producer.close().await?.records)
}

/// Checks that a record is the one that [`fill`] wrote under its sequence number.
pub fn check_filled(record: &nova_client::Record<'_>) -> Result<()> {
    let seq_num = record.seq_num;
    ensure!(record.body.starts_with(&seq_num.to_be_bytes()), "record {seq_num} has another's body");
    Ok(())
}

/// The body of every record up to the tail.
pub async fn bodies(stream: &StreamHandle) -> Result<Vec<Vec<u8>>> {
    let mut reader = stream.read_parallel(Read::default(), Default::default()).await?;
    let mut bodies = Vec::new();
    while let Some(page) = reader.next_page().await? {
        bodies.extend(page.records().map(|record| record.body.to_vec()));
    }
    Ok(bodies)
}

/// Waits until every chain serves and has settled all its flights.
pub async fn settled(client: &Client) -> Result<()> {
    eventually("every flight to settle", || async {
        let chains = client.fleet().await?.chains;
        ensure!(
            chains.iter().all(|chain| chain.serving && chain.backlog_flights == 0),
            "{chains:?}"
        );
        Ok(())
    })
    .await
}
