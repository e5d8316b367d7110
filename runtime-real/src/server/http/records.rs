//! The routes that append and read.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use nova_model::{Ack, Api, Error, Op, READ_WAIT_MAX, Read, Result, Start, StreamId};
use schemars::JsonSchema;
use serde::Deserialize;

use super::extract::{Caller, Identity, Name, Query, json_object};
use super::openapi::{Operation, Part};
use super::resume::EventId;
use super::{Answer, Failure, JSON, Shared, sse};
use crate::json::{AppendJson, PageJson, decode_append, encode_page};

const LAST_EVENT_ID: &str = "last-event-id";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ReadQuery {
    /// Starts at this record. Give at most one start. The default is the first record kept.
    seq_num: Option<u64>,
    /// Starts at the first record stamped at or after this.
    timestamp: Option<u64>,
    /// Starts this many records before the tail.
    tail_offset: Option<u64>,
    /// Moves a start that is past the tail or trimmed, instead of refusing it.
    clamp: bool,
    /// At most this many records.
    #[schemars(range(min = 1))]
    limit: Option<u64>,
    /// At most this many bytes, though the first record is always given.
    bytes: Option<u64>,
    /// Only records stamped before this.
    until: Option<u64>,
    /// Only records below this number.
    end_seq_num: Option<u64>,
    /// At the tail, how many seconds to wait for a record.
    #[schemars(range(min = 0, max = READ_WAIT_MAX.as_secs()))]
    wait: f64,
    /// Any other stream of this name is `not_found`.
    stream_id: Option<StreamId>,
    /// Only with `Accept: text/event-stream`: resumes after this event.
    last_event_id: Option<String>,
}

/// An append's body, which is not read until there is room for it.
pub(super) struct Unread(Body);

/// Present if the read asks for events, with its `Last-Event-ID`.
pub(super) struct Events(Option<Result<Option<EventId>>>);

/// A page of JSON, or events.
pub(super) struct Records(Response);

impl ReadQuery {
    pub fn to_read(&self) -> Result<Read> {
        let &Self { clamp, limit, bytes, until, end_seq_num, wait, .. } = self;
        let start = match (self.seq_num, self.timestamp, self.tail_offset) {
            (None, None, None) => Start::First,
            (Some(seq_num), None, None) => Start::SeqNum(seq_num),
            (None, Some(timestamp), None) => Start::Timestamp(timestamp),
            (None, None, Some(offset)) => Start::TailOffset(offset),
            _ => return Err(Error::invalid("give only one of seq_num, timestamp and tail_offset")),
        };
        let wait = Duration::try_from_secs_f64(wait)
            .map_err(|_| Error::invalid(format!("wait is 0 to 60 seconds, not {wait:?}")))?;
        Ok(Read { start, clamp, limit, bytes, until, end_seq_num, wait })
    }
}

impl<S: Sync> FromRequest<S> for Unread {
    type Rejection = Infallible;

    async fn from_request(request: Request, _: &S) -> Result<Self, Infallible> {
        Ok(Self(request.into_body()))
    }
}

impl Part for Unread {
    fn describe(operation: &mut Operation<'_>) {
        operation.body::<AppendJson>();
    }
}

impl<S: Sync> FromRequest<S> for Events {
    type Rejection = Infallible;

    /// It takes the whole request, so that a read that waits does not keep the connection's buffer.
    async fn from_request(request: Request, _: &S) -> Result<Self, Infallible> {
        let last = request.headers().get(LAST_EVENT_ID).map(HeaderValue::as_bytes);
        Ok(Self(sse::is_wanted(request.headers()).then(|| event_id(last))))
    }
}

impl Part for Events {
    fn describe(operation: &mut Operation<'_>) {
        let description = "Resumes events after this one. It wins over `last_event_id`.";
        operation.parameter::<String>("header", LAST_EVENT_ID, description);
    }
}

fn event_id(text: Option<&[u8]>) -> Result<Option<EventId>> {
    text.filter(|text| !text.is_empty()).map(EventId::parse).transpose()
}

impl IntoResponse for Records {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Part for Records {
    fn describe(operation: &mut Operation<'_>) {
        operation.json_answer::<PageJson>(StatusCode::OK);
        operation.text_answer(sse::MEDIA_TYPE)["description"] =
            "A page. With `Accept: text/event-stream`, a message for each record, whose id is \
             `stream_id:seq_num`, and then an event `end` with `{}` or an error."
                .into();
        operation.answer(StatusCode::NO_CONTENT)["description"] =
            "The events that this request resumes have reached their limit.".into();
    }
}

pub(super) async fn append(
    edge: Shared,
    caller: Caller,
    name: Name,
    Query(query): Query<Identity>,
    Unread(body): Unread,
) -> Answer<Ack> {
    // Before it takes room from those that may append.
    caller.permit(Op::Append, Some(&name.0.bucket), Some(&name.0.key))?;
    let decode = |body: Bytes| {
        let (append, stream_id) = decode_append(json_object(&body)?)?;
        let bytes = append.batch.encoded().len();
        Ok::<_, Error>(((append, stream_id), bytes))
    };
    let ((append, stream_id), _admission) = edge.read_append(body, 0, decode).await?;
    Ok(Json(caller.append(name.identified(query.stream_id, stream_id)?, append).await?))
}

pub(super) async fn read(
    edge: Shared,
    caller: Caller,
    name: Name,
    Query(query): Query<ReadQuery>,
    Events(events): Events,
) -> Result<Records, Failure> {
    let (stream, read) = (name.identified(query.stream_id, None)?, query.to_read()?);
    if let Some(in_header) = events {
        // The header wins, since a browser keeps its first URL and sends the header on a reconnect.
        let last = match in_header? {
            None => event_id(query.last_event_id.as_deref().map(str::as_bytes))?,
            in_header => in_header,
        };
        return Ok(Records(sse::subscribe(&edge, &caller, stream, read, last).await?));
    }
    if query.last_event_id.is_some() {
        return Err(Error::invalid("last_event_id needs Accept: text/event-stream").into());
    }
    let page = caller.read(stream, read).await?;
    let json = edge.encode_read(page, |page| encode_page(&page));
    Ok(Records(([(CONTENT_TYPE, HeaderValue::from_static(JSON))], json).into_response()))
}
