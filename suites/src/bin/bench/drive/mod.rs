//! The loads that benchmarks put on a server.

pub mod bench_command;
pub mod plain;
pub mod requests;
pub mod subscribers;

use std::net::SocketAddr;

use anyhow::Result;
use bytes::Bytes;
use hyper::Request;
use nova_suites::http::Http;
use nova_suites::streams;

/// nova's bucket, and S2's basin.
pub const NAMESPACE: &str = "benchmark";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    S2,
    Nova,
}

/// One of the two HTTP APIs on a server. Streams go by number.
#[derive(Clone, Copy)]
pub struct Door {
    pub api: Api,
    pub address: SocketAddr,
}

impl Door {
    pub fn records_path(&self, stream: usize) -> String {
        match self.api {
            Api::S2 => format!("/v1/streams/{}/records", streams::key(stream)),
            Api::Nova => format!("/v1/records/{NAMESPACE}/{}", streams::key(stream)),
        }
    }

    /// The bytes of a whole HTTP/1 request.
    pub fn raw(&self, method: &str, path: &str, accept: &str, json: &str) -> Vec<u8> {
        let Self { address, .. } = self;
        format!(
            "{method} {path} HTTP/1.1\r\nhost: {address}\r\ns2-basin: {NAMESPACE}\r\n\
             accept: {accept}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{json}",
            json.len()
        )
        .into()
    }

    pub fn request(&self, method: &str, path: &str, media: &str) -> hyper::http::request::Builder {
        let request =
            Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        request.header("s2-basin", NAMESPACE).header("content-type", media)
    }

    pub async fn call(&self, http: &Http, method: &str, path: &str, json: String) -> Result<Bytes> {
        http.succeed(self.request(method, path, "application/json").body(json.into())?).await
    }

    pub async fn create_namespace(&self, http: &Http) -> Result<()> {
        let (path, json) = match self.api {
            Api::S2 => ("/v1/basins".into(), format!(r#"{{"basin": "{NAMESPACE}"}}"#)),
            Api::Nova => (format!("/v1/buckets/{NAMESPACE}"), String::new()),
        };
        self.call(http, "POST", &path, json).await.map(drop)
    }

    pub async fn create_stream(&self, http: &Http, stream: usize) -> Result<()> {
        let key = streams::key(stream);
        let (path, json) = match self.api {
            Api::S2 => ("/v1/streams".into(), format!(r#"{{"stream": "{key}"}}"#)),
            Api::Nova => (format!("/v1/streams/{NAMESPACE}/{key}"), String::new()),
        };
        self.call(http, "POST", &path, json).await.map(drop)
    }

    pub async fn tail(&self, http: &Http, stream: usize) -> Result<u64> {
        let (path, field) = match self.api {
            Api::S2 => (self.records_path(stream) + "/tail", "/tail/seq_num"),
            Api::Nova => (format!("/v1/tail/{NAMESPACE}/{}", streams::key(stream)), "/tail"),
        };
        number_at(&self.call(http, "GET", &path, String::new()).await?, field).map(|it| it as u64)
    }
}

/// An append of one record, which both APIs take.
pub fn one_record(body: &str) -> String {
    format!(r#"{{"records":[{{"body":"{body}"}}]}}"#)
}

/// Random letters and digits, which no format escapes and no store compresses much.
pub fn text(bytes: usize) -> String {
    rand::distr::SampleString::sample_string(&rand::distr::Alphanumeric, &mut rand::rng(), bytes)
}

pub fn number_at(json: &[u8], pointer: &str) -> Result<f64> {
    let json: serde_json::Value = serde_json::from_slice(json)?;
    let number = json.pointer(pointer).and_then(serde_json::Value::as_f64);
    anyhow::Context::with_context(number, || format!("there is no {pointer} in {json}"))
}

/// Runs a load on a thread of its own, where its thousands of sockets wake no other thread.
async fn on_one_thread<T: Send + 'static>(
    load: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    tokio::task::spawn_blocking(move || runtime()?.block_on(load())).await?
}
