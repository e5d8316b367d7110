//! The built-in proxy. It expects path-style requests.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{HOST, IF_MATCH, IF_NONE_MATCH};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::latency::Latency;
use super::{Counters, Fault, Lag, Mode};
use crate::S3;

const FAULT_PROBABILITY: f64 = 0.3;
const SLOWDOWN: u32 = 20;

pub(super) async fn serve(
    listener: std::net::TcpListener,
    upstream: SocketAddr,
    lag: Lag,
) -> Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let server = Arc::new(Server {
        upstream: S3::at(upstream),
        lag,
        idle: Mutex::default(),
        modes: watch::Sender::default(),
        counters: Mutex::default(),
    });
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let server = server.clone();
        let service = service_fn(move |request| {
            // As on S3, a request that has arrived goes on when its sender hangs up.
            let answer = tokio::spawn(server.clone().answer(request));
            async { anyhow::Ok(answer.await??.map(Full::new)) }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

/// By bucket. The empty name stands for every bucket that has no entry.
type Modes = BTreeMap<String, Mode>;

fn mode_of(modes: &Modes, bucket: &str) -> Mode {
    modes.get(bucket).or(modes.get("")).copied().unwrap_or_default()
}

struct Server {
    upstream: S3,
    lag: Lag,
    idle: Mutex<Vec<SendRequest<Full<Bytes>>>>,
    modes: watch::Sender<Modes>,
    counters: Mutex<BTreeMap<String, Counters>>,
}

impl Server {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Bytes>> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        let uri = request.uri().clone();
        let path = uri.path().trim_start_matches('/');
        match path.split_once('/').unwrap_or((path, "")) {
            ("_lag", route) => Ok(self.control(route, &uri).map_or_else(
                |error| text(StatusCode::BAD_REQUEST, format!("{error}\n")),
                |json| text(StatusCode::OK, json + "\n"),
            )),
            (bucket, name) => self.relay(bucket, name, request).await,
        }
    }

    fn control(&self, route: &str, uri: &Uri) -> Result<String> {
        match route {
            "stats" => return Ok(serde_json::to_string(&*self.counters.lock())?),
            "reset" => self.counters.lock().clear(),
            "fault" => {
                let Fault { mode, bucket } = serde_urlencoded::from_str(uri.query().unwrap_or(""))?;
                self.modes.send_modify(|modes| {
                    if bucket.is_none() {
                        modes.clear();
                    }
                    modes.insert(bucket.unwrap_or_default(), mode);
                });
            }
            _ => bail!("the routes are stats, reset and fault"),
        }
        Ok(serde_json::to_string(&*self.modes.borrow())?)
    }

    async fn relay(
        &self,
        bucket: &str,
        name: &str,
        mut request: Request<Bytes>,
    ) -> Result<Response<Bytes>> {
        self.count(bucket, |counters| count_arrival(counters, &request));
        let mut modes = self.modes.subscribe();
        let mode = mode_of(&*modes.wait_for(|m| mode_of(m, bucket) != Mode::Hang).await?, bucket);

        let (write, bytes_in) = (!request.method().is_safe(), request.body().len());
        let conditional = request.method() == Method::PUT
            && [IF_MATCH, IF_NONE_MATCH].iter().any(|name| request.headers().contains_key(name));
        let struck = rand::random_bool(FAULT_PROBABILITY);
        match mode {
            Mode::Down => return Ok(self.inject(bucket, 503, "SlowDown")),
            Mode::Flaky if struck => return Ok(self.inject(bucket, 500, "InternalError")),
            Mode::Conflict if struck && conditional => {
                return Ok(self.inject(bucket, 409, "ConditionalRequestConflict"));
            }
            // The conditions are under the request's signature, so it has to be signed afresh.
            Mode::IgnoreConditions if conditional => {
                let url: Uri = self.upstream.put_url(bucket, name)?.parse()?;
                request = Request::put(url.path_and_query().context("no path")?.as_str())
                    .header(HOST, self.upstream.address().to_string())
                    .body(request.into_body())?;
            }
            _ => {}
        }

        let sent = Instant::now();
        let response = self.forward(request).await?;
        let bytes_out = response.body().len();
        self.count(bucket, |counters| counters.bytes_out += bytes_out as u64);
        if let Some(latency) = self.latency(bucket, mode, write, bytes_in + bytes_out) {
            sleep_until(sent + latency).await;
        }
        if mode == Mode::LoseReply && struck && write {
            return Ok(self.inject(bucket, 500, "InternalError"));
        }
        Ok(response)
    }

    /// MinIO's own time counts towards it.
    fn latency(&self, bucket: &str, mode: Mode, write: bool, bytes: usize) -> Option<Duration> {
        let sample = |express| Latency::of(express, write).sample(bytes, &mut rand::rng());
        let usual = match &self.lag {
            Lag::None if mode != Mode::Slow => return None,
            Lag::None => sample(false),
            Lag::Modelled { express } => sample(express.iter().any(|name| name == bucket)),
            Lag::Fixed(latency) => *latency,
        };
        Some(if mode == Mode::Slow { usual * SLOWDOWN } else { usual })
    }

    async fn forward(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let mut connection = self.connection().await?;
        let (head, body) = connection.send_request(request.map(Full::new)).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        // MinIO drops a connection after a 412, without saying so.
        if head.status != StatusCode::PRECONDITION_FAILED {
            self.idle.lock().push(connection);
        }
        Ok(Response::from_parts(head, body))
    }

    async fn connection(&self) -> Result<SendRequest<Full<Bytes>>> {
        let take_idle = || self.idle.lock().pop();
        while let Some(mut connection) = take_idle() {
            if connection.ready().await.is_ok() {
                return Ok(connection);
            }
        }
        let socket = TcpStream::connect(self.upstream.address()).await?;
        socket.set_nodelay(true)?;
        let (connection, driver) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(driver);
        Ok(connection)
    }

    fn count(&self, bucket: &str, change: impl FnOnce(&mut Counters)) {
        change(self.counters.lock().entry(bucket.into()).or_default());
    }

    fn inject(&self, bucket: &str, status: u16, code: &str) -> Response<Bytes> {
        self.count(bucket, |counters| counters.injected += 1);
        let xml = format!("<Error><Code>{code}</Code><Message>a test fault</Message></Error>");
        text(StatusCode::from_u16(status).expect("a valid status"), xml)
    }
}

fn count_arrival(counters: &mut Counters, request: &Request<Bytes>) {
    let lists = request.uri().query().is_some_and(|query| query.contains("list-type"));
    *match *request.method() {
        Method::PUT => &mut counters.puts,
        Method::POST => &mut counters.posts,
        Method::DELETE => &mut counters.deletes,
        Method::HEAD => &mut counters.heads,
        _ if lists => &mut counters.lists,
        _ => &mut counters.gets,
    } += 1;
    counters.bytes_in += request.body().len() as u64;
}

fn text(status: StatusCode, body: String) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
}
