//! A proxy in front of MinIO that adds modelled latency, counts requests and injects faults.
//!
//! It is driven over HTTP: `/_lag/stats`, `/_lag/reset` and `/_lag/fault?mode=…[&bucket=…]`.

mod latency;
mod server;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::iter::Sum;
use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::http::Http;
use crate::process::command;
use crate::{Minio, Port, Process, S3};

/// Names a program to run in place of the built-in proxy. It takes `--listen ADDRESS`,
/// `--upstream ADDRESS`, `--express BUCKET,…` and `--no-lag`, and serves the same control routes.
pub const COMMAND_VARIABLE: &str = "NOVA_LAG_COMMAND";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Off,
    /// Every request gets 503 SlowDown.
    Down,
    /// Requests wait until the mode changes and then go on, even if their sender has died.
    Hang,
    /// 20 times the modelled latency.
    Slow,
    /// 3 in 10 requests get a 500 and are not applied.
    Flaky,
    /// 3 in 10 writes are applied and then get a 500.
    LoseReply,
    /// 3 in 10 conditional PUTs get a 409 and store nothing. Built-in proxy only.
    Conflict,
    /// PUTs are applied whatever their `If-Match` or `If-None-Match`. Built-in proxy only.
    IgnoreConditions,
}

#[derive(Clone, Debug)]
pub enum Lag {
    /// Only counts and injects faults.
    None,
    /// These buckets answer like S3 Express, and the others like S3 Standard.
    Modelled { express: Vec<String> },
    /// Every request takes this long, so that time counts round trips. Built-in proxy only.
    Fixed(Duration),
}

impl Lag {
    pub fn modelled(express: &[&str]) -> Self {
        Self::Modelled { express: express.iter().map(ToString::to_string).collect() }
    }
}

/// Requests that arrived, whether or not they were applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    #[serde(rename = "GET")]
    pub gets: u64,
    #[serde(rename = "HEAD")]
    pub heads: u64,
    #[serde(rename = "LIST")]
    pub lists: u64,
    #[serde(rename = "PUT")]
    pub puts: u64,
    /// Bulk deletes.
    #[serde(rename = "POST")]
    pub posts: u64,
    #[serde(rename = "DELETE")]
    pub deletes: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// Errors that a mode made up. Built-in proxy only.
    pub injected: u64,
}

impl Counters {
    pub fn requests(&self) -> u64 {
        self.gets + self.heads + self.lists + self.puts + self.posts + self.deletes
    }
}

impl Sum for Counters {
    fn sum<I: Iterator<Item = Self>>(counters: I) -> Self {
        counters.fold(Self::default(), |a, b| Self {
            gets: a.gets + b.gets,
            heads: a.heads + b.heads,
            lists: a.lists + b.lists,
            puts: a.puts + b.puts,
            posts: a.posts + b.posts,
            deletes: a.deletes + b.deletes,
            bytes_in: a.bytes_in + b.bytes_in,
            bytes_out: a.bytes_out + b.bytes_out,
            injected: a.injected + b.injected,
        })
    }
}

/// The query of `/_lag/fault`.
#[derive(Serialize, Deserialize)]
struct Fault {
    mode: Mode,
    /// Without one, the mode replaces every bucket's.
    bucket: Option<String>,
}

/// Stops on drop.
pub struct Proxy {
    /// MinIO as seen through the proxy.
    pub s3: S3,
    http: Http,
    _server: Box<dyn Send + Sync>,
    _port: Port,
}

impl Proxy {
    /// Runs the program that [`COMMAND_VARIABLE`] names, or else the built-in proxy.
    pub async fn start(minio: &Minio, lag: Lag) -> Result<Self> {
        match std::env::var_os(COMMAND_VARIABLE) {
            Some(program) => Self::start_program(program, minio, lag).await,
            None => Self::start_built_in(minio, lag),
        }
    }

    /// It gets a thread of its own, so that a busy test does not add to the latency.
    pub fn start_built_in(minio: &Minio, lag: Lag) -> Result<Self> {
        let (port, upstream) = (Port::reserve()?, minio.s3.address());
        let listener = TcpListener::bind(port.address())?;
        listener.set_nonblocking(true)?;
        let (stop, stopped) = oneshot::channel::<()>();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("a runtime for the proxy").block_on(async {
                tokio::select! {
                    Err(error) = server::serve(listener, upstream, lag) => panic!("proxy: {error}"),
                    _ = stopped => {}
                }
            });
        });
        Ok(Self::new(port, stop))
    }

    async fn start_program(program: OsString, minio: &Minio, lag: Lag) -> Result<Self> {
        let port = Port::reserve()?;
        let mut proxy = command(program);
        proxy.args(["--listen", &port.address().to_string()]);
        proxy.args(["--upstream", &minio.s3.address().to_string()]);
        match lag {
            Lag::None => proxy.arg("--no-lag"),
            Lag::Modelled { express } => proxy.args(["--express", &express.join(",")]),
            Lag::Fixed(_) => bail!("only the built-in proxy has a fixed latency"),
        };
        let mut process = Process::spawn("the proxy", proxy)?;
        let (http, stats) = (Http::default(), format!("http://{}/_lag/stats", port.address()));
        process.wait_until("listen", || http.get(&stats)).await?;
        Ok(Self::new(port, process))
    }

    fn new(port: Port, server: impl Send + Sync + 'static) -> Self {
        let s3 = S3::at(port.address());
        Self { s3, http: Http::default(), _server: Box::new(server), _port: port }
    }

    /// Sets the mode of every bucket.
    pub async fn set_mode(&self, mode: Mode) -> Result<()> {
        self.fault(Fault { mode, bucket: None }).await
    }

    pub async fn set_bucket_mode(&self, bucket: &str, mode: Mode) -> Result<()> {
        self.fault(Fault { mode, bucket: Some(bucket.into()) }).await
    }

    pub async fn reset_counters(&self) -> Result<()> {
        self.control("reset").await.map(drop)
    }

    pub async fn counters_by_bucket(&self) -> Result<BTreeMap<String, Counters>> {
        Ok(serde_json::from_slice(&self.control("stats").await?)?)
    }

    /// Of all buckets together.
    pub async fn counters(&self) -> Result<Counters> {
        Ok(self.counters_by_bucket().await?.into_values().sum())
    }

    async fn fault(&self, fault: Fault) -> Result<()> {
        self.control(&format!("fault?{}", serde_urlencoded::to_string(fault)?)).await.map(drop)
    }

    async fn control(&self, route: &str) -> Result<bytes::Bytes> {
        self.http.get(&format!("{}/_lag/{route}", self.s3.url())).await
    }
}
