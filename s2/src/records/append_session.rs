//! An append session: frames with batches come in, and frames with their acks go out.

use async_stream::try_stream;
use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures::{Stream, StreamExt};
use nova_model::{Ack, Append, Error, NewStream, StreamRef};
use nova_runtime_real::Reader;
use nova_runtime_real::server::{Edge, open_session};
use nova_star::{Access, Admission};
use s2_api::v1::error::ErrorCode;

use super::respond_in_chunks;
use crate::caller::Caller;
use crate::failure::{Failure, Result};
use crate::wire::compression::{self, Algorithm, room_min};
use crate::wire::{frame, proto};

/// A session's errors pass through the star, behind the acks that are due, as nova's `invalid`.
/// This start of a message marks those that S2 calls `bad_frame`.
const BAD_FRAME: &str = "a frame cannot be read: ";

pub async fn open(
    caller: &Caller,
    stream: &StreamRef,
    new: &NewStream,
    body: Body,
) -> Result<Response> {
    let create = |appends| caller.edge.star.append_session_creating(stream, appends, new);
    let open = |appends| caller.access.guard_session(&stream.name, appends, create);
    let answers = match open_session(admitted(caller.access.clone(), body), open).await {
        Ok(answers) => answers,
        Err(error) => return Err(caller.explain(&stream.name, error).await),
    };
    let edge = caller.edge.clone();
    Ok(respond_in_chunks(frame::MEDIA_TYPE, answers.map(move |ready| frames_of(ready, &edge))))
}

/// Each batch waits for room before it is read.
fn admitted(
    access: Access,
    body: Body,
) -> impl Stream<Item = nova_model::Result<(Append, Admission)>> {
    try_stream! {
        let mut body = Reader::new(body.into_data_stream());
        while body.has_more().await.map_err(bad_frame)? {
            let header = body.exactly(frame::HEADER_BYTES).await.map_err(bad_frame)?;
            let (algorithm, length) = frame::parse_header(&header).map_err(bad_frame)?;
            let mut room = access.admit(length.max(room_min(algorithm))).await?;
            let append = decode(algorithm, body.exactly(length).await.map_err(bad_frame)?)?;
            room.shrink(append.batch.encoded().len());
            yield (append, room);
        }
    }
}

fn decode(algorithm: Algorithm, message: Bytes) -> nova_model::Result<Append> {
    let message = compression::expand(algorithm, message, frame::MESSAGE_BYTES_MAX);
    proto::decode_append(&message.map_err(bad_frame)?).map_err(|failure| match failure {
        Failure::Coded(ErrorCode::Invalid, message) => Error::invalid(message),
        _ => bad_frame(Error::invalid("it is no AppendInput")),
    })
}

/// A body that has only stalled may be sent again, so it keeps its error.
fn bad_frame(error: Error) -> Error {
    if error.kind.is_transient() { error } else { Error::invalid(format!("{BAD_FRAME}{error}")) }
}

fn frames_of(answers: Vec<nova_model::Result<Ack>>, edge: &Edge) -> Bytes {
    let (mut frames, is_draining) = (Vec::new(), !edge.is_ready());
    for answer in answers {
        match answer {
            Ok(ack) => frame::put(&mut frames, Algorithm::None, is_draining, |message| {
                proto::put_ack(message, &ack);
            }),
            Err(error) if error.message.starts_with(BAD_FRAME) => {
                frame::put_terminal(&mut frames, Failure::new(ErrorCode::BadFrame, error));
            }
            Err(error) => frame::put_terminal(&mut frames, Failure::from(error).resendable(edge)),
        }
    }
    frames.into()
}
