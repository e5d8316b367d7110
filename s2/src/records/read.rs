//! The tail, and reads: one page, server-sent events or a session.

use std::cell::Cell;
use std::io::Write;
use std::time::SystemTime;

use axum::Json;
use axum::http::HeaderValue;
use axum::http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE, VARY};
use axum::http::request::Parts;
use axum::response::Response;
use bytes::Bytes;
use nova_model::{Api, NewStream, Op, Page, StreamName, Tail};
use nova_runtime_real::json::{buffer_for, encode_shared, put};
use s2_api::data::Format;
use s2_api::v1::stream::sse::{LastEventId, PingEventData};
use s2_api::v1::stream::{StreamPosition, TailResponse};

use super::creating::{creating_on_read, stream_to_create};
use super::extent::{Extent, fit_batch};
use super::subscription::Subscription;
use super::{EVENTS_MEDIA_TYPE, Media, respond, respond_in_chunks};
use crate::caller::Caller;
use crate::extract::{OnStream, header};
use crate::failure::Result;
use crate::wire::compression::{self, Algorithm};
use crate::wire::{frame, json, metered_size, proto, tail_of};

pub async fn check_tail(
    OnStream(caller, name): OnStream,
    request: Parts,
) -> Result<Json<TailResponse>> {
    let new = stream_to_create(&request.headers)?;
    let Tail { tail, timestamp, .. } =
        creating_on_read(&caller, &name, &new, |stream| caller.access.tail(stream)).await?;
    Ok(Json(TailResponse { tail: StreamPosition { seq_num: tail, timestamp } }))
}

pub async fn read(OnStream(caller, name): OnStream, request: Parts) -> Result<Response> {
    let headers = &request.headers;
    let media = match Media::in_header(headers, CONTENT_TYPE)? {
        Media::Session => Media::Session,
        _ => Media::in_header(headers, ACCEPT)?,
    };
    let mut extent = Extent::of(&request, matches!(media, Media::Session | Media::Events(_)))?;
    let (new, algorithm) = (stream_to_create(headers)?, Algorithm::from_accept_encoding(headers));
    let format = match media {
        Media::Session => {
            return Ok(session(Subscription::open(caller, name, &new, extent).await?, algorithm));
        }
        Media::Events(format) => {
            let last = header(headers, "last-event-id")?;
            last.inspect(|last| extent.resume_after(last));
            caller.permit(Op::Read, &name)?;
            let place = caller.access.hold(caller.edge.enter_sse()?);
            let subscription = Subscription::open(caller, name, &new, extent).await?;
            subscription.check_written()?;
            return Ok(events(subscription, format, last, place));
        }
        Media::Json(format) => Some(format),
        Media::Proto => None,
    };
    let mut page = one_page(&caller, name, &new, extent).await?;
    fit_batch(&mut page);
    Ok(respond_with_page(&caller, page, format, algorithm))
}

async fn one_page(
    caller: &Caller,
    name: StreamName,
    new: &NewStream,
    mut extent: Extent,
) -> Result<Page> {
    if extent.wait.is_zero() {
        let read = |stream| caller.access.read(stream, extent.read());
        let mut page = creating_on_read(caller, &name, new, read).await?;
        extent.check_start(&page)?;
        extent.check_written(&page)?;
        extent.take(&mut page);
        return Ok(page);
    }
    let mut subscription = Subscription::open(caller.clone(), name, new, extent).await?;
    loop {
        match subscription.next().await? {
            Some(page) if page.chunks.is_empty() => {}
            page => return Ok(page.unwrap_or_else(|| subscription.position())),
        }
    }
}

/// In JSON if there is a format, and otherwise in protobuf.
fn respond_with_page(
    caller: &Caller,
    page: Page,
    format: Option<Format>,
    algorithm: Algorithm,
) -> Response {
    let is_compressed = Cell::new(false);
    let body = caller.edge.encode_read(page, |page| {
        let mut body = if format.is_some() { buffer_for(&page) } else { proto::buffer_for(&page) };
        match format {
            Some(format) => json::put_page(&mut body, &page, format),
            None => proto::put_page(&mut body, &page),
        }
        let shrunk = compression::shrink(algorithm, &body);
        is_compressed.set(shrunk.is_some());
        shrunk.unwrap_or(body).into()
    });
    let mut response = respond(format.map_or(proto::MEDIA_TYPE, |_| json::MEDIA_TYPE), body);
    if is_compressed.get() {
        let headers = response.headers_mut();
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static(compression::name(algorithm)));
        headers.insert(VARY, HeaderValue::from_static("accept-encoding"));
    }
    response
}

fn session(mut subscription: Subscription, algorithm: Algorithm) -> Response {
    let frames = async_stream::stream! {
        let failure = loop {
            let page = match subscription.next().await {
                Ok(Some(page)) => page,
                Ok(None) => return,
                Err(failure) => break failure,
            };
            yield frame_of(page, algorithm, !subscription.caller.edge.is_ready());
        };
        drop(subscription);
        let mut last = Vec::new();
        frame::put_terminal(&mut last, failure);
        yield last.into();
    };
    respond_in_chunks(frame::MEDIA_TYPE, frames)
}

/// It takes the page, so that a reader that has stalled holds only the frame.
fn frame_of(page: Page, algorithm: Algorithm, is_draining: bool) -> Bytes {
    let mut frames = proto::buffer_for(&page);
    frame::put(&mut frames, algorithm, is_draining, |message| proto::put_page(message, &page));
    frames.into()
}

/// `place` is the connection's place under its cap.
fn events(
    mut subscription: Subscription,
    format: Format,
    last: Option<LastEventId>,
    place: impl Send + 'static,
) -> Response {
    let mut id = last.unwrap_or(LastEventId { seq_num: 0, count: 0, bytes: 0 });
    let events = async_stream::stream! {
        let _place = place;
        let last = loop {
            let event = match subscription.next().await {
                Ok(Some(page)) => event_of(&page, format, &mut id),
                Ok(None) => break "data: [DONE]\n\n".to_owned(),
                Err(failure) => {
                    let (_, json) = failure.into_parts();
                    break format!("event: error\ndata: {json}\n\n");
                }
            };
            yield event;
        };
        drop(subscription);
        yield last.into();
    };
    respond_in_chunks(EVENTS_MEDIA_TYPE, events)
}

/// A batch's id counts all that the reader has had, over all its connections.
fn event_of(page: &Page, format: Format, id: &mut LastEventId) -> Bytes {
    let mut event = buffer_for(page);
    if let Some(tail) = tail_of(page).filter(|_| page.chunks.is_empty()) {
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        event.extend_from_slice(b"event: ping\ndata: ");
        put(&mut event, &PingEventData { timestamp, tail });
    } else {
        for record in page.records() {
            id.seq_num = record.seq_num;
            id.count = id.count.saturating_add(1);
            id.bytes = id.bytes.saturating_add(metered_size(&record) as usize);
        }
        write!(event, "event: batch\nid: {id}\ndata: ").expect("a Vec takes every write");
        let form = if matches!(format, Format::Raw) { "S2, raw" } else { "S2, base64" };
        event.extend_from_slice(&encode_shared(page, form, || {
            let mut json = buffer_for(page);
            json::put_page(&mut json, page, format);
            json
        }));
    }
    event.extend_from_slice(b"\n\n");
    event.into()
}
