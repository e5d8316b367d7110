//! [`Api`] over gRPC. It only translates: every decision to try again is the client's.

mod lanes;
mod tls;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use async_trait::async_trait;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt, future, stream};
use nova_model::*;
use nova_proto::v1::nova_client::NovaClient;
use nova_proto::{MESSAGE_BYTES_MAX, v1};
use parking_lot::Mutex;
use tonic::{Response, Status, Streaming};

use self::lanes::{Dialer, Lane, Pool, Transport, root_cause};
use crate::{Client, ClientOptions};

/// Short enough that another star has taken over from a frozen one within 4 s.
const FAILOVER_SILENCE: Duration = Duration::from_millis(1500);

impl Client {
    /// A client for the stars at `endpoints`, each written `http://HOST:PORT` or
    /// `https://HOST:PORT`. It starts with the first, and connects when it is first used.
    pub fn connect(endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Self::connect_with(endpoints, ClientOptions::default())
    }

    pub fn connect_with(
        endpoints: impl IntoIterator<Item = impl AsRef<str>>,
        options: ClientOptions,
    ) -> Result<Self> {
        let endpoints: Vec<_> = endpoints.into_iter().collect();
        let usual = if endpoints.len() > 1 { FAILOVER_SILENCE } else { options.attempt_timeout };
        let silence_timeout = options.silence_timeout.or(Some(usual));
        let each = ClientOptions { silence_timeout, ..options.clone() };
        let mut connections: Vec<Arc<dyn Api>> = Vec::new();
        for endpoint in endpoints {
            connections.push(Arc::new(Connection::with_options(endpoint.as_ref(), &each)?));
        }
        Self::with_connections(connections, options)
    }
}

/// One star over gRPC, with one attempt at each call. It connects, and reconnects, when it is used.
///
/// A star leaves appends unread while it has no room for them, and that uses up the window of their
/// TCP connection. So single appends travel apart from other calls, and each session travels alone.
pub struct Connection {
    dialer: Arc<Dialer>,
    calls: Pool,
    appends: Pool,
}

impl Connection {
    /// Calls fail once the star has left pings unanswered for `silence_timeout`.
    pub fn new(endpoint: &str, silence_timeout: Duration) -> Result<Self> {
        let silence_timeout = Some(silence_timeout);
        Self::with_options(endpoint, &ClientOptions { silence_timeout, ..ClientOptions::default() })
    }

    /// It takes the token, the TLS options and the timeouts.
    pub fn with_options(endpoint: &str, options: &ClientOptions) -> Result<Self> {
        let dialer = Arc::new(Dialer::new(endpoint, options)?);
        Ok(Self { dialer, calls: Pool::default(), appends: Pool::default() })
    }

    fn stub(&self, lane: &Lane) -> NovaClient<Transport> {
        NovaClient::with_origin(lane.transport(), self.dialer.origin.clone())
            .max_decoding_message_size(MESSAGE_BYTES_MAX)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.dialer.origin).finish()
    }
}

/// The star's own error, or else a failure of the transport, which is of kind `if_lost`.
fn error_of(status: &Status, dialer: &Dialer, if_lost: ErrorKind) -> Error {
    nova_proto::error_of(status).unwrap_or_else(|| {
        let why = std::error::Error::source(status).map_or(status.message().to_owned(), root_cause);
        Error::new(if_lost, format!("no answer came from the star at {}: {why}", dialer.address()))
    })
}

/// Of a change, an answer that cannot be understood leaves as much doubt as one that was lost.
fn decode<M, T: TryFrom<M, Error: fmt::Display>>(message: M, if_lost: ErrorKind) -> Result<T> {
    let kind = if if_lost == CHANGES { CHANGES } else { ErrorKind::Corrupt };
    T::try_from(message).map_err(|why| Error::new(kind, format!("the star's answer is bad: {why}")))
}

/// What the loss of an answer means for a call that changes something, and for one that does not.
const CHANGES: ErrorKind = ErrorKind::OutcomeUnknown;
const LOOKS: ErrorKind = ErrorKind::Unavailable;

macro_rules! unary {
    ($self:ident.$pool:ident, $rpc:ident($request:expr), $if_lost:expr) => {{
        let lane = $self.$pool.lease(&$self.dialer);
        let response = $self.stub(&lane).$rpc(tonic::Request::new($request.into())).await;
        let response = response.map_err(|status| error_of(&status, &$self.dialer, $if_lost))?;
        decode(response.into_inner(), $if_lost)
    }};
}

/// Apart from its caller, where the compiler cannot prove this future `Send`.
fn open_session(
    mut stub: NovaClient<Transport>,
    requests: impl Stream<Item = v1::AppendRequest> + Send + 'static,
) -> BoxFuture<'static, Result<Response<Streaming<v1::AppendResponse>>, Status>> {
    async move { stub.append_session(requests).await }.boxed()
}

/// What a session has taken from its caller.
#[derive(Default)]
struct Taken {
    unacknowledged: usize,
    /// The item that ended the appends, which is owed after the last ack.
    error: Option<Error>,
}

impl Taken {
    fn note_ack(&mut self) {
        self.unacknowledged = self.unacknowledged.saturating_sub(1);
    }
}

/// hyper goes on sending a request's body after its response is dropped.
struct StopOnDrop(stream::AbortHandle);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[async_trait]
impl Api for Connection {
    async fn create_bucket(&self, name: BucketName, config: BucketPatch) -> Result<BucketInfo> {
        unary!(self.calls, create_bucket((name, config)), CHANGES)
    }

    async fn get_bucket(&self, name: BucketName) -> Result<BucketInfo> {
        unary!(self.calls, get_bucket(name), LOOKS)
    }

    async fn update_bucket(&self, name: BucketName, patch: BucketPatch) -> Result<BucketInfo> {
        unary!(self.calls, update_bucket((name, patch)), CHANGES)
    }

    async fn delete_bucket(&self, name: BucketName, force: bool) -> Result<()> {
        unary!(self.calls, delete_bucket((name, force)), CHANGES)
    }

    async fn list_buckets(&self, list: List) -> Result<Listing<BucketName>> {
        unary!(self.calls, list_buckets(list), LOOKS)
    }

    async fn create_stream(&self, name: StreamName, config: ConfigPatch) -> Result<StreamInfo> {
        unary!(self.calls, create_stream((name, config)), CHANGES)
    }

    async fn get_stream(&self, stream: StreamRef) -> Result<StreamInfo> {
        unary!(self.calls, get_stream(stream), LOOKS)
    }

    async fn update_stream(&self, stream: StreamRef, patch: ConfigPatch) -> Result<StreamInfo> {
        unary!(self.calls, update_stream((stream, patch)), CHANGES)
    }

    async fn delete_stream(&self, stream: StreamRef) -> Result<()> {
        unary!(self.calls, delete_stream(stream), CHANGES)
    }

    async fn list_streams(&self, bucket: BucketName, list: List) -> Result<Listing<StreamKey>> {
        unary!(self.calls, list_streams((bucket, list)), LOOKS)
    }

    async fn append(&self, stream: StreamRef, append: Append) -> Result<Ack> {
        unary!(self.appends, append((stream, append)), CHANGES)
    }

    async fn append_session(&self, stream: StreamRef, appends: Appends) -> Result<Acks> {
        let taken = Arc::new(Mutex::new(Taken::default()));
        let (opened, once_open) = oneshot::channel();
        let (batches, taking) = stream::abortable(appends.scan(taken.clone(), |taken, append| {
            let mut taken = taken.lock();
            taken.unacknowledged += usize::from(append.is_ok());
            let request = append.map_err(|error| taken.error = Some(error));
            future::ready(request.ok().map(v1::AppendRequest::from))
        }));
        // No batch leaves before the star has accepted the session, so a failure to open is clean.
        let batches = once_open.map(|opened| stream::iter(opened.ok().map(|()| batches)).flatten());
        let requests = stream::iter([stream.into()]).chain(batches.flatten_stream()).boxed();

        let dialer = self.dialer.clone();
        let response = open_session(self.stub(&dialer.lane()), requests).await;
        let mut acks = response.map_err(|status| error_of(&status, &dialer, LOOKS))?.into_inner();
        let _ = opened.send(());
        let taking = StopOnDrop(taking);
        Ok(Box::pin(try_stream! {
            let ending = loop {
                match acks.message().await {
                    Ok(Some(ack)) => {
                        let ack: Ack = decode(ack, CHANGES)?;
                        taken.lock().note_ack();
                        yield ack;
                    }
                    Ok(None) => break None,
                    Err(status) => break Some(status),
                }
            };
            drop(taking);
            let Taken { unacknowledged, error } = std::mem::take(&mut *taken.lock());
            match (ending, unacknowledged) {
                (None, 0) => error.map_or(Ok(()), Err),
                (None, _) => Err(Error::outcome_unknown("the star ended the session early")),
                (Some(status), 0) => Err(error_of(&status, &dialer, LOOKS)),
                (Some(status), _) => Err(error_of(&status, &dialer, CHANGES)),
            }?;
        }))
    }

    async fn read(&self, stream: StreamRef, read: Read) -> Result<Page> {
        unary!(self.calls, read((stream, read)), LOOKS)
    }

    async fn subscribe(&self, stream: StreamRef, read: Read) -> Result<Pages> {
        let (lane, dialer) = (self.calls.lease(&self.dialer), self.dialer.clone());
        let response = self.stub(&lane).subscribe(v1::ReadRequest::from((stream, read))).await;
        let pages = response.map_err(|status| error_of(&status, &dialer, LOOKS))?.into_inner();
        Ok(Box::pin(pages.map(move |page| {
            let _leased = &lane;
            decode(page.map_err(|status| error_of(&status, &dialer, LOOKS))?, LOOKS)
        })))
    }

    async fn tail(&self, stream: StreamRef) -> Result<Tail> {
        unary!(self.calls, tail(stream), LOOKS)
    }

    async fn trim(&self, stream: StreamRef, trim: Trim) -> Result<Tail> {
        unary!(self.calls, trim((stream, trim)), CHANGES)
    }

    async fn fence(&self, stream: StreamRef, fence: Fence) -> Result<Tail> {
        unary!(self.calls, fence((stream, fence)), CHANGES)
    }

    async fn plan(&self, stream: StreamRef, request: PlanRequest) -> Result<Plan> {
        unary!(self.calls, plan((stream, request)), LOOKS)
    }

    async fn fleet(&self) -> Result<Fleet> {
        unary!(self.calls, fleet(v1::FleetRequest {}), LOOKS)
    }

    async fn producer_tail(&self, stream: StreamRef) -> Result<Tail> {
        unary!(self.calls, producer_tail(stream), LOOKS)
    }

    async fn issue_token(&self, id: TokenId, grant: Grant) -> Result<Secret> {
        let request = v1::Token::try_from((id, grant))?;
        unary!(self.calls, issue_token(request), CHANGES)
    }

    async fn revoke_token(&self, id: TokenId) -> Result<()> {
        unary!(self.calls, revoke_token(id), CHANGES)
    }

    async fn list_tokens(&self, list: List) -> Result<Listing<TokenInfo>> {
        unary!(self.calls, list_tokens(list), LOOKS)
    }
}
