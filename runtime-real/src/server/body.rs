//! The body of a request.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::BodyDataStream;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::header::EXPECT;
use hyper::{Request, Version};

use super::activity::Busy;
use crate::reader::{Reader, too_large};

/// The limit of every body that holds no records.
pub const SMALL_BODY_BYTES_MAX: usize = 16 << 10;
/// A full batch takes six times its size if every byte is written as `\u0000`.
pub const APPEND_BODY_BYTES_MAX: usize = 8 * nova_model::BATCH_BYTES_MAX;
const DISCARD_TIME_MAX: Duration = Duration::from_secs(5);

pub(super) type BodyReader = Reader<BodyDataStream>;

/// The length that a body declares, if it does. One over the limit is refused unread.
pub(super) fn declared_length(body: &impl Body, limit: usize) -> nova_model::Result<Option<usize>> {
    match body.size_hint().exact() {
        Some(length) if length > limit as u64 => Err(too_large("body", limit)),
        length => Ok(length.map(|length| length as usize)),
    }
}

/// A whole body, within its limit and the limits on time.
pub async fn read_body(body: axum::body::Body, limit: usize) -> nova_model::Result<Bytes> {
    let expected = declared_length(&body, limit)?.unwrap_or(0);
    Reader::new(body.into_data_stream()).into_rest(expected, limit).await
}

/// An HTTP/1 body that is read to its end even if its handler drops it.
///
/// Closing a socket that has unread data resets it, and a client that is still writing would get
/// that reset instead of the refusal.
pub(super) struct RequestBody(Option<(Incoming, Busy)>);

impl RequestBody {
    pub fn wrap(request: Request<Incoming>, busy: &Busy) -> axum::extract::Request {
        // With `Expect`, the client waits to be asked, and reading would ask it.
        if request.version() == Version::HTTP_2 || request.headers().contains_key(EXPECT) {
            request.map(axum::body::Body::new)
        } else {
            request.map(|body| axum::body::Body::new(Self(Some((body, busy.clone())))))
        }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let Some((body, _)) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(context));
        if !matches!(frame, Some(Ok(_))) {
            self.0 = None;
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some((mut body, busy)) = self.0.take().filter(|(body, _)| !body.is_end_stream()) {
            let discard = async move {
                let _busy = busy;
                // Once the answer has gone, hyper never signals the end of a body of known length.
                // Waiting for it would keep the connection busy until the time ran out.
                while !body.is_end_stream() && matches!(body.frame().await, Some(Ok(_))) {}
            };
            tokio::spawn(async { tokio::time::timeout(DISCARD_TIME_MAX, discard).await });
        }
    }
}
