//! Plain HTTP/1 requests. Nothing is retried, and no proxy setting is read.

use anyhow::{Result, bail};
use bytes::Bytes;
use http_body_util::{BodyDataStream, BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Method, Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

/// A pool of connections. Clones share it.
#[derive(Clone)]
pub struct Http {
    client: Client<HttpConnector, Full<Bytes>>,
    token: Option<String>,
}

impl Default for Http {
    fn default() -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self { client: Client::builder(TokioExecutor::new()).build(connector), token: None }
    }
}

impl Http {
    /// It sends the token with every request.
    pub fn with_token(token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..Self::default() }
    }

    async fn begin(&self, mut request: Request<Bytes>) -> Result<Response<Incoming>> {
        if let Some(token) = &self.token {
            request.headers_mut().insert("authorization", format!("Bearer {token}").parse()?);
        }
        Ok(self.client.request(request.map(Full::new)).await?)
    }

    /// The answer, whatever its status.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let (head, body) = self.begin(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }

    /// The body of a 2xx answer. Any other is an error.
    async fn accepted(&self, request: Request<Bytes>) -> Result<Incoming> {
        let asked = format!("{} {}", request.method(), request.uri());
        let (head, body) = self.begin(request).await?.into_parts();
        if !head.status.is_success() {
            let body = body.collect().await?.to_bytes();
            bail!("{asked}: {} {}", head.status, String::from_utf8_lossy(&body));
        }
        Ok(body)
    }

    /// The body of a 2xx answer, as it comes.
    pub async fn stream(&self, request: Request<Bytes>) -> Result<BodyDataStream<Incoming>> {
        Ok(self.accepted(request).await?.into_data_stream())
    }

    /// The whole body of a 2xx answer.
    pub async fn succeed(&self, request: Request<Bytes>) -> Result<Bytes> {
        Ok(self.accepted(request).await?.collect().await?.to_bytes())
    }

    pub async fn call(&self, method: Method, url: &str, body: impl Into<Bytes>) -> Result<Bytes> {
        let body = body.into();
        let request = Request::builder().method(method).uri(url);
        self.succeed(request.header("content-length", body.len()).body(body)?).await
    }

    pub async fn get(&self, url: &str) -> Result<Bytes> {
        self.call(Method::GET, url, Bytes::new()).await
    }

    pub async fn post(&self, url: &str, body: impl Into<Bytes>) -> Result<Bytes> {
        self.call(Method::POST, url, body).await
    }
}
