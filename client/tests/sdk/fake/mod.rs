//! Stars that share one stream in memory, and fail as a script says.

mod world;

use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use async_trait::async_trait;
use futures::{Stream, StreamExt, TryStreamExt, future};
use nova_client::*;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::sleep;

use self::world::World;

pub const STREAM_ID: StreamId = StreamId([7; 16]);
const POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    /// Nothing is done.
    Fail(ErrorKind),
    /// It is done, and the answer is lost. In a session, so are the batches that came with it.
    Lose,
    Hang,
    /// A subscription or session ends as if it were complete.
    End,
    /// A subscription leaves out a record.
    Skip,
}

pub const UNAVAILABLE: Fault = Fault::Fail(ErrorKind::Unavailable);
pub const UNKNOWN: Fault = Fault::Fail(ErrorKind::OutcomeUnknown);

#[derive(Clone)]
pub struct Fake {
    world: Arc<Mutex<World>>,
    index: usize,
}

/// A handle, not pinned, on the empty stream of a fleet of `stars`.
pub fn fleet(stars: usize) -> (Fake, StreamHandle) {
    let world = World { stream_id: Some(STREAM_ID), page_records: 2, ..World::default() };
    let fake = Fake { world: Arc::new(Mutex::new(world)), index: 0 };
    let stream = fake.client(stars).stream("b", "k").unwrap();
    (fake, stream)
}

/// The body that [`Fake::fill`] gives a record: four bytes.
pub fn body(seq_num: u64) -> Vec<u8> {
    (seq_num as u32).to_be_bytes().into()
}

pub fn seq_nums(page: &Page) -> Vec<u64> {
    page.records().inspect(|r| assert_eq!(r.body, body(r.seq_num))).map(|r| r.seq_num).collect()
}

pub async fn drain(pages: impl Stream<Item = Result<Page>>) -> Result<Vec<u64>> {
    pages.map_ok(|page| seq_nums(&page)).try_concat().await
}

impl Fake {
    pub fn client(&self, stars: usize) -> Client {
        let stars = (0..stars).map(|index| Arc::new(Self { index, ..self.clone() }) as _).collect();
        let options = ClientOptions { seed: Some(1), ..ClientOptions::default() };
        Client::with_connections(stars, options).unwrap()
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    fn with<T>(&self, act: impl FnOnce(&mut World) -> T) -> T {
        act(&mut self.world())
    }

    pub fn script(&self, step: &'static str, faults: impl IntoIterator<Item = Fault>) {
        self.world().script.extend(faults.into_iter().map(|fault| (step, fault)));
    }

    /// Appends records that are stamped with ten times their sequence number.
    pub fn fill(&self, count: u64) {
        let records = &mut self.world().records;
        let start = records.len() as u64;
        records.extend((start..start + count).map(|seq_num| (seq_num * 10, body(seq_num))));
    }

    pub fn bodies(&self) -> Vec<Vec<u8>> {
        self.world().records.iter().map(|record| record.1.clone()).collect()
    }

    /// Which star took each step of this name.
    pub fn stars_asked(&self, step: &str) -> Vec<usize> {
        self.world().steps.iter().filter(|taken| taken.0 == step).map(|taken| taken.1).collect()
    }

    /// Fails or hangs, or leaves the fault to the caller.
    async fn step(&self, step: &'static str) -> Result<Fault> {
        let fault = {
            let mut world = self.world();
            world.steps.push((step, self.index));
            match world.dead_stars.contains(&self.index) {
                true => UNAVAILABLE,
                false => {
                    world.script.pop_front_if(|next| next.0 == step).map_or(Fault::None, |f| f.1)
                }
            }
        };
        match fault {
            Fault::Fail(kind) => Err(Error::new(kind, format!("scripted at {step}"))),
            Fault::Hang => future::pending().await,
            other => Ok(other),
        }
    }

    async fn delay(&self) {
        let latency = self.world().latency;
        sleep(latency).await;
    }

    async fn call<T>(
        &self,
        verb: &'static str,
        act: impl FnOnce(&mut World) -> Result<T>,
    ) -> Result<T> {
        let fault = self.step(verb).await?;
        self.delay().await;
        let answer = act(&mut self.world());
        if matches!(fault, Fault::Lose) { Err(Error::outcome_unknown("lost")) } else { answer }
    }

    async fn bucket(&self, verb: &'static str, name: BucketName) -> Result<BucketInfo> {
        let create_on_append = self.call(verb, |world| Ok(world.create_on_append)).await?;
        Ok(BucketInfo {
            name,
            config: BucketConfig { create_on_append, ..BucketConfig::default() },
        })
    }
}

#[async_trait]
impl Api for Fake {
    async fn create_bucket(&self, name: BucketName, _: BucketPatch) -> Result<BucketInfo> {
        self.bucket("create_bucket", name).await
    }

    async fn get_bucket(&self, name: BucketName) -> Result<BucketInfo> {
        self.bucket("get_bucket", name).await
    }

    async fn update_bucket(&self, name: BucketName, _: BucketPatch) -> Result<BucketInfo> {
        self.bucket("update_bucket", name).await
    }

    async fn delete_bucket(&self, name: BucketName, _: bool) -> Result<()> {
        self.bucket("delete_bucket", name).await.map(drop)
    }

    async fn list_buckets(&self, _: List) -> Result<Listing<BucketName>> {
        self.call("list_buckets", |_| Ok(Listing { names: Vec::new(), has_more: false })).await
    }

    async fn create_stream(&self, name: StreamName, _: ConfigPatch) -> Result<StreamInfo> {
        self.call("create_stream", |world| match world.stream_id.replace(STREAM_ID) {
            Some(_) => Err(Error::new(ErrorKind::AlreadyExists, "it exists")),
            None => world.info(&name.into()),
        })
        .await
    }

    async fn get_stream(&self, stream: StreamRef) -> Result<StreamInfo> {
        self.call("get_stream", |world| world.info(&stream)).await
    }

    async fn update_stream(&self, stream: StreamRef, _: ConfigPatch) -> Result<StreamInfo> {
        self.call("update_stream", |world| world.info(&stream)).await
    }

    async fn delete_stream(&self, stream: StreamRef) -> Result<()> {
        self.call("delete_stream", |world| world.find(&stream).map(|_| world.stream_id = None))
            .await
    }

    async fn list_streams(&self, _: BucketName, _: List) -> Result<Listing<StreamKey>> {
        self.call("list_streams", |_| Ok(Listing { names: Vec::new(), has_more: false })).await
    }

    async fn append(&self, stream: StreamRef, append: Append) -> Result<Ack> {
        self.call("append", |world| world.append(&stream, &append)).await
    }

    async fn append_session(&self, stream: StreamRef, appends: Appends) -> Result<Acks> {
        let open = |world: &mut World| {
            if world.create_on_append && stream.id.is_none() {
                world.stream_id.get_or_insert(STREAM_ID);
            }
            world.find(&stream)
        };
        self.call("append_session", open).await?;
        let (star, mut groups) = (self.clone(), appends.ready_chunks(1000));
        Ok(Box::pin(try_stream! {
            while let Some(group) = groups.next().await {
                assert!(stream.id.is_some(), "a session that appends must be pinned");
                star.delay().await;
                let mut group = group.into_iter().map(Result::unwrap);
                while let Some(append) = group.next() {
                    let fault = star.step("batch").await?;
                    let ack = star.with(|world| world.append(&stream, &append))?;
                    if matches!(fault, Fault::Lose) {
                        let _ = group.try_for_each(|next| star.world().append(&stream, &next).map(drop));
                        Err(Error::outcome_unknown("lost"))?;
                    }
                    if matches!(fault, Fault::End) {
                        return;
                    }
                    yield ack;
                }
            }
        }))
    }

    async fn read(&self, stream: StreamRef, mut read: Read) -> Result<Page> {
        self.call("read", |world| Ok(world.page(&stream, &mut read, world.page_records)?.0)).await
    }

    async fn subscribe(&self, stream: StreamRef, mut read: Read) -> Result<Pages> {
        self.world().subscriptions.push((stream.clone(), read));
        let (first, _) = self.call("subscribe", |world| world.page(&stream, &mut read, 0)).await?;
        read.clamp = false;
        let star = self.clone();
        Ok(Box::pin(try_stream! {
            yield first;
            loop {
                star.delay().await;
                let fault = star.step("page").await?;
                if matches!(fault, Fault::Skip) {
                    star.with(|world| world.page(&stream, &mut read, 1))?;
                }
                let (page, is_over) = star.with(|w| w.page(&stream, &mut read, w.page_records))?;
                match (fault, page.count()) {
                    (Fault::End, _) => return,
                    (_, 0) => sleep(POLL).await,
                    _ => yield page,
                }
                if is_over {
                    return;
                }
            }
        }))
    }

    async fn tail(&self, stream: StreamRef) -> Result<Tail> {
        self.call("tail", |world| world.find(&stream)).await
    }

    async fn trim(&self, stream: StreamRef, _: Trim) -> Result<Tail> {
        self.call("trim", |world| world.find(&stream)).await
    }

    async fn fence(&self, stream: StreamRef, _: Fence) -> Result<Tail> {
        self.call("fence", |world| world.find(&stream)).await
    }

    async fn plan(&self, stream: StreamRef, request: PlanRequest) -> Result<Plan> {
        let stream_id = self.call("plan", |world| world.find(&stream)).await?.stream_id;
        let (start, end) = (request.seq_num.unwrap(), request.end_seq_num.unwrap());
        let edge = |part| start + (end - start) * part / request.parts;
        Ok(Plan { stream_id, parts: (0..request.parts).map(|at| edge(at)..edge(at + 1)).collect() })
    }

    async fn fleet(&self) -> Result<Fleet> {
        self.call("fleet", |_| Ok(Fleet::default())).await
    }

    async fn producer_tail(&self, stream: StreamRef) -> Result<Tail> {
        self.tail(stream).await
    }

    async fn issue_token(&self, _: TokenId, _: Grant) -> Result<Secret> {
        self.call("issue_token", |_| Ok("secret".into())).await
    }

    async fn revoke_token(&self, _: TokenId) -> Result<()> {
        self.call("revoke_token", |_| Ok(())).await
    }

    async fn list_tokens(&self, _: List) -> Result<Listing<TokenInfo>> {
        self.call("list_tokens", |_| Ok(Listing { names: Vec::new(), has_more: false })).await
    }
}
