//! Accepting connections, and the life of each one.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use nova_model::Error;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Server;
use super::limits::REQUESTS_MAX;
use crate::framing::{CONNECTION_WINDOW_BYTES, HTTP2_FRAME_BYTES, SEND_BUFFER_BYTES};

/// What a waiting producer has sent that no budget counts, so hundreds of these must be affordable.
/// It is also the most that one call can send in a round trip.
const STREAM_WINDOW_BYTES: u32 = 128 << 10;
/// It also limits a request's line and headers, though hyper may read up to twice as much.
const HTTP1_BUFFER_BYTES: usize = 64 << 10;
/// Longer than load balancers keep an idle connection, so that they are the ones to close it.
pub(super) const IDLE_TIME_MAX: Duration = Duration::from_secs(75);
/// Connections past the cap that are kept for a moment, to tell them so. Any more are closed.
const SHED_CONNECTIONS_MAX: usize = 256;
const SHED_TIME_MAX: Duration = Duration::from_secs(1);
const FLUSH_TIME_MAX: Duration = Duration::from_secs(1);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);
/// The kernel answers these probes, so they find a dead host and spare a stopped reader.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(5));

pub(super) async fn serve(server: Server, listener: TcpListener, stop: impl Future<Output = ()>) {
    let (connections, stopping) = (TaskTracker::new(), CancellationToken::new());
    let shedding = Arc::new(Semaphore::new(SHED_CONNECTIONS_MAX));
    let mut stop = pin!(stop);
    loop {
        let socket = tokio::select! {
            () = &mut stop => break,
            socket = accept(&listener) => socket,
        };
        let (place, refusal) = match server.0.edge.limits.connections.enter() {
            Ok(place) => (place, None),
            Err(refusal) => match shedding.clone().try_acquire_owned() {
                Ok(place) => (place, Some(refusal)),
                Err(_) => continue,
            },
        };
        let connection = converse(server.clone(), socket, refusal, stopping.child_token());
        connections.spawn(connection.map(|()| drop(place)));
    }
    drop(listener);
    stopping.cancel();
    connections.close();
    let _ = timeout(FLUSH_TIME_MAX, connections.wait()).await;
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                // These fail only on a socket that is already broken, which serving it finds out.
                let _ = socket.set_nodelay(true);
                let _ = SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE);
                return socket;
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

async fn converse(
    server: Server,
    socket: TcpStream,
    refusal: Option<Error>,
    stopping: CancellationToken,
) {
    let is_shed = refusal.is_some();
    let asked = AtomicBool::new(false);
    let service = service_fn(|request| {
        asked.store(true, Ordering::Relaxed);
        server.clone().answer(request, refusal.clone()).map(Ok::<_, Infallible>).boxed()
    });
    let protocols = protocols(is_shed);
    let mut connection = pin!(protocols.serve_connection(TokioIo::new(socket), service));
    let mut probation = pin!(sleep(if is_shed { SHED_TIME_MAX } else { IDLE_TIME_MAX }));
    let mut stopped = pin!(stopping.cancelled());
    let mut on_probation = true;
    loop {
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = &mut stopped => break,
            () = &mut probation, if on_probation => match asked.load(Ordering::Relaxed) {
                false => return,
                true if is_shed => break,
                true => on_probation = false,
            },
        }
    }
    connection.as_mut().graceful_shutdown();
    let _ = connection.await;
}

fn protocols(is_shed: bool) -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIME_MAX)
        .max_buf_size(HTTP1_BUFFER_BYTES)
        .keep_alive(!is_shed);
    builder
        .http2()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(HTTP2_FRAME_BYTES)
        .max_send_buf_size(SEND_BUFFER_BYTES)
        .max_concurrent_streams(REQUESTS_MAX as u32)
        // A star that wakes from a pause finds all the calls that were given up meanwhile.
        .max_pending_accept_reset_streams(4096);
    builder
}
