//! gRPC: `nova.v1`, reflection and health.

mod session;

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use http_body_util::StreamBody;
use hyper::HeaderMap;
use hyper::body::Frame;
use hyper::header::CONTENT_TYPE;
use nova_model::{Api, Append, Error, Op, Page, Result, StreamRef};
use nova_proto::{DESCRIPTORS, MESSAGE_BYTES_MAX, v1};
use nova_star::Access;
use prost::Message;
use tonic::Status;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::ServiceExt;

use super::body::{BodyReader, SMALL_BODY_BYTES_MAX};
use super::connection::IDLE_TIME_MAX;
use super::{Edge, abridged};
use crate::framing::{self, LINK_PATH};
use crate::reader::Reader;

const SERVICE: &str = "nova.v1.Nova";
const METHOD_PREFIX: &str = "/nova.v1.Nova/";

pub(super) fn serves(path: &str) -> bool {
    path.starts_with("/nova.v1.") || path.starts_with("/grpc.")
}

pub(super) struct Grpc {
    edge: Arc<Edge>,
    health: HealthReporter,
    /// Health and reflection. It answers `Unimplemented` to anything else.
    standard_services: axum::Router,
}

impl Grpc {
    pub fn new(edge: Arc<Edge>) -> Self {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let built = "the descriptors were compiled with this program";
        let (v1, v1alpha) = (reflection().build_v1(), reflection().build_v1alpha());
        let (health, health_service) = tonic_health::server::health_reporter();
        let limit = SMALL_BODY_BYTES_MAX;
        let routes = Routes::new(health_service.max_decoding_message_size(limit))
            .add_service(v1.expect(built).max_decoding_message_size(limit))
            .add_service(v1alpha.expect(built).max_decoding_message_size(limit));
        Self { edge, health, standard_services: routes.prepare().into_axum_router() }
    }

    pub async fn set_serving(&self, serving: bool) {
        let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in ["", SERVICE] {
            self.health.set_service_status(service, status).await;
        }
    }

    pub async fn answer(&self, mut request: Request) -> Response {
        let uri = request.uri().clone();
        if let Some(method) = uri.path().strip_prefix(METHOD_PREFIX) {
            let caller =
                request.extensions_mut().remove().expect("only peers' links have no caller");
            let body = Reader::new(request.into_body().into_data_stream());
            // Boxed, so that HTTP requests do not carry the state of the largest call.
            Box::pin(call(&self.edge, &caller, method, body)).await.unwrap_or_else(refusal)
        } else if uri.path() == LINK_PATH {
            let requests = framing::link_frames(request.into_body().into_data_stream());
            streamed(framing::link_body(self.edge.star.serve_peer(requests)).map(Ok))
        } else {
            self.standard_services.clone().oneshot(request).await.into_response()
        }
    }
}

async fn call(edge: &Edge, caller: &Access, method: &str, body: BodyReader) -> Result<Response> {
    // Decodes the request to the arguments of a verb, and encodes what the verb gives.
    macro_rules! unary {
        ($request:ident => $response:ident, $arguments:pat => $verb:expr) => {{
            let $arguments = small_request::<v1::$request>(body).await?.try_into()?;
            single(framing::encoded(&v1::$response::from($verb.await?)))
        }};
    }
    Ok(match method {
        "CreateBucket" => {
            unary!(BucketRequest => Bucket, (name, config) => caller.create_bucket(name, config))
        }
        "GetBucket" => unary!(GetBucketRequest => Bucket, name => caller.get_bucket(name)),
        "UpdateBucket" => {
            unary!(BucketRequest => Bucket, (name, patch) => caller.update_bucket(name, patch))
        }
        "DeleteBucket" => {
            unary!(
                DeleteBucketRequest => Deleted,
                (name, force) => caller.delete_bucket(name, force)
            )
        }
        "ListBuckets" => {
            let list = small_request::<v1::ListBucketsRequest>(body).await?.into();
            let buckets = caller.list_buckets(list).await?;
            single(framing::encoded(&v1::ListBucketsResponse::from(buckets)))
        }
        "CreateStream" => {
            unary!(
                CreateStreamRequest => Stream,
                (name, config) => caller.create_stream(name, config)
            )
        }
        "GetStream" => unary!(StreamRequest => Stream, stream => caller.get_stream(stream)),
        "UpdateStream" => {
            unary!(UpdateStreamRequest => Stream, (stream, to) => caller.update_stream(stream, to))
        }
        "DeleteStream" => unary!(StreamRequest => Deleted, stream => caller.delete_stream(stream)),
        "ListStreams" => unary!(
            ListStreamsRequest => ListStreamsResponse,
            (bucket, list) => caller.list_streams(bucket, list)
        ),
        "Tail" => unary!(StreamRequest => TailResponse, stream => caller.tail(stream)),
        "Trim" => unary!(TrimRequest => TailResponse, (stream, trim) => caller.trim(stream, trim)),
        "Fence" => unary!(FenceRequest => TailResponse, (stream, to) => caller.fence(stream, to)),
        "Plan" => unary!(PlanRequest => PlanResponse, (stream, plan) => caller.plan(stream, plan)),
        "Fleet" => {
            small_request::<v1::FleetRequest>(body).await?;
            single(framing::encoded(&v1::FleetResponse::from(caller.fleet().await?)))
        }
        "IssueToken" => {
            unary!(Token => IssueTokenResponse, (id, grant) => caller.issue_token(id, grant))
        }
        "RevokeToken" => unary!(RevokeTokenRequest => Deleted, id => caller.revoke_token(id)),
        "ListTokens" => {
            let list = small_request::<v1::ListTokensRequest>(body).await?.into();
            single(framing::encoded(&v1::ListTokensResponse::from(caller.list_tokens(list).await?)))
        }
        "ProducerTail" => {
            unary!(StreamRequest => TailResponse, stream => caller.producer_tail(stream))
        }
        "Append" => append(edge, caller, body).await?,
        "AppendSession" => streamed(session::open(caller, body).await?),
        "Read" => read(edge, caller, body).await?,
        "Subscribe" => subscribe(caller, body).await?,
        _ => Status::unimplemented(format!("{SERVICE} has no such method")).into_http(),
    })
}

async fn append(edge: &Edge, caller: &Access, mut body: BodyReader) -> Result<Response> {
    // Before it takes room from those that may append.
    caller.permit(Op::Append, None, None)?;
    let length = first_length(&mut body, MESSAGE_BYTES_MAX).await?;
    let _admission = edge.admit(length).await?;
    let request = v1::AppendRequest::decode_bounded(only_message(body, length).await?)?;
    let (stream, append) = (StreamRef::try_from(&request)?, Append::try_from(request)?);
    let ack = caller.append(stream, append).await?;
    Ok(single(framing::encoded(&v1::AppendResponse::from(ack))))
}

async fn read(edge: &Edge, caller: &Access, body: BodyReader) -> Result<Response> {
    let (stream, read) = small_request::<v1::ReadRequest>(body).await?.try_into()?;
    let page = caller.read(stream, read).await?;
    Ok(single(edge.encode_read(page, encode_page)))
}

async fn subscribe(caller: &Access, body: BodyReader) -> Result<Response> {
    let (stream, read) = small_request::<v1::ReadRequest>(body).await?.try_into()?;
    Ok(streamed(caller.subscribe(stream, read).await?.map_ok(encode_page)))
}

fn encode_page(page: Page) -> Bytes {
    framing::encoded(&v1::ReadResponse::from(page))
}

async fn small_request<M: Message + Default>(mut body: BodyReader) -> Result<M> {
    let length = first_length(&mut body, SMALL_BODY_BYTES_MAX).await?;
    M::decode(only_message(body, length).await?).map_err(nova_proto::malformed)
}

async fn first_length(body: &mut BodyReader, limit: usize) -> Result<usize> {
    // Until its first message, a call holds a place among the unanswered requests.
    let length = tokio::time::timeout(IDLE_TIME_MAX, framing::next_length(body, limit)).await;
    let silent = |_| Error::unavailable(format!("the call sent no request in {IDLE_TIME_MAX:?}"));
    length.map_err(silent)??.ok_or_else(|| Error::invalid("the call ended without a request"))
}

async fn only_message(mut body: BodyReader, length: usize) -> Result<Bytes> {
    let message = body.exactly(length).await?;
    body.end().await?;
    Ok(message)
}

fn single(message: Bytes) -> Response {
    streamed(stream::iter([Ok(message)]))
}

/// Sends the chunks, and then the first error, or else success, as the trailers.
fn streamed(chunks: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Response {
    let frames = chunks
        .map(|chunk| chunk.map_or_else(|error| trailers(&status_of(error)), Frame::data))
        .chain(stream::once(future::lazy(|_| trailers(&Status::ok("")))));
    // hyper stops at the first trailers.
    let body = Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>)));
    ([(CONTENT_TYPE, framing::CONTENT_TYPE)], body).into_response()
}

fn trailers(status: &Status) -> Frame<Bytes> {
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers).expect("a status's message is percent-encoded");
    Frame::trailers(trailers)
}

pub(super) fn refusal(error: Error) -> Response {
    status_of(error).into_http()
}

fn status_of(error: Error) -> Status {
    nova_proto::status_of(abridged(error))
}
