//! HTTP calls to one of a star's ports, and their answers.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper::{HeaderMap, Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

use super::soon;

/// A port, as one caller uses it. Clones share their connections.
#[derive(Clone)]
pub struct Port {
    pub address: String,
    pub token: Option<String>,
    /// Sent with each request that does not have its own.
    pub usual_headers: &'static [(&'static str, &'static str)],
    http: Client<HttpConnector, Full<Bytes>>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    /// Null if the body is not JSON.
    pub json: Value,
}

/// A request's body, as text or as JSON. JSON's null stands for no body.
pub trait Payload {
    fn text(&self) -> String;
}

impl Payload for str {
    fn text(&self) -> String {
        self.to_owned()
    }
}

impl Payload for String {
    fn text(&self) -> String {
        self.clone()
    }
}

impl Payload for Value {
    fn text(&self) -> String {
        if self.is_null() { String::new() } else { self.to_string() }
    }
}

impl<T: Payload + ?Sized> Payload for &T {
    fn text(&self) -> String {
        T::text(self)
    }
}

impl Port {
    /// The port whose address follows `announcement` in a star's log.
    pub fn announced(log: &str, announcement: &str) -> Self {
        let (_, rest) = log.split_once(announcement).expect(log);
        let address = rest.lines().next().unwrap().to_owned();
        let http = Client::builder(TokioExecutor::new()).build_http();
        Self { address, token: None, usual_headers: &[], http }
    }

    pub fn with_token(&self, token: Option<&str>) -> Self {
        Self { token: token.map(str::to_owned), ..self.clone() }
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.call("GET", path, "").await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        self.call("POST", path, body).await
    }

    pub async fn call(&self, method: &str, path: &str, body: impl Payload) -> Answer {
        self.call_with(method, path, &[], body).await
    }

    pub async fn call_with(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Payload,
    ) -> Answer {
        Answer::of(self.send(method, path, headers, body.text()).await).await
    }

    pub async fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> Response<Incoming> {
        let mut request =
            Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        for &(name, value) in self.usual_headers {
            if headers.iter().all(|&(given, _)| given != name) {
                request = request.header(name, value);
            }
        }
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        soon(self.http.request(request.body(Full::new(body.into())).unwrap())).await.unwrap()
    }
}

/// Makes the only call of a connection.
pub async fn over_http2(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Full<Bytes>>,
) -> Answer {
    let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(socket));
    let (mut calls, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    Answer::of(soon(calls.send_request(request)).await.unwrap()).await
}

impl Answer {
    pub async fn of(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let json = serde_json::from_slice(&soon(body.collect()).await.unwrap().to_bytes());
        Self { status: head.status.as_u16(), headers: head.headers, json: json.unwrap_or_default() }
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.json);
        self.json
    }

    /// Checks an error, and that its message has `cause` in it.
    #[track_caller]
    pub fn refused(self, status: u16, code: &str, cause: &str) -> Value {
        let error = self.expect(status);
        assert_eq!(error["code"], code, "{error}");
        assert!(error["message"].as_str().unwrap().contains(cause), "{error} lacks {cause:?}");
        error
    }
}

/// One field of each row of a list.
pub fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}
