//! The runtime line. A runtime implements these traits by translating, and decides nothing: it
//! does not retry, hedge or cache.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
pub use nova_engine::time::Time;

#[derive(Clone)]
pub struct Runtime {
    pub stores: Arc<dyn Stores>,
    pub peers: Arc<dyn Peers>,
    pub clock: Arc<dyn Clock>,
    pub entropy: Arc<dyn Entropy>,
}

pub trait Clock: Send + Sync + 'static {
    /// Never goes back.
    fn now(&self) -> Time;
    /// Milliseconds since 1970. It may jump either way.
    fn wall_ms(&self) -> u64;
    fn sleep_until(&self, deadline: Time) -> BoxFuture<'static, ()>;
}

pub trait Entropy: Send + Sync + 'static {
    /// In production, good enough for secrets.
    fn next_u64(&self) -> u64;
}

/// The buckets of one back end.
pub trait Stores: Send + Sync + 'static {
    fn standard(&self) -> Arc<dyn Store>;
    /// Makes no request. The name may be one that an earlier epoch recorded and no flag has now.
    fn express(&self, bucket: &str) -> Result<Arc<dyn Store>, StoreError>;
}

/// One bucket, under nova's prefix. Reads and lists see every write that has finished.
///
/// A name is at most 900 bytes of `a-z 0-9 - . /`, in segments of at most 210, and is never a
/// folder of another. Dropping a call's future may or may not stop its write from landing.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// `None` only if the bucket is there and the object is not. A range that runs past the end
    /// gives the bytes that exist, which may be none.
    async fn get(
        &self,
        name: &str,
        range: Option<Range<u64>>,
    ) -> Result<Option<Object>, StoreError>;

    /// Writes the pieces as one object, atomically and durably, if the name is unused
    /// (`replaces` is `None`) or holds that version. After an error it may have landed, or yet may.
    async fn put(
        &self,
        name: &str,
        pieces: Vec<Bytes>,
        replaces: Option<&Version>,
    ) -> Result<Put, StoreError>;

    /// Up to 1,000 names. One that does not exist is no error.
    async fn delete(&self, names: &[String]) -> Result<(), StoreError>;

    /// The standard bucket lists in byte order. An Express bucket lists in any order, and is only
    /// asked for a `prefix` that ends in `/`, with no `after`.
    async fn list(&self, request: &ListRequest) -> Result<ListPage, StoreError>;
}

#[derive(Clone, Debug)]
pub struct Object {
    pub bytes: Bytes,
    /// Only used after a read without a range, of an object of less than 8 MiB.
    pub version: Version,
}

/// Whatever the store needs to make a write conditional. Equal bytes may have equal versions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Version {
    pub e_tag: Option<String>,
    pub generation: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Put {
    Stored(Version),
    /// 412, 409, or 404 for `replaces`. It does not prove that the condition was false.
    Refused,
}

#[derive(Clone, Debug, Default)]
pub struct ListRequest {
    /// Any start of a name, not only a folder.
    pub prefix: String,
    /// Only names above this, which need not exist.
    pub after: Option<String>,
    /// The `next` of the page before, in an otherwise equal request.
    pub token: Option<String>,
    /// 1 to 1,000. A page may be shorter, even empty, and still have a `next`.
    pub limit: usize,
}

#[derive(Clone, Debug, Default)]
pub struct ListPage {
    pub objects: Vec<Listed>,
    pub next: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub name: String,
    pub size: u64,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The bucket is missing, the credentials are refused or the like. It stops a star that is
    /// starting. A running star retries it like any other.
    #[error("{0}")]
    Misconfigured(String),
    #[error("{0}")]
    Failed(String),
}

/// No frame of a link is larger.
pub const FRAME_BYTES_MAX: usize = 4 << 20;

/// One direction of a link: whole frames in order. It just ends, whether finished or broken.
pub type Frames = BoxStream<'static, Bytes>;

/// Links in different lanes must not share flow control, so that a stalled append cannot hold up
/// a read, nor either a ping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    Control,
    Append,
    Read,
}

#[async_trait]
pub trait Peers: Send + Sync + 'static {
    /// Opens a link to the star at `address`, which passes it to `Star::serve_peer`.
    ///
    /// Each direction has backpressure: only a bounded amount is taken that the other side has not
    /// asked for. Dropping the answers closes the link. It may hang for ever on a silent peer.
    async fn link(&self, address: &str, lane: Lane, requests: Frames) -> Result<Frames, LinkError>;
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum LinkError {
    /// Nothing listens there, and no frame was sent.
    #[error("connection refused")]
    Refused,
    /// Frames may have been sent.
    #[error("{0}")]
    Broken(String),
}
