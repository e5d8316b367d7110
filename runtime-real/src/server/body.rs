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

use crate::reader::Reader;

/// The limit of every body that holds no records.
pub(super) const SMALL_BODY_BYTES_MAX: usize = 16 << 10;
/// A full batch takes six times its size if every byte is written as `\u0000`.
pub(super) const APPEND_BODY_BYTES_MAX: usize = 8 * nova_model::BATCH_BYTES_MAX;
const DISCARD_TIME_MAX: Duration = Duration::from_secs(5);

pub(super) type BodyReader = Reader<BodyDataStream>;

/// An HTTP/1 body that is read to its end even if its handler drops it.
///
/// Closing a socket that has unread data resets it, and a client that is still writing would get
/// that reset instead of the refusal.
pub(super) struct RequestBody(Option<Incoming>);

impl RequestBody {
    pub fn wrap(request: Request<Incoming>) -> axum::extract::Request {
        // With `Expect`, the client waits to be asked, and reading would ask it.
        if request.version() == Version::HTTP_2 || request.headers().contains_key(EXPECT) {
            request.map(axum::body::Body::new)
        } else {
            request.map(|body| axum::body::Body::new(Self(Some(body))))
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
        let Some(body) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(context));
        if !matches!(frame, Some(Ok(_))) {
            self.0 = None;
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream()) {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::spawn(async { tokio::time::timeout(DISCARD_TIME_MAX, discard).await });
        }
    }
}
