//! Producers, subscribers and probes on a few streams, recorded for the simulator's checker.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::channel::mpsc;
use futures::{StreamExt, try_join};
use nova_client::{
    Api, Append, Batch, BatchTicket, Class, Client, ClientOptions, Connection, ErrorKind,
    ProducerOptions, Read, Start, StreamHandle, StreamName, StreamRef,
};
use sim::history::{Print, Upload};
use sim::{Assumptions, History, Recorder, Summary};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::{PATIENCE, Testbed, eventually, streams};

/// A history has to hold a bucket's whole life, so the load makes its own.
const BUCKET: &str = "load";
const BATCH_INTERVAL: Duration = Duration::from_millis(100);
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// The first stream's records are this large, so that it settles into segments as well as packs.
const LARGE_RECORD_BYTES: usize = 8 << 10;
/// What the SDK allows a star when it has several.
const SILENCE_TIMEOUT: Duration = Duration::from_millis(1500);

/// How far one stream's producer and subscriber have got.
#[derive(Default)]
struct Progress {
    acks: Vec<Instant>,
    /// When the last batch that has an ack was submitted.
    submitted: Option<Instant>,
    delivered: u64,
}

/// Each stream has an idempotent producer, a subscriber, and a probe through every star.
pub struct Load {
    pub streams: Vec<StreamName>,
    history: History,
    progress: Vec<watch::Sender<Progress>>,
    stop: watch::Sender<bool>,
    writers: JoinSet<Result<()>>,
    subscribers: JoinSet<Result<()>>,
}

impl Load {
    /// Creates a stream for each of the classes.
    pub async fn start(testbed: &Testbed, classes: &[Class]) -> Result<Self> {
        let name = |number| StreamName::new(BUCKET, &streams::key(number));
        let mut load = Self {
            streams: (0..classes.len()).map(name).collect::<Result<_, _>>()?,
            history: History::default(),
            progress: classes.iter().map(|_| watch::Sender::default()).collect(),
            stop: watch::Sender::new(false),
            writers: JoinSet::new(),
            subscribers: JoinSet::new(),
        };
        let stars = (0..testbed.stars.len()).map(|star| load.connection(testbed, star));
        let stars = stars.collect::<Result<Vec<_>>>()?;
        stars[0].create_bucket(BUCKET.parse()?, Default::default()).await?;
        for (number, class) in classes.iter().enumerate() {
            let (name, progress) = (load.streams[number].clone(), load.progress[number].clone());
            stars[0].create_stream(name.clone(), streams::of_class(*class)).await?;
            for (star, api) in stars.iter().enumerate() {
                load.writers.spawn(probe(api.clone(), star, name.clone(), load.stop.subscribe()));
            }
            let stream = load.client(testbed, number + 1)?.stream_at(name.clone());
            load.subscribers.spawn(follow(stream, progress.clone()));
            let stream = load.client(testbed, number)?.stream_at(name);
            let record_bytes = if number == 0 { LARGE_RECORD_BYTES } else { 0 };
            let (history, stop) = (load.history.clone(), load.stop.subscribe());
            load.writers.spawn(produce(stream, record_bytes, history, progress, stop));
        }
        load.advances().await?;
        Ok(load)
    }

    /// As [`Testbed::connection`], in the history. Each record sent must differ from all others.
    pub fn connection(&self, testbed: &Testbed, star: usize) -> Result<Recorder> {
        Ok(self.history.record(&format!("to-star-{star}"), testbed.connection(star)?))
    }

    /// As [`Testbed::client_preferring`], with every attempt in the history.
    pub fn client(&self, testbed: &Testbed, star: usize) -> Result<Client> {
        let count = testbed.stars.len();
        let connect = |turn: usize| {
            let connection = Connection::new(&testbed.stars[turn % count].url(), SILENCE_TIMEOUT)?;
            let name = format!("sdk-to-star-{}", turn % count);
            Ok(Arc::new(self.history.record(&name, Arc::new(connection))) as Arc<dyn Api>)
        };
        let connections = (star..star + count).map(connect).collect::<Result<_>>()?;
        let options = ClientOptions { retry_for: PATIENCE, ..ClientOptions::default() };
        Ok(Client::with_connections(connections, options)?)
    }

    /// Waits until every stream has acknowledged a batch that was submitted after this call.
    pub async fn advances(&mut self) -> Result<()> {
        let called = Some(Instant::now());
        let all = async {
            for progress in &self.progress {
                progress.subscribe().wait_for(|progress| progress.submitted > called).await?;
            }
            Ok(())
        };
        tokio::select! {
            all = timeout(PATIENCE, all) => all.context("a stream takes no appends")?,
            Some(ended) = self.writers.join_next() => ended?.context("a writer failed"),
            Some(ended) = self.subscribers.join_next() => ended?.context("a subscriber failed"),
        }
    }

    /// The longest wait between two acks of any one stream, among those that ended after `since`.
    pub fn longest_gap(&self, since: Instant) -> Duration {
        let of_stream = |progress: &watch::Sender<Progress>| {
            let acks = &progress.borrow().acks;
            acks.windows(2).filter(|pair| pair[1] > since).map(|pair| pair[1] - pair[0]).max()
        };
        self.progress.iter().filter_map(of_stream).max().unwrap_or_default()
    }

    /// Stops the writers, reads every stream back through this star, and checks the history.
    pub async fn finish(mut self, testbed: &Testbed, star: usize) -> Result<Summary> {
        self.advances().await?;
        self.stop.send_replace(true);
        let writers = std::mem::take(&mut self.writers).join_all();
        let writers = timeout(PATIENCE, writers).await.context("a writer is stuck")?;
        writers.into_iter().collect::<Result<()>>()?;

        let api = self.connection(testbed, star)?;
        for (name, progress) in self.streams.iter().zip(&self.progress) {
            let tail = eventually("a final read", async || Ok(sim::read_back(&api, name).await?));
            let (tail, mut progress) = (tail.await?, progress.subscribe());
            tokio::select! {
                reached = timeout(PATIENCE, progress.wait_for(|p| p.delivered >= tail)) => {
                    reached.with_context(|| format!("the subscriber of {name} is stuck"))??;
                }
                Some(ended) = self.subscribers.join_next() => ended?.context("a subscriber failed")?,
            }
        }
        self.subscribers.shutdown().await;
        Ok(sim::check(&self.history.events(), &Assumptions::default())?)
    }
}

/// Submits on a schedule, without waiting for acks, so that a gap in the acks is the fleet's.
async fn produce(
    stream: StreamHandle,
    record_bytes: usize,
    history: History,
    progress: watch::Sender<Progress>,
    stop: watch::Receiver<bool>,
) -> Result<()> {
    let producer = stream.producer(ProducerOptions::default()).await?;
    let (sender, mut tickets) = mpsc::unbounded::<(Instant, BatchTicket)>();
    let submit = async {
        let (sender, mut records) = (sender, Vec::new());
        while !*stop.borrow() {
            let numbers = records.len()..records.len() + rand::random_range(1..=3);
            let body = |number| format!("{} {number:<record_bytes$}", stream.name().key);
            let batch = Batch::of_bodies(numbers.map(body))?;
            records.extend(batch.records().map(|(at, headers, body)| Print::of(at, headers, body)));
            sender.unbounded_send((Instant::now(), producer.submit_batch(batch).await?))?;
            sleep(BATCH_INTERVAL).await;
        }
        anyhow::Ok(records)
    };
    let confirm = async {
        let mut confirmed = Vec::new();
        while let Some((submitted, ticket)) = tickets.next().await {
            let ack = ticket.await?;
            confirmed.extend((ack.start_seq_num..ack.end_seq_num).map(|at| (ack.stream_id, at)));
            progress.send_modify(|progress| {
                progress.acks.push(Instant::now());
                progress.submitted = Some(submitted);
            });
        }
        Ok(confirmed)
    };
    let (records, confirmed) = try_join!(submit, confirm)?;
    let stream = stream.name().clone();
    history.add_upload(Upload { stream, records, confirmed, unclear: 0 });
    Ok(())
}

/// The history has each attempt's pages. This checks that the SDK joins them up (G8).
async fn follow(stream: StreamHandle, progress: watch::Sender<Progress>) -> Result<()> {
    let (mut subscription, mut next) = (stream.subscribe(Read::default()).await?, 0);
    while let Some(page) = subscription.next_page().await? {
        for record in page.records() {
            ensure!(record.seq_num == next, "got record {} in place of {next}", record.seq_num);
            next += 1;
        }
        progress.send_modify(|progress| progress.delivered = next);
    }
    bail!("the subscription to {} ended", stream.name())
}

/// Asks one star about the stream whatever state that star is in. The checker judges the answers.
async fn probe(
    api: Recorder,
    star: usize,
    name: StreamName,
    stop: watch::Receiver<bool>,
) -> Result<()> {
    let (stream, mut tail, mut turn) = (StreamRef::from(name), 0, 0);
    while !*stop.borrow() {
        turn += 1;
        let batch = Batch::of_bodies([format!("{} probe {star} {turn}", stream.name.key)])?;
        let (stream, append) = (stream.clone(), Append::from(batch));
        let answer = match rand::random_range(0..4) {
            0 => api.tail(stream).await.map(|answer| answer.tail),
            1 => {
                let read = Read { start: Start::TailOffset(5), ..Read::default() };
                api.read(stream, read).await.map(|page| page.tail)
            }
            2 => api.append(stream, append).await.map(|ack| ack.tail),
            _ => {
                let append = Append { match_seq_num: Some(tail), ..append };
                api.append(stream, append).await.map(|ack| ack.tail)
            }
        };
        match answer {
            Ok(seen) => tail = seen,
            Err(error) => match error.kind {
                ErrorKind::SeqNumMismatch { tail: seen } => tail = seen,
                kind if kind.is_transient() || kind == ErrorKind::OutcomeUnknown => {}
                _ => return Err(error).context(format!("probing star {star}")),
            },
        }
        sleep(PROBE_INTERVAL.mul_f64(rand::random_range(0.0..2.0))).await;
    }
    Ok(())
}
