//! Stars on paused time, with a store that a test can slow, count and edit.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use nova_star::ports::{
    Clock, Entropy, Frames, Lane, LinkError, ListPage, ListRequest, Listed, Object, Peers, Put,
    Runtime, Store, StoreError, Stores, Time, Version,
};
use nova_star::{Settings, Star};
use parking_lot::Mutex;
use tokio::time::Instant;

const LATENCY: Duration = Duration::from_millis(20);

/// Takes a method and a name, and gives how much longer that request takes.
type Delay = Box<dyn FnMut(&str, &str) -> Duration + Send>;

#[derive(Clone)]
pub struct World(Arc<Shared>, View);

#[derive(Clone, Default)]
struct View {
    /// The address of the star that is looking, if any.
    star: String,
    /// Empty for the standard bucket. Each Express bucket is a folder in it.
    folder: String,
}

struct Shared {
    began: Instant,
    draws: AtomicU64,
    objects: Mutex<BTreeMap<String, Bytes>>,
    requests: Mutex<Vec<String>>,
    delay: Mutex<Delay>,
    stars: Mutex<BTreeMap<String, Star>>,
    cut_from_store: Mutex<Vec<String>>,
}

impl World {
    pub fn new() -> Self {
        let (draws, objects, requests, stars, cut_from_store) = Default::default();
        let delay = Mutex::new(Box::new(|_: &str, _: &str| Duration::ZERO) as Delay);
        let began = Instant::now();
        let shared = Shared { began, draws, objects, requests, delay, stars, cut_from_store };
        Self(Arc::new(shared), View::default())
    }

    pub async fn start(&self, address: &str, adjust: impl FnOnce(&mut Settings)) -> Star {
        let mut settings = Settings::for_local_store(address);
        adjust(&mut settings);
        let view = View { star: address.to_owned(), ..View::default() };
        let world = || Arc::new(Self(self.0.clone(), view.clone()));
        let runtime = Runtime { stores: world(), peers: world(), clock: world(), entropy: world() };
        let star = Star::new(settings, runtime).unwrap();
        self.0.stars.lock().insert(address.to_owned(), star.clone());
        star.start().await.unwrap();
        star
    }

    /// The star goes on running, but refuses its peers' connections.
    pub fn cut_off(&self, address: &str) {
        self.0.stars.lock().remove(address);
    }

    /// The star's requests to the standard bucket are never answered again.
    pub fn cut_from_store(&self, address: &str) {
        self.0.cut_from_store.lock().push(address.to_owned());
    }

    pub fn delay(&self, delay: impl FnMut(&str, &str) -> Duration + Send + 'static) {
        *self.0.delay.lock() = Box::new(delay);
    }

    /// How many requests since the last call began so, as in `GET streams/`.
    pub fn take_count(&self, start: &str) -> usize {
        self.0.requests.lock().drain(..).filter(|request| request.starts_with(start)).count()
    }

    pub fn objects(&self) -> parking_lot::MutexGuard<'_, BTreeMap<String, Bytes>> {
        self.0.objects.lock()
    }

    pub fn names(&self, prefix: &str) -> Vec<String> {
        self.objects().keys().filter(|name| name.starts_with(prefix)).cloned().collect()
    }

    pub async fn wait(&self, duration: Duration) {
        self.sleep_until(self.now() + duration).await;
    }

    fn in_bucket(&self, name: &str) -> String {
        format!("{}{name}", self.1.folder)
    }

    async fn hang_if_cut(&self) {
        if self.0.cut_from_store.lock().contains(&self.1.star) && self.1.folder.is_empty() {
            std::future::pending().await
        }
    }

    async fn travel(&self, method: &str, name: &str) {
        self.hang_if_cut().await;
        self.0.requests.lock().push(format!("{method} {name}"));
        let delay = (self.0.delay.lock())(method, name);
        self.wait(LATENCY + delay).await;
    }
}

fn version_of(bytes: &[u8]) -> Version {
    Version { e_tag: Some(blake3::hash(bytes).to_string()), generation: None }
}

#[async_trait]
impl Store for World {
    async fn get(
        &self,
        name: &str,
        range: Option<Range<u64>>,
    ) -> Result<Option<Object>, StoreError> {
        let name = &self.in_bucket(name);
        self.travel("GET", name).await;
        let range = range.unwrap_or(0..u64::MAX);
        Ok(self.objects().get(name).map(|bytes| {
            let within = |position: u64| position.min(bytes.len() as u64) as usize;
            Object {
                bytes: bytes.slice(within(range.start)..within(range.end)),
                version: version_of(bytes),
            }
        }))
    }

    async fn put(
        &self,
        name: &str,
        pieces: Vec<Bytes>,
        replaces: Option<&Version>,
    ) -> Result<Put, StoreError> {
        let name = &self.in_bucket(name);
        self.travel("PUT", name).await;
        let bytes = Bytes::from(pieces.concat());
        if self.objects().get(name).map(|old| version_of(old)).as_ref() != replaces {
            return Ok(Put::Refused);
        }
        self.objects().insert(name.to_owned(), bytes.clone());
        self.hang_if_cut().await;
        Ok(Put::Stored(version_of(&bytes)))
    }

    async fn delete(&self, names: &[String]) -> Result<(), StoreError> {
        let names: Vec<_> = names.iter().map(|name| self.in_bucket(name)).collect();
        self.travel("DELETE", &names[0]).await;
        self.objects().retain(|name, _| !names.contains(name));
        Ok(())
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, StoreError> {
        // The listing is taken first, so that a delay holds back its answer.
        let is_listed = |name: &String| {
            name.starts_with(&self.in_bucket(&request.prefix))
                && Some(name) > request.after.as_ref()
                && Some(name) >= request.token.as_ref()
        };
        let listed = |(name, bytes): (&String, &Bytes)| Listed {
            name: name[self.1.folder.len()..].to_owned(),
            size: bytes.len() as u64,
        };
        let mut objects: Vec<_> =
            self.objects().iter().filter(|(name, _)| is_listed(name)).map(listed).collect();
        let next = objects.get(request.limit).map(|first| first.name.clone());
        objects.truncate(request.limit);
        self.travel("LIST", &request.prefix).await;
        Ok(ListPage { objects, next })
    }
}

impl Stores for World {
    fn standard(&self) -> Arc<dyn Store> {
        Arc::new(self.clone())
    }

    fn express(&self, bucket: &str) -> Result<Arc<dyn Store>, StoreError> {
        Ok(Arc::new(Self(self.0.clone(), View { folder: format!("{bucket}/"), ..self.1.clone() })))
    }
}

#[async_trait]
impl Peers for World {
    async fn link(&self, address: &str, _: Lane, requests: Frames) -> Result<Frames, LinkError> {
        Ok(self.0.stars.lock().get(address).ok_or(LinkError::Refused)?.serve_peer(requests))
    }
}

impl Clock for World {
    fn now(&self) -> Time {
        Time(Instant::now() - self.0.began)
    }

    fn wall_ms(&self) -> u64 {
        1_000_000_000 + self.now().0.as_millis() as u64
    }

    fn sleep_until(&self, deadline: Time) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep_until(
            self.0.began + deadline.0.min(Duration::from_secs(1 << 30)),
        ))
    }
}

impl Entropy for World {
    fn next_u64(&self) -> u64 {
        (self.0.draws.fetch_add(1, Ordering::Relaxed) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}
