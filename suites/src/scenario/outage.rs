//! Producers press on a star whose store is down (G9).

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use hyper::Request;
use nova_client::{Batch, Class, ProducerOptions, RETRY_AFTER};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::http::Http;
use crate::testbed::BUCKET;
use crate::{Mode, PATIENCE, Shape, streams};

pub const PRODUCERS: usize = 300;
pub const RSS_BYTES_MAX: u64 = 256 << 20;
const BUFFER_MIB: usize = 32;
const RECORD_BYTES: usize = 9_000;
const BATCH_RECORDS: usize = 100;
/// What each session has submitted and not had acknowledged.
const SESSION_BATCHES: usize = 2;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Transport {
    Http,
    /// A call for each batch.
    GrpcCalls,
    /// The SDK's pipelining producer.
    GrpcSessions,
}

#[derive(Debug)]
pub struct Outage {
    /// Through the outage and the recovery.
    pub peak_rss_bytes: u64,
    /// From the store's return to the first ack.
    pub first_ack: Duration,
    /// From the store's return until every producer has stored what it had.
    pub last_ack: Duration,
}

/// Each producer has a stream and a connection of its own, and tries until its batch is stored.
pub async fn run(transport: Transport, producers: usize, down_for: Duration) -> Result<Outage> {
    let mut testbed = Shape::stars(1).flag("--s3-memory-buffer-mib", BUFFER_MIB).start().await?;
    let client = testbed.client()?;
    streams::create(&client, 0..producers, Class::Standard).await?;
    // A loaded stream takes appends into the pool. One that cannot load would turn them away.
    streams::touch(&client, 0..producers).await?;

    let body = "x".repeat(RECORD_BYTES);
    let batch = Batch::of_bodies([&body; BATCH_RECORDS])?;
    let records = vec![serde_json::json!({ "body": body }); BATCH_RECORDS];
    let json = Bytes::from(serde_json::json!({ "records": records }).to_string());
    let (go, mut tasks) = (watch::Sender::new(false), JoinSet::new());
    for number in 0..producers {
        let stream = streams::numbered(&testbed.client()?, number);
        let url =
            format!("{}/v1/records/{BUCKET}/{}", testbed.stars[0].url(), streams::key(number));
        let (batch, json, mut go) = (batch.clone(), json.clone(), go.subscribe());
        let session = match transport {
            Transport::GrpcSessions => Some(stream.producer(ProducerOptions::default()).await?),
            _ => None,
        };
        tasks.spawn(async move {
            go.changed().await?;
            match (session, transport) {
                (Some(producer), _) => {
                    for _ in 0..SESSION_BATCHES {
                        producer.submit_batch(batch.clone()).await?;
                    }
                    producer.close().await?;
                }
                (None, Transport::Http) => post_until_stored(&url, json).await?,
                (None, _) => streams::append_until_stored(&stream, batch).await?,
            }
            anyhow::Ok(Instant::now())
        });
    }

    testbed.proxy.set_mode(Mode::Down).await?;
    go.send(true)?;
    if let Ok(Some(outcome)) = timeout(down_for, tasks.join_next()).await {
        outcome?.context("a producer gave up while the store was down")?;
        bail!("a batch was acknowledged while the store was down");
    }
    let health = testbed.stars[0].url() + "/healthz";
    Http::default().get(&health).await.context("a storage outage must not fail /healthz")?;
    testbed.proxy.set_mode(Mode::Off).await?;

    let back = Instant::now();
    let acks = timeout(PATIENCE * 2, tasks.join_all()).await.context("the star did not recover")?;
    let acks = acks.into_iter().collect::<Result<Vec<_>>>()?;
    streams::for_each(&client, 0..producers, async |stream| {
        let stored = stream.tail().await?.tail as usize - 1;
        ensure!(stored > 0 && stored.is_multiple_of(BATCH_RECORDS), "{stored} records are stored");
        Ok(())
    })
    .await?;
    Ok(Outage {
        peak_rss_bytes: testbed.stars[0].peak_rss_bytes()?,
        first_ack: *acks.iter().min().context("no producers")? - back,
        last_ack: *acks.iter().max().context("no producers")? - back,
    })
}

async fn post_until_stored(url: &str, json: Bytes) -> Result<()> {
    let http = Http::default();
    loop {
        // A star that sheds a request without reading its body may reset the connection.
        if let Ok(response) = http.send(Request::post(url).body(json.clone())?).await {
            match response.status().as_u16() {
                200 => return Ok(()),
                429 | 503 => {
                    ensure!(response.headers().contains_key("retry-after"), "{response:?}")
                }
                504 => {}
                _ => bail!("unexpected answer: {response:?}"),
            }
        }
        sleep(RETRY_AFTER).await;
    }
}
