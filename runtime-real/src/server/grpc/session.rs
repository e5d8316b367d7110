//! `AppendSession`: each batch waits for room before it is read, and keeps it until its ack.

use async_stream::try_stream;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use nova_model::{Ack, Api, Append, Error, Result, StreamRef};
use nova_proto::{MESSAGE_BYTES_MAX, v1};
use nova_star::{Access, Admission};

use crate::framing;
use crate::server::body::BodyReader;
use crate::server::open_session;

/// Opens the session that the first message names, and gives the chunks of the response.
pub(super) async fn open(
    caller: &Access,
    mut body: BodyReader,
) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
    let length = super::first_length(&mut body, MESSAGE_BYTES_MAX).await?;
    let first = admitted_request(caller, &mut body, length).await?;
    let stream = StreamRef::try_from(&first.0)?;
    let first = Some(first).filter(|(request, _)| !request.records.is_empty());
    let first = first.map(|first| into_append(&stream, first)).transpose()?;
    let rest = {
        let (caller, stream) = (caller.clone(), stream.clone());
        try_stream! {
            while let Some(request) = next_request(&caller, &mut body).await? {
                yield into_append(&stream, request)?;
            }
        }
    };
    let admitted = stream::iter(first.map(Ok)).chain(rest);
    Ok(encode_answers(
        open_session(admitted, |appends| caller.append_session(stream, appends)).await?,
    ))
}

async fn next_request(
    caller: &Access,
    body: &mut BodyReader,
) -> Result<Option<(v1::AppendRequest, Admission)>> {
    match framing::next_length(body, MESSAGE_BYTES_MAX).await? {
        Some(length) => admitted_request(caller, body, length).await.map(Some),
        None => Ok(None),
    }
}

async fn admitted_request(
    caller: &Access,
    body: &mut BodyReader,
    length: usize,
) -> Result<(v1::AppendRequest, Admission)> {
    let admission = caller.admit(length).await?;
    Ok((v1::AppendRequest::decode_bounded(body.exactly(length).await?)?, admission))
}

fn into_append(
    stream: &StreamRef,
    (request, admission): (v1::AppendRequest, Admission),
) -> Result<(Append, Admission)> {
    let names = [&request.bucket, &request.key, &request.stream_id];
    if names.iter().any(|name| !name.is_empty()) && StreamRef::try_from(&request)? != *stream {
        let message = format!("this session is for {}, and a message names another", stream.name);
        return Err(Error::invalid(message));
    }
    Ok((request.try_into()?, admission))
}

fn encode_answers(
    answers: impl Stream<Item = Vec<Result<Ack>>>,
) -> impl Stream<Item = Result<Bytes>> {
    answers.flat_map(|ready| {
        let (mut chunk, mut error) = (Vec::new(), None);
        for answer in ready {
            match answer {
                Ok(ack) => framing::encode(&v1::AppendResponse::from(ack), &mut chunk),
                Err(last) => error = Some(Err(last)),
            }
        }
        stream::iter((!chunk.is_empty()).then(|| Ok(chunk.into())).into_iter().chain(error))
    })
}
