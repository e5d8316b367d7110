//! Starting a star, and calling it.

mod events;
mod interfaces;
mod port;
mod tokens;

use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use nova_proto::v1::nova_client::NovaClient;
use nova_suites::tls::TlsFiles;
use nova_suites::{PATIENCE, Process, eventually};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::transport::{Channel, Endpoint};

pub use self::events::{Event, Events};
pub use self::interfaces::{READERS, Reader, Record, WRITERS, Writer, stream};
pub use self::port::{Answer, Port, column, over_http2};
pub use self::tokens::{ROOT, guarded};

/// Long enough for a wrong answer to arrive. A slow machine can only make such a check pass.
pub const MOMENT: Duration = Duration::from_millis(200);

/// A star. It derefs to its own port, which it calls without a token.
pub struct Novad {
    pub process: Process,
    port: Port,
}

impl Deref for Novad {
    type Target = Port;

    fn deref(&self) -> &Port {
        &self.port
    }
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

/// Checks that `novad` does not start, and names `cause`.
pub async fn refuses(arguments: &[&str], cause: &str) {
    let mut novad = spawn(arguments, &[]);
    assert!(!novad.exited_within(PATIENCE).await.unwrap().success(), "{arguments:?}");
    assert!(novad.log().contains(cause), "{arguments:?} gave:\n{}", novad.log());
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
        Self { port: Port::announced(&process.log(), "listening on "), process }
    }

    pub async fn on_directory(store: &Path, arguments: &[&str]) -> Self {
        Self::start(&[&["--store", store.to_str().unwrap()], arguments].concat()).await
    }

    pub async fn with_tls(files: &TlsFiles, arguments: &[&str]) -> Self {
        let flags = files.flags();
        let flags = flags.iter().flat_map(|(flag, path)| [*flag, path]);
        Self::start(&flags.chain(arguments.iter().copied()).collect::<Vec<_>>()).await
    }

    /// Gives a new store the empty stream `demo/s`.
    pub async fn with_stream(self) -> Self {
        self.post("/v1/buckets/demo", json!({})).await.expect(201);
        self.create("s").await;
        self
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
