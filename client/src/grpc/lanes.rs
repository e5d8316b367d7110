//! HTTP/2 connections to one star, and how calls are spread over them.
//!
//! This uses hyper directly because a channel that reconnects by itself cannot say whether a
//! request was sent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::{Request, Response, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use nova_model::{Error, Result, Secret};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{Service, StdError};

use super::tls::Tls;
use crate::{ClientOptions, TlsOptions};

const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const FRAME_BYTES_MAX: u32 = 1 << 20;
const CALLS_PER_LANE_MAX: usize = 64;
/// Every call of a lane can stall with a full window and leave room for more, even with pages so
/// small that h2 counts them at several times their size.
const LANE_WINDOW_BYTES: u32 = i32::MAX as u32;
const IDLE_LANES_MAX: usize = 4;

/// Opens connections to one star.
pub(super) struct Dialer {
    pub origin: Uri,
    tls: Option<Tls>,
    authorization: Option<HeaderValue>,
    silence_timeout: Duration,
    attempt_timeout: Duration,
    /// The star has fallen silent, and no connection to it has been opened since.
    is_silent: AtomicBool,
}

impl Dialer {
    pub fn new(endpoint: &str, options: &ClientOptions) -> Result<Self> {
        let refuse = |why: &str| {
            // What comes before an `@` or after a `?` may be a secret.
            let shown = if endpoint.contains(['@', '?']) { "…" } else { endpoint };
            Error::invalid(format!(
                "endpoint {shown:?} {why}: write it as http://HOST:PORT or https://HOST:PORT"
            ))
        };
        let uri: Uri = endpoint.parse().map_err(|_| refuse("is not a URL"))?;
        let (scheme, usual_port) = match uri.scheme_str() {
            Some("https") => ("https", 443),
            // Whoever gives TLS options expects the token not to travel in the clear.
            None | Some("http") if options.tls != TlsOptions::default() => {
                return Err(Error::invalid("a CA file or a server name needs https:// endpoints"));
            }
            None | Some("http") => ("http", 80),
            Some(_) => return Err(refuse("has a scheme other than http and https")),
        };
        let authority = uri.authority().ok_or_else(|| refuse("has no host"))?;
        if uri.path_and_query().is_some_and(|path| path != "/") {
            return Err(refuse("has a path"));
        }
        // `Uri` lets user names through, and takes a port that is out of range for none.
        let (host, port) = (authority.host(), authority.port_u16());
        let written = port.map_or(host.to_owned(), |port| format!("{host}:{port}"));
        if host.is_empty() || *authority != *written {
            return Err(refuse("has more than a host and a port from 0 to 65535"));
        }
        let origin = format!("{scheme}://{host}:{}", port.unwrap_or(usual_port));
        Ok(Self {
            origin: origin.parse().map_err(|_| refuse("is not a URL"))?,
            tls: (scheme == "https").then(|| Tls::new(host, &options.tls)).transpose()?,
            authorization: options.token.as_ref().map(bearer).transpose()?,
            silence_timeout: options.silence_timeout.unwrap_or(options.attempt_timeout),
            attempt_timeout: options.attempt_timeout,
            is_silent: AtomicBool::new(false),
        })
    }

    pub fn address(&self) -> &str {
        self.origin.authority().map_or("", |authority| authority.as_str())
    }

    /// Starts to open a connection that nothing else uses.
    pub fn lane(self: &Arc<Self>) -> Lane {
        let dialer = self.clone();
        let opening = tokio::spawn(async move {
            let opened = timeout(dialer.silence_timeout, dialer.open()).await;
            dialer.is_silent.store(opened.is_err(), Relaxed);
            let opened =
                opened.map_err(|_| format!("no answer in {:?}", dialer.silence_timeout))?;
            opened.map_err(|error| root_cause(&*error))
        });
        let sender = opening.map(|opened| opened.map_err(|error| error.to_string())?);
        Lane(Arc::new(Transport { dialer: self.clone(), sender: sender.boxed().shared() }))
    }

    async fn open(self: &Arc<Self>) -> Result<SendRequest<Body>, StdError> {
        let socket = TcpStream::connect(self.address()).await?;
        socket.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => self.greet(tls.connect(socket).await?).await,
            None => self.greet(socket).await.map_err(|error| {
                format!("{} (if it has a certificate, use https://)", root_cause(&*error)).into()
            }),
        }
    }

    async fn greet(
        self: &Arc<Self>,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<SendRequest<Body>, StdError> {
        let ping_interval = self.silence_timeout / 6;
        let (mut sender, connection) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(ping_interval)
            .keep_alive_timeout(self.silence_timeout - ping_interval)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(LANE_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES_MAX)
            .handshake(TokioIo::new(socket))
            .await?;
        let dialer = self.clone();
        tokio::spawn(async move {
            if connection.await.is_err_and(|error| error.is_timeout()) {
                dialer.is_silent.store(true, Relaxed);
            }
        });
        // The kernel accepts connections for a frozen star. A change sent into one would have an
        // unknown outcome, so wait for a sign of life. Any status is one.
        let probe = Request::get(format!("{}healthz", self.origin)).body(Body::empty())?;
        sender.send_request(probe).await?;
        Ok(sender)
    }
}

fn bearer(token: &Secret) -> Result<HeaderValue> {
    token.validate()?;
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose()))
        .expect("a header can have any printable ASCII");
    value.set_sensitive(true);
    Ok(value)
}

/// A share of one connection, which may still be opening.
#[derive(Clone)]
pub(super) struct Lane(Arc<Transport>);

impl Lane {
    /// An idle lane sends no pings, so it would be the last to learn that its star is silent.
    fn is_broken(&self) -> bool {
        let is_silent = self.0.dialer.is_silent.load(Relaxed);
        let opened = self.0.sender.clone().now_or_never();
        opened.is_some_and(|opened| opened.map_or(true, |sender| is_silent || sender.is_closed()))
    }

    /// How many others hold it. Each call holds it once.
    fn calls(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    pub fn transport(&self) -> Transport {
        Transport::clone(&self.0)
    }
}

/// Sends requests on a lane. A request that was certainly not processed fails as `unavailable`.
#[derive(Clone)]
pub(super) struct Transport {
    dialer: Arc<Dialer>,
    sender: Shared<BoxFuture<'static, Result<SendRequest<Body>, String>>>,
}

impl Transport {
    async fn send(self, mut request: Request<Body>) -> Result<Response<Incoming>, Status> {
        let Self { dialer, sender } = self;
        if let Some(authorization) = &dialer.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        let not_sent = |why: &str| {
            let message = format!("cannot reach a star at {}: {why}", dialer.address());
            nova_proto::status_of(Error::unavailable(message))
        };
        // Only one caller has to sit out a silence in full. The others get on to another star,
        // while the connection goes on opening in case this one is back.
        let patience = match dialer.is_silent.load(Relaxed) {
            true => dialer.silence_timeout / 16,
            false => Duration::MAX,
        };
        // Were the attempt's own timer to fire first, it could not know that nothing was sent.
        let opened = timeout(patience.min(dialer.attempt_timeout / 2), sender).await;
        let opened = opened.map_err(|_| not_sent("it has stopped answering"))?;
        let mut sender = opened.map_err(|why| not_sent(&why))?;
        sender.try_send_request(request).await.map_err(|mut failure| {
            if failure.take_message().is_some() || was_refused(failure.error()) {
                return not_sent("it has closed the connection");
            }
            Status::from_error(failure.into_error().into())
        })
    }
}

impl Service<Request<Body>> for Transport {
    type Response = Response<Incoming>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Self::Response, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.clone().send(request).boxed()
    }
}

/// Lanes that calls share.
#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<Lane>>);

impl Pool {
    /// The call must keep the lane for as long as it runs.
    pub fn lease(&self, dialer: &Arc<Dialer>) -> Lane {
        let mut lanes = self.0.lock();
        let mut idle = 0;
        lanes.retain(|lane| {
            idle += usize::from(lane.calls() == 0);
            lane.calls() > 0 || idle <= IDLE_LANES_MAX && !lane.is_broken()
        });
        // Thousands may be full, and counting calls is far cheaper than asking for their health.
        let has_room = |lane: &&Lane| lane.calls() < CALLS_PER_LANE_MAX && !lane.is_broken();
        if let Some(lane) = lanes.iter().find(has_room) {
            return lane.clone();
        }
        lanes.push_mut(dialer.lane()).clone()
    }
}

/// HTTP/2's two ways for a server to say that it did not begin on a request (RFC 9113, 8.7).
fn was_refused(error: &hyper::Error) -> bool {
    let source = std::error::Error::source(error).and_then(|s| s.downcast_ref::<h2::Error>());
    source.is_some_and(|error| {
        let is_leaving = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
        error.is_remote() && (is_leaving || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}

pub(super) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address_of(endpoint: &str) -> Result<String> {
        Dialer::new(endpoint, &ClientOptions::default()).map(|dialer| dialer.address().to_owned())
    }

    #[test]
    fn an_endpoint_is_a_host_and_a_port() {
        for (endpoint, address) in [
            ("http://star:9000/", "star:9000"),
            ("star:9000", "star:9000"),
            ("http://star", "star:80"),
            ("http://[::1]:9000", "[::1]:9000"),
        ] {
            assert_eq!(address_of(endpoint).as_deref(), Ok(address));
        }
        for endpoint in
            ["", "ftp://star", "http://star/v1", "http://star:99999", "http://a@b", "a b"]
        {
            assert!(address_of(endpoint).is_err(), "{endpoint:?} was accepted");
        }
    }
}
