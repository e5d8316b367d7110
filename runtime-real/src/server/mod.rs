//! One port for HTTP, SSE, gRPC and peers.

mod activity;
mod bearer;
mod body;
mod connection;
mod cors;
mod edge;
mod front;
mod grpc;
mod guard;
mod http;
mod intake;
mod limits;
mod listener;
mod read_answers;
mod session;

use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use nova_model::Error;
use nova_star::Star;
use tokio::net::TcpListener;
use tower::ServiceExt;

pub use self::bearer::bearer;
pub use self::body::{APPEND_BODY_BYTES_MAX, SMALL_BODY_BYTES_MAX, read_body};
pub use self::cors::{Origin, Origins};
pub use self::edge::Edge;
use self::front::Handler;
pub use self::front::Service;
use self::grpc::Grpc;
pub use self::session::open_session;
use crate::Tls;
use crate::framing::LINK_PATH;

/// An error may quote its request, which can be megabytes long.
const ERROR_MESSAGE_BYTES_MAX: usize = 2048;

#[derive(Clone)]
pub struct Options {
    /// The `host:port` that peers use. Requests may name this host, or any loopback host.
    pub advertise: String,
    pub connections_max: usize,
    pub sse_connections_max: usize,
    /// What an HTTP/2 call may send ahead of the star. No budget counts it.
    pub stream_window_bytes: u32,
    pub tls: Option<Tls>,
    pub cors_origins: Origins,
}

/// Serves a star. Cheap to clone.
#[derive(Clone)]
pub struct Server(Arc<Interfaces>);

struct Interfaces {
    edge: Arc<Edge>,
    http: axum::Router,
    grpc: Grpc,
}

impl Server {
    /// The server reports "not ready" until [`Server::set_ready`] says otherwise.
    pub async fn new(star: Star, options: &Options) -> Self {
        let edge = Arc::new(Edge::new(star, options));
        let (http, grpc) = (http::router(edge.clone()), Grpc::new(edge.clone()));
        let server = Self(Arc::new(Interfaces { edge, http, grpc }));
        server.set_ready(false).await;
        server
    }

    /// Sets the answer of `/readyz` and of gRPC's health service. Requests are served either way.
    pub async fn set_ready(&self, ready: bool) {
        self.0.edge.set_ready(ready);
        self.0.grpc.set_serving(ready).await;
    }

    /// Serves until `stop`, then closes the port and gives answers under way a second to leave.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        listener::serve(self.edge(), self, listener, stop).await;
    }

    /// As [`Server::serve`], for another API. Both ports share their TLS, limits and origins.
    pub async fn serve_beside(
        self,
        service: Service,
        listener: TcpListener,
        stop: impl Future<Output = ()>,
    ) {
        listener::serve(self.edge(), service, listener, stop).await;
    }

    pub fn edge(&self) -> Arc<Edge> {
        self.0.edge.clone()
    }
}

impl Handler for Server {
    async fn answer(self, edge: &Edge, mut request: Request, refusal: Option<Error>) -> Response {
        let Interfaces { http, grpc, .. } = &*self.0;
        let path = request.uri().path();
        let (is_grpc, follower) = (grpc::serves(path), http::Follower::of(&request));
        // A star that sheds these looks dead, and loses its chains or its life.
        let is_vital = matches!(path, LINK_PATH | "/healthz" | "/readyz");
        let admitted = match edge.enter_request(&request, is_vital, refusal) {
            Ok(place) => bearer::authenticate(&edge.star, &mut request).await.map(|()| place),
            refused => refused,
        };
        let response = match admitted {
            // Boxed, so that an HTTP request does not carry every verb of gRPC.
            Ok(_place) if is_grpc => Box::pin(grpc.answer(request)).await,
            Ok(_place) => http.clone().oneshot(request).await.into_response(),
            Err(error) if is_grpc => grpc::refusal(error),
            Err(error) => http::Failure(error).into_response(),
        };
        follower.keep(response)
    }
}

/// The error as a caller gets it, with a long message cut short.
pub fn abridged(mut error: Error) -> Error {
    if error.message.len() > ERROR_MESSAGE_BYTES_MAX {
        error.message.truncate(error.message.floor_char_boundary(ERROR_MESSAGE_BYTES_MAX));
        error.message.push('…');
    }
    error
}
