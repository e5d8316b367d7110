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
use sim::history::{Print, Request, Upload};
use sim::{Assumptions, History, Recorder, Summary};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::{PATIENCE, Testbed, eventually, streams};

/// A history has to hold a bucket's whole life, so the load makes its own.
pub const BUCKET: &str = "load";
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

type Connections = Vec<Arc<dyn Api>>;

/// How a load reaches its fleet.
pub struct Entrances<'a> {
    /// The first also creates the bucket and the streams.
    pub probes: Connections,
    /// The SDK's endpoints for the stream of that number.
    pub producer: &'a (dyn Fn(usize) -> Result<Connections> + Sync),
    pub subscriber: &'a (dyn Fn(usize) -> Result<Connections> + Sync),
    pub options: ClientOptions,
}

/// To every star, from this one on.
fn connections(testbed: &Testbed, first: usize) -> Result<Connections> {
    let stars = testbed.stars.iter().cycle().skip(first).take(testbed.stars.len());
    stars.map(|star| Ok(Arc::new(Connection::new(&star.url(), SILENCE_TIMEOUT)?) as _)).collect()
}

fn patient() -> ClientOptions {
    ClientOptions { retry_for: PATIENCE, ..ClientOptions::default() }
}

impl Load {
    /// Creates a stream for each of the classes.
    pub async fn start(testbed: &Testbed, classes: &[Class]) -> Result<Self> {
        let probes = (0..testbed.stars.len()).map(|star| Ok(testbed.connection(star)? as _));
        let entrances = Entrances {
            probes: probes.collect::<Result<_>>()?,
            producer: &|stream| connections(testbed, stream),
            subscriber: &|stream| connections(testbed, stream + 1),
            options: patient(),
        };
        Self::through(entrances, classes, BATCH_INTERVAL).await
    }

    /// Each producer submits a batch once an `interval`.
    pub async fn through(
        entrances: Entrances<'_>,
        classes: &[Class],
        interval: Duration,
    ) -> Result<Self> {
        let Entrances { probes, producer, subscriber, options } = entrances;
        let name = |number| StreamName::new(BUCKET, &streams::key(number));
        let mut load = Self {
            streams: (0..classes.len()).map(name).collect::<Result<_, _>>()?,
            history: History::default(),
            progress: classes.iter().map(|_| watch::Sender::default()).collect(),
            stop: watch::Sender::new(false),
            writers: JoinSet::new(),
            subscribers: JoinSet::new(),
        };
        let stars: Vec<_> = load.recorded("probe", probes).collect();
        stars[0].create_bucket(BUCKET.parse()?, Default::default()).await?;
        for (number, class) in classes.iter().enumerate() {
            let (name, progress) = (load.streams[number].clone(), load.progress[number].clone());
            stars[0].create_stream(name.clone(), streams::of_class(*class)).await?;
            for (star, api) in stars.iter().enumerate() {
                load.writers.spawn(probe(api.clone(), star, name.clone(), load.stop.subscribe()));
            }
            let client = load.sdk("subscriber", subscriber(number)?, options.clone())?;
            let stream = client.stream_at(name.clone());
            load.subscribers.spawn(follow(stream, progress.clone()));
            let stream = load.sdk("producer", producer(number)?, options.clone())?.stream_at(name);
            let record_bytes = if number == 0 { LARGE_RECORD_BYTES } else { 0 };
            let (history, stop) = (load.history.clone(), load.stop.subscribe());
            load.writers.spawn(produce(stream, record_bytes, interval, history, progress, stop));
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
        self.sdk(&format!("sdk-{star}"), connections(testbed, star)?, patient())
    }

    fn recorded(&self, client: &str, connections: Connections) -> impl Iterator<Item = Recorder> {
        let numbered = connections.into_iter().enumerate();
        numbered.map(move |(number, api)| self.history.record(&format!("{client}>{number}"), api))
    }

    fn sdk(&self, name: &str, connections: Connections, options: ClientOptions) -> Result<Client> {
        let recorded = self.recorded(name, connections).map(|api| Arc::new(api) as _);
        Ok(Client::with_connections(recorded.collect(), options)?)
    }

    /// How many sessions and how many subscriptions the SDK has tried to open.
    pub fn openings(&self) -> (usize, usize) {
        self.history.look(|events| {
            let requests = || events.operations.iter().map(|op| &op.request);
            let sessions = requests().filter(|it| matches!(it, Request::Session)).count();
            (sessions, requests().filter(|it| matches!(it, Request::Subscribe(_))).count())
        })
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
    pub async fn finish(self, testbed: &Testbed, star: usize) -> Result<Summary> {
        self.finish_through(testbed.connection(star)?).await
    }

    pub async fn finish_through(mut self, reader: Arc<dyn Api>) -> Result<Summary> {
        self.advances().await?;
        self.stop.send_replace(true);
        let writers = std::mem::take(&mut self.writers).join_all();
        let writers = timeout(PATIENCE, writers).await.context("a writer is stuck")?;
        writers.into_iter().collect::<Result<()>>()?;

        let api = self.history.record("final", reader);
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
    interval: Duration,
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
            sleep(interval).await;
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
                kind if kind.may_succeed_later() => {}
                _ => return Err(error).context(format!("probing star {star}")),
            },
        }
        sleep(PROBE_INTERVAL.mul_f64(rand::random_range(0.0..2.0))).await;
    }
    Ok(())
}
