//! Subscriptions as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use hyper::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, HeaderName};
use hyper::{HeaderMap, Method, StatusCode};
use nova_model::{Error, ErrorKind, Page, RETRY_AFTER, Read, Result, Start, StreamRef};
use nova_star::Access;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::failure::ErrorJson;
use super::resume::{self, EventId, Subscription};
use crate::json::{buffer_for, encode_shared, put, put_record};
use crate::server::Edge;
use crate::server::cors::FromPage;

pub(super) const MEDIA_TYPE: &str = "text/event-stream";
const COMMENT_INTERVAL: Duration = Duration::from_secs(15);

pub(super) async fn subscribe(
    edge: &Edge,
    caller: &Access,
    stream: StreamRef,
    read: Read,
    last: Option<EventId>,
) -> Result<Response> {
    let place = caller.hold(edge.enter_sse()?);
    let opened = match last {
        None => resume::open(caller, stream, read).await.map(Some),
        Some(last) => resume::reopen(caller, stream, read, last).await,
    };
    let Some(subscription) = opened? else { return Ok(StatusCode::NO_CONTENT.into_response()) };
    let ids = ExtraIds::new(read, last, &subscription.opening);
    Ok(respond(Body::from_stream(events(subscription, ids, place).map(Ok::<_, Infallible>))))
}

pub(super) fn is_wanted(headers: &HeaderMap) -> bool {
    let values = headers.get_all(ACCEPT).into_iter().filter_map(|value| value.to_str().ok());
    let mut types = values.flat_map(|value| value.split([',', ';']));
    types.any(|media_type| media_type.trim().eq_ignore_ascii_case(MEDIA_TYPE))
}

/// Whether a request asks for events. A browser's `EventSource` gives up for good on any status but
/// 200, so it must never get one for a refusal that will pass.
#[derive(Clone, Copy)]
pub(in crate::server) enum Follower {
    None,
    /// It can act on `Retry-After`, so it is told when it is shed.
    Program,
    Browser,
}

impl Follower {
    pub fn of(request: &Request) -> Self {
        let (headers, path) = (request.headers(), request.uri().path());
        if request.method() != Method::GET
            || !path.starts_with("/v1/records/")
            || !is_wanted(headers)
        {
            Self::None
        } else if request.extensions().get::<FromPage>().is_some()
            || headers.contains_key("sec-fetch-dest")
        {
            Self::Browser
        } else {
            Self::Program
        }
    }

    /// Makes a refusal that will pass into a comment, and a request to reconnect.
    pub fn keep(self, response: Response) -> Response {
        match (self, response.extensions().get::<ErrorKind>()) {
            (Self::Program, Some(ErrorKind::Unavailable)) => {}
            (Self::Browser, Some(kind)) if kind.is_transient() => {}
            _ => return response,
        }
        let text = |text: String| stream::iter([Ok(Bytes::from(text))]);
        let comment = text(": ".into()).chain(response.into_body().into_data_stream());
        respond(Body::from_stream(comment.chain(text(format!("\n{}", preamble(None))))))
    }
}

fn respond(body: Body) -> Response {
    // nginx would otherwise hold events back until its buffer fills.
    let unbuffered = (HeaderName::from_static("x-accel-buffering"), "no");
    ([(CONTENT_TYPE, MEDIA_TYPE), (CACHE_CONTROL, "no-cache"), unbuffered], body).into_response()
}

/// Ids for what a reconnect could not work out from its URL and the last record's id.
struct ExtraIds {
    /// The start, if it depends on when the request came. A break before the first record would
    /// otherwise skip the records in between.
    opening: Option<EventId>,
    /// That the read has finished, if its limits count from a start that can move.
    finished: Option<EventId>,
}

impl ExtraIds {
    fn new(read: Read, last: Option<EventId>, opening: &Page) -> Self {
        let &Page { stream_id, next_seq_num: start, .. } = opening;
        let (is_fixed, follows_tail) = match read.start {
            Start::SeqNum(asked) => (!read.clamp || asked == start, asked > start),
            Start::First => (start == 0, false),
            Start::Timestamp(_) => (false, false),
            Start::TailOffset(_) => (false, true),
        };
        let is_counted = read.limit.is_some() || read.bytes.is_some();
        let id = |next_seq_num| EventId { stream_id, next_seq_num };
        Self {
            opening: (follows_tail && last.is_none()).then(|| id(Some(start))),
            finished: (is_counted && !is_fixed).then(|| id(None)),
        }
    }
}

fn events(
    subscription: Subscription,
    ids: ExtraIds,
    place: Box<dyn Send>,
) -> impl Stream<Item = Bytes> {
    let Subscription { opening, mut pages } = subscription;
    let id_prefix = format!("id: {}:", opening.stream_id);
    async_stream::stream! {
        let _place = place;
        yield preamble(ids.opening).into();
        let mut comments = interval_at(Instant::now() + COMMENT_INTERVAL, COMMENT_INTERVAL);
        comments.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut id, mut has_records) = (ids.finished, false);
        let error = loop {
            let chunk = tokio::select! {
                biased;
                _ = comments.tick() => Bytes::from_static(b":\n\n"),
                page = pages.next() => match page.transpose() {
                    Ok(Some(page)) => {
                        has_records = true;
                        encode_shared(&page, "events", || record_events(&page, &id_prefix))
                    }
                    Ok(None) => break None,
                    Err(error) => break Some(error),
                },
            };
            yield chunk;
        };
        if !has_records {
            // Without an id, a browser would ask for the same empty read for ever.
            id = Some(EventId { stream_id: opening.stream_id, next_seq_num: None });
        }
        yield end_event(id.filter(|_| error.is_none()), error);
    }
}

fn id_line(id: Option<EventId>) -> String {
    id.map(|id| format!("id: {id}\n")).unwrap_or_default()
}

/// It has no data, so it sets a client's state and is no event.
fn preamble(id: Option<EventId>) -> String {
    format!("retry: {}\n{}\n", RETRY_AFTER.as_millis(), id_line(id))
}

fn record_events(page: &Page, id_prefix: &str) -> Vec<u8> {
    let mut events = buffer_for(page);
    for record in page.records() {
        events.extend_from_slice(id_prefix.as_bytes());
        put(&mut events, &record.seq_num);
        events.extend_from_slice(b"\ndata: ");
        put_record(&mut events, &record);
        events.extend_from_slice(b"\n\n");
    }
    events
}

fn end_event(id: Option<EventId>, error: Option<Error>) -> Bytes {
    let mut event = format!("event: end\n{}data: ", id_line(id)).into_bytes();
    match error {
        Some(error) => put(&mut event, &ErrorJson::from(error)),
        None => event.extend_from_slice(b"{}"),
    }
    event.extend_from_slice(b"\n\n");
    event.into()
}
