//! Appends. A request that opens a session is handed on.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::response::Response;
use nova_model::{Append, Effect, NewStream, Op, StreamName, StreamRef};
use nova_runtime_real::json::put;
use nova_runtime_real::server::{APPEND_BODY_BYTES_MAX, Edge};

use super::creating::stream_to_create;
use super::{Media, append_session, respond};
use crate::caller::Caller;
use crate::extract::OnStream;
use crate::failure::{Failure, Result};
use crate::wire::compression::{self, room_min};
use crate::wire::{ack_of, json, proto};

const ACK_BYTES_MAX: usize = 256;

pub async fn append(
    edge: State<Arc<Edge>>,
    target: Result<OnStream>,
    mut request: Request,
) -> Result<Response> {
    let OnStream(caller, name) = target.map_err(|failure| failure.resendable(&edge))?;
    let (headers, body) = (std::mem::take(request.headers_mut()), request.into_body());
    let (stream, new) = (StreamRef::from(name), stream_to_create(&headers)?);
    let answer = match Media::in_header(&headers, CONTENT_TYPE)? {
        // Boxed, so that a single append's future does not carry it.
        Media::Session => Box::pin(append_session::open(&caller, &stream, &new, body)).await,
        media => single(&caller, &stream, &new, headers, media, body).await,
    };
    answer.map_err(|failure| failure.resendable(&edge))
}

async fn single(
    caller: &Caller,
    stream: &StreamRef,
    new: &NewStream,
    headers: HeaderMap,
    media: Media,
    body: Body,
) -> Result<Response> {
    permit_any_record(caller, &stream.name, new)?;
    let (algorithm, accepted) =
        (compression::of_body(&headers)?, Media::in_header(&headers, ACCEPT)?);
    // They would keep the connection's read buffer for as long as the append waits.
    drop(headers);
    let decode = |body| {
        let body = compression::expand(algorithm, body, APPEND_BODY_BYTES_MAX)?;
        let append = match media {
            Media::Json(format) | Media::Events(format) => json::decode_append(&body, format)?,
            Media::Proto | Media::Session => proto::decode_append(&body)?,
        };
        let bytes = append.batch.encoded().len();
        Ok::<_, Failure>((append, bytes))
    };
    let (append, _room) = caller.edge.read_append(body, room_min(algorithm), decode).await?;
    permit_records(caller, &stream.name, &append)?;
    let ack = match caller.edge.star.append_creating(stream, append, new).await {
        Ok(ack) => ack,
        Err(error) => {
            return Err(caller.explain(&stream.name, caller.access.discreet(error)).await);
        }
    };
    let mut answer = Vec::with_capacity(ACK_BYTES_MAX);
    Ok(if matches!(accepted, Media::Proto) {
        proto::put_ack(&mut answer, &ack);
        respond(proto::MEDIA_TYPE, answer)
    } else {
        put(&mut answer, &ack_of(&ack));
        respond(json::MEDIA_TYPE, answer)
    })
}

/// A token that can store nothing is refused before its body takes any room.
fn permit_any_record(caller: &Caller, name: &StreamName, new: &NewStream) -> Result<()> {
    let permit = |op| caller.permit(op, name);
    let Err(refusal) = permit(Op::Append) else { return Ok(()) };
    permit(Op::Fence).or_else(|_| permit(Op::Trim)).or(Err(refusal))?;
    caller.permit_config(name, new)
}

/// A batch of nothing but commands needs their operations, and not `append` too.
fn permit_records(caller: &Caller, name: &StreamName, append: &Append) -> Result<()> {
    if append.effects.len() < append.batch.count() {
        return Ok(caller.access.permit_append(name, append)?);
    }
    append.effects.iter().try_for_each(|effect| {
        let op = if matches!(effect, Effect::Fence(_)) { Op::Fence } else { Op::Trim };
        caller.permit(op, name)
    })
}
