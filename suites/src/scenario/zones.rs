//! An Express chain with three zones, then two, then one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use nova_client::{Ack, Api, Batch, Class, Connection, ErrorKind, StreamHandle, StreamRef};
use tokio::time::{Instant, sleep};

use crate::testbed::ZONES;
use crate::{Mode, Shape, Testbed, eventually, streams};

/// The default of `--publish-deadline`.
pub const PUBLISH_DEADLINE: Duration = Duration::from_secs(2);
const RECORD_BYTES: usize = 1024;
/// Longer than the flush interval, so that each append finds the chain quiet.
const PAUSE: Duration = Duration::from_millis(10);

/// One star in the first zone, and one Express stream whose acks are remembered.
pub struct ExpressStream {
    pub testbed: Testbed,
    connection: Arc<Connection>,
    stream: StreamHandle,
    sent: usize,
    acknowledged: Vec<(Ack, String)>,
    refused: Vec<String>,
}

impl ExpressStream {
    pub async fn start() -> Result<Self> {
        let testbed = Shape::stars(1).serving(Class::Express).start().await?;
        let (connection, client) = (testbed.connection(0)?, testbed.client()?);
        streams::create(&client, 0..1, Class::Express).await?;
        let stream = streams::numbered(&client, 0);
        let (acknowledged, refused) = Default::default();
        let mut express = Self { testbed, connection, stream, sent: 0, acknowledged, refused };
        express.time_ack().await?;
        Ok(express)
    }

    /// How long one append to the quiet chain takes.
    pub async fn time_ack(&mut self) -> Result<Duration> {
        let (outcome, took) = self.attempt().await?;
        outcome.map(|_| took).context("an append failed though two zones were up")
    }

    /// How long the second-fastest of three plain PUTs of as many bytes takes, one to each zone.
    pub async fn time_plain_puts(&self) -> Result<Duration> {
        sleep(PAUSE).await;
        let (name, s3) = (format!("plain/{}", self.sent), &self.testbed.proxy.s3);
        let start = Instant::now();
        let put = |zone| s3.put(zone, &name, vec![b'x'; RECORD_BYTES]);
        let puts: FuturesUnordered<_> = ZONES.into_iter().map(put).collect();
        let times: Vec<_> = puts.map(|put| put.map(|()| start.elapsed())).collect().await;
        Ok(times.into_iter().collect::<Result<Vec<_>>>()?[1])
    }

    /// Takes two zones away, and brings them back after some appends have failed. Gives the longest
    /// that one of them took.
    pub async fn time_failures(&mut self, mode: Mode, appends: usize) -> Result<Duration> {
        for zone in &ZONES[..2] {
            self.testbed.proxy.set_bucket_mode(zone, mode).await?;
        }
        let mut longest = Duration::ZERO;
        for _ in 0..appends {
            match self.attempt().await? {
                (Ok(ack), _) => bail!("one zone alone acknowledged an append: {ack:?}"),
                (Err(error), took) => {
                    let expected = [ErrorKind::OutcomeUnknown, ErrorKind::Unavailable];
                    ensure!(expected.contains(&error.kind), "unexpected failure: {error:?}");
                    longest = longest.max(took);
                }
            }
        }
        self.testbed.proxy.set_mode(Mode::Off).await?;
        // The last flight outlives its answer, and its deadline fails whatever follows it.
        sleep(PUBLISH_DEADLINE).await;
        eventually("the chain to recover", async || Ok(self.stream.tail().await?)).await?;
        self.time_ack().await.context("after the zones came back")?;
        Ok(longest)
    }

    /// Restarts the star, and checks that the stream holds what was acknowledged, where it was
    /// acknowledged, and nothing that was refused.
    pub async fn verify(mut self) -> Result<()> {
        self.testbed.stars[0].restart().await?;
        let log = eventually("the stream to be read", || streams::bodies(&self.stream)).await?;
        for (ack, body) in &self.acknowledged {
            let stored = log.get(ack.start_seq_num as usize);
            ensure!(stored.is_some_and(|stored| stored == body.as_bytes()), "{ack:?} was lost");
        }
        for body in &self.refused {
            ensure!(!log.iter().any(|stored| stored == body.as_bytes()), "a refusal was stored");
        }
        Ok(())
    }

    async fn attempt(&mut self) -> Result<(nova_client::Result<Ack>, Duration)> {
        sleep(PAUSE).await;
        self.sent += 1;
        let body = format!("{:<RECORD_BYTES$}", self.sent);
        let (stream, batch) =
            (StreamRef::from(self.stream.name().clone()), Batch::of_bodies([&body])?);
        let start = Instant::now();
        let outcome = self.connection.append(stream, batch.into()).await;
        let took = start.elapsed();
        match &outcome {
            Ok(ack) => self.acknowledged.push((*ack, body)),
            Err(error) if error.kind != ErrorKind::OutcomeUnknown => self.refused.push(body),
            Err(_) => {}
        }
        Ok((outcome, took))
    }
}
