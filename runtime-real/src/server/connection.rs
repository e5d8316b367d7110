//! The life of one connection: HTTP/1 or HTTP/2, until it ends, idles, dawdles or the star stops.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::response::Response;
use futures::future::{self, BoxFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use h2::Reason;
use hyper::StatusCode;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use nova_model::Error;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::activity::{Activity, HEAD_TIME_MAX, Lapse};
use super::body::RequestBody;
use super::front::{HEAD_BYTES_MAX, HEADERS_MAX};
use super::http::ErrorJson;
use super::limits::REQUESTS_MAX;
use crate::framing::{CONNECTION_WINDOW_BYTES, HTTP2_FRAME_BYTES, SEND_BUFFER_BYTES};

/// A head that overflows it gets hyper's own 431, which has no body.
const HTTP1_BUFFER_BYTES: usize = 64 << 10;
/// Longer than load balancers keep an idle connection, so that they are the ones to close it.
pub(super) const IDLE_TIME_MAX: Duration = Duration::from_secs(75);
pub(super) const SHED_TIME_MAX: Duration = Duration::from_secs(1);
/// How long an idle client may take to notice that it has been told to leave.
const GOODBYE_TIME_MAX: Duration = Duration::from_secs(2);
/// Calls that a connection may have open whatever others do, so that pings and health checks pass.
const OWN_CALLS: usize = 8;
/// A star that wakes from a pause finds all the calls that were given up meanwhile.
const UNSEEN_RESETS_MAX: usize = 4096;

pub(super) struct Connection {
    /// A place for each further call. It is taken before any token is checked.
    pub enter_call: Arc<dyn Fn() -> Option<OwnedSemaphorePermit> + Send + Sync>,
    /// It is past the cap, and is kept only to say so.
    pub is_shed: bool,
    pub stream_window_bytes: u32,
    pub stopping: CancellationToken,
}

impl Connection {
    pub async fn serve(
        self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        answer: impl Fn(Request) -> BoxFuture<'static, Response> + Send,
    ) {
        let activity = Activity::default();
        let service = {
            let (activity, enter_call) = (activity.clone(), self.enter_call.clone());
            service_fn(move |request| {
                let needs_place = activity.busy() >= OWN_CALLS;
                let place = if needs_place { enter_call() } else { None };
                if needs_place && place.is_none() {
                    // An answer would be one more thing that the client could leave untaken.
                    return future::err(h2::Error::from(Reason::REFUSED_STREAM)).left_future();
                }
                let busy = activity.begin();
                let response = answer(RequestBody::wrap(request, &busy));
                response
                    .map(|response| Ok(response.map(|body| busy.until(body, place))))
                    .right_future()
            })
        };
        let protocols = self.protocols();
        let socket = TokioIo::new(activity.watch(socket));
        let mut connection = pin!(protocols.serve_connection(socket, service));
        let lapse = async {
            tokio::select! {
                biased;
                () = self.stopping.cancelled() => Lapse::Idle,
                () = sleep(SHED_TIME_MAX), if self.is_shed => Lapse::Idle,
                lapse = activity.lapse(IDLE_TIME_MAX) => lapse,
            }
        };
        // In a set it has a waker of its own, and is not polled for each request or event.
        let mut lapses = FuturesUnordered::from_iter([lapse]);
        let lapse = tokio::select! {
            biased;
            _ = &mut connection => return,
            lapse = lapses.select_next_some() => lapse,
        };
        match lapse {
            Lapse::Idle => connection.as_mut().graceful_shutdown(),
            Lapse::SlowHead => {
                let problem = format!("the request's headers took over {HEAD_TIME_MAX:?}");
                let refusal = Error::unavailable(format!("{problem}: send it again"));
                activity.hang_up(last_words(StatusCode::REQUEST_TIMEOUT, refusal));
            }
        }
        activity.restart();
        tokio::select! {
            biased;
            _ = connection => {}
            _ = activity.lapse(GOODBYE_TIME_MAX) => {}
        }
    }

    fn protocols(&self) -> auto::Builder<TokioExecutor> {
        let mut builder = auto::Builder::new(TokioExecutor::new());
        // hyper's limit on the number of headers is 100 unless it is set, which makes it allocate.
        const { assert!(HEADERS_MAX == 100) };
        builder
            .http1()
            .header_read_timeout(None)
            .max_buf_size(HTTP1_BUFFER_BYTES)
            .keep_alive(!self.is_shed);
        builder
            .http2()
            .initial_stream_window_size(self.stream_window_bytes)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(HTTP2_FRAME_BYTES)
            .max_header_list_size(2 * HEAD_BYTES_MAX as u32)
            .max_send_buf_size(SEND_BUFFER_BYTES)
            .max_concurrent_streams(REQUESTS_MAX as u32)
            .max_pending_accept_reset_streams(UNSEEN_RESETS_MAX);
        builder
    }
}

/// An HTTP/1 refusal of something that never became a request.
pub(super) fn last_words(status: StatusCode, error: Error) -> Vec<u8> {
    let json = serde_json::to_string(&ErrorJson::from(error)).expect("an error is plain data");
    let headers = format!("content-type: application/json\r\ncontent-length: {}", json.len());
    format!("HTTP/1.1 {status}\r\n{headers}\r\nconnection: close\r\n\r\n{json}").into()
}

#[cfg(test)]
mod tests;
