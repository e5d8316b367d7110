//! Starting a star, and calling it.

mod events;
mod interfaces;

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{HeaderMap, Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use nova_proto::v1::nova_client::NovaClient;
use nova_suites::{PATIENCE, Process, eventually};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::transport::{Channel, Endpoint};

pub use self::events::{Event, Events};
pub use self::interfaces::{READERS, Reader, Record, WRITERS, Writer, stream};

/// Long enough for a wrong answer to arrive. A slow machine can only make such a check pass.
pub const MOMENT: Duration = Duration::from_millis(200);

pub struct Novad {
    pub process: Process,
    pub address: String,
    http: Client<HttpConnector, Full<Bytes>>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    /// Null if the body is not JSON.
    pub json: Value,
}

/// Fails the test instead of hanging it.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("no answer came")
}

pub fn spawn(arguments: &[&str], variables: &[(&str, &str)]) -> Process {
    let mut command = nova_suites::process::command(env!("CARGO_BIN_EXE_novad"));
    command.args(arguments).env("NOVA_LISTEN", "127.0.0.1:0").envs(variables.iter().copied());
    Process::spawn("novad", command).unwrap()
}

impl Novad {
    /// In memory, with an empty stream `demo/s`.
    pub async fn dev(arguments: &[&str]) -> Self {
        let novad = Self::start(&[&["--dev"], arguments].concat()).await;
        novad.create("s").await;
        novad
    }

    pub async fn start(arguments: &[&str]) -> Self {
        Self::when_ready(spawn(arguments, &[])).await
    }

    pub async fn when_ready(process: Process) -> Self {
        process.wait_for_log(": ready\n").await.unwrap();
        let log = process.log();
        let (_, rest) = log.split_once("listening on ").context(log.clone()).unwrap();
        let address = rest.lines().next().unwrap().to_owned();
        Self { process, address, http: Client::builder(TokioExecutor::new()).build_http() }
    }

    /// Creates a stream in `demo`, and gives its `stream_id`.
    pub async fn create(&self, key: &str) -> String {
        let created = self.post(&format!("/v1/streams/demo/{key}"), json!({})).await.expect(201);
        created["stream_id"].as_str().unwrap().to_owned()
    }

    pub async fn stream_id(&self) -> String {
        self.get("/v1/tail/demo/s").await.expect(200)["stream_id"].as_str().unwrap().to_owned()
    }

    /// Appends one batch to `demo/s`.
    pub async fn append(&self, bodies: &[&str]) {
        let records: Vec<_> = bodies.iter().map(Record::of).collect();
        self.write(Writer::Json, "s", &records).await.unwrap();
    }

    pub async fn trim(&self, seq_num: u64) -> Value {
        self.post("/v1/trim/demo/s", json!({"seq_num": seq_num})).await.expect(200)
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.call("GET", path, "").await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        self.call("POST", path, body).await
    }

    pub async fn call(&self, method: &str, path: &str, body: impl ToString) -> Answer {
        Answer::of(self.send(method, path, &[], body.to_string()).await).await
    }

    pub async fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> Response<Incoming> {
        let request =
            Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, &(k, v)| request.header(k, v));
        soon(self.http.request(request.body(body.into()).unwrap())).await.unwrap()
    }

    /// A connection on which these bytes have been sent.
    pub async fn raw(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut socket = TcpStream::connect(&self.address).await.unwrap();
        soon(socket.write_all(bytes.as_ref())).await.unwrap();
        socket
    }

    pub fn endpoint(&self) -> Endpoint {
        format!("http://{}", self.address).parse().unwrap()
    }

    /// A client with a connection of its own.
    pub fn grpc(&self) -> NovaClient<Channel> {
        NovaClient::new(self.endpoint().timeout(PATIENCE).connect_lazy())
    }

    /// How much of one of the star's budgets is in use.
    pub async fn used(&self, budget: &str) -> u64 {
        let fleet = self.get("/v1/fleet").await.expect(200);
        let mut budgets = fleet["stars"][0]["budgets"].as_array().unwrap().iter();
        budgets.find(|used| used["name"] == budget).expect(budget)["used"].as_u64().unwrap()
    }

    pub async fn wait_until_used(&self, budget: &str, expected: u64) {
        let reached = || async {
            let used = self.used(budget).await;
            ensure!(used == expected, "{used} are in use");
            Ok(())
        };
        eventually(&format!("{budget} to be {expected}"), reached).await.unwrap();
    }
}

/// The status line and headers of the next response.
pub async fn response_head(socket: &mut TcpStream) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(soon(socket.read_u8()).await.unwrap().into());
    }
    head
}

impl Answer {
    pub async fn of(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let json = serde_json::from_slice(&soon(body.collect()).await.unwrap().to_bytes());
        Self { status: head.status.as_u16(), headers: head.headers, json: json.unwrap_or_default() }
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.json);
        self.json
    }

    /// Checks an error, and that its message has `cause` in it.
    #[track_caller]
    pub fn refused(self, status: u16, code: &str, cause: &str) -> Value {
        let error = self.expect(status);
        assert_eq!(error["code"], code, "{error}");
        assert!(error["message"].as_str().unwrap().contains(cause), "{error} lacks {cause:?}");
        error
    }
}
