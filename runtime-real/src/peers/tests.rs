use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future;
use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpSocket;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

/// A loopback port that stays ours, and refuses connections while no peer runs on it.
struct Port(TcpSocket);

/// Serves each link with a function. Dropping it closes its port and its connections.
struct Peer {
    connections: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl Port {
    fn at(address: &str) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(address.parse().unwrap()).unwrap();
        Self(socket)
    }

    fn new() -> Self {
        Self::at("127.0.0.1:0")
    }

    fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }

    fn run(&self, serve: impl Fn(Frames) -> Frames + Clone + Send + 'static) -> Peer {
        let listener = Self::at(&self.address()).0.listen(16).unwrap();
        let connections = Arc::new(AtomicUsize::new(0));
        let service = service_fn(move |request: Request<Incoming>| {
            let answers = serve(framing::link_frames(request.into_data_stream()));
            let body = framing::link_body(answers).map(Frame::data).map(Ok::<_, Infallible>);
            future::ok::<_, Infallible>(Response::new(StreamBody::new(body)))
        });
        let accepted = connections.clone();
        let task = tokio::spawn(async move {
            let mut builder = auto::Builder::new(TokioExecutor::new());
            builder.http2().initial_connection_window_size(CONNECTION_WINDOW_BYTES);
            let mut open = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                accepted.fetch_add(1, Ordering::Relaxed);
                open.spawn(
                    builder.serve_connection(TokioIo::new(socket), service.clone()).into_owned(),
                );
            }
        });
        Peer { connections, _task: AbortOnDropHandle::new(task) }
    }
}

async fn echo(peers: &GrpcPeers, port: &Port, lane: Lane) -> Result<(), LinkError> {
    let frames = [Bytes::from("ping"), Bytes::from(vec![1; 3 << 20])];
    let answers = peers.link(&port.address(), lane, stream::iter(frames.clone()).boxed()).await?;
    let answers: Vec<_> = timeout(PATIENCE, answers.collect()).await.unwrap();
    assert!(answers == frames, "the echo differs");
    Ok(())
}

#[tokio::test]
async fn links_of_a_lane_share_a_connection() {
    let (peers, port) = (GrpcPeers::default(), Port::new());
    let peer = port.run(|requests| requests);
    let lanes = [Lane::Append, Lane::Append, Lane::Read, Lane::Append];
    future::try_join_all(lanes.map(|lane| echo(&peers, &port, lane))).await.unwrap();
    assert_eq!(peer.connections.load(Ordering::Relaxed), 2);
}

#[tokio::test]
async fn a_peer_that_stops_refuses_and_is_reached_as_soon_as_it_restarts() {
    let (peers, port) = (GrpcPeers::default(), Port::new());
    let peer = port.run(|requests| requests);
    let open = peers.link(&port.address(), Lane::Control, stream::pending().boxed()).await.unwrap();
    drop(peer);
    assert_eq!(timeout(PATIENCE, open.count()).await, Ok(0));

    assert!(matches!(echo(&peers, &port, Lane::Control).await, Err(LinkError::Refused)));
    let _peer = port.run(|requests| requests);
    echo(&peers, &port, Lane::Control).await.unwrap();
}

#[tokio::test]
async fn addresses_that_are_gone_are_forgotten() {
    let peers = GrpcPeers::default();
    for port in &[Port::new(), Port::new(), Port::new()] {
        assert!(matches!(echo(&peers, port, Lane::Control).await, Err(LinkError::Refused)));
    }
    assert_eq!(peers.slots.lock().len(), 1);
}

#[tokio::test]
async fn a_stalled_link_takes_little_and_closes_when_dropped() {
    let (peers, port) = (GrpcPeers::default(), Port::new());
    let (links, mut stalled) = mpsc::unbounded_channel();
    let is_first = Arc::new(AtomicUsize::new(0));
    let _peer = port.run(move |requests| {
        if is_first.fetch_add(1, Ordering::Relaxed) > 0 {
            return requests;
        }
        let (alive, closed) = oneshot::channel::<()>();
        links.send(closed).unwrap();
        let unread = (requests, alive);
        stream::pending().inspect(move |_| _ = &unread).boxed()
    });
    let taken = Arc::new(AtomicUsize::new(0));
    let counted = taken.clone();
    let endless = stream::repeat(Bytes::from(vec![0; 1 << 20]))
        .inspect(move |_| _ = counted.fetch_add(1, Ordering::Relaxed));
    let answers = peers.link(&port.address(), Lane::Append, endless.boxed()).await.unwrap();

    echo(&peers, &port, Lane::Append).await.unwrap();
    assert!(taken.load(Ordering::Relaxed) <= 2, "took {taken:?} MiB that nobody asked for");

    drop(answers);
    let closed = timeout(PATIENCE, stalled.recv().await.unwrap()).await;
    assert!(closed.is_ok(), "the peer still serves the link");
}
