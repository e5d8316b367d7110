//! Finds a request's token, and leaves the star's verdict on it for the handler.

use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::http::uri::PathAndQuery;
use hyper::{Method, Request, Uri};
use nova_model::{Error, Result};
use nova_star::Star;

use crate::framing::LINK_PATH;

const PARAMETER: &str = "access_token";
/// A GET under one of these is a read, and may have its token in the URL.
const READS: [&str; 5] = ["/v1/records/", "/v1/tail/", "/v1/plan/", "/v1/streams/", "/v1/buckets"];

/// Every path but these needs a token, whether or not it has a route. A peer's link starts with a
/// proof of its own.
fn is_open(path: &str) -> bool {
    matches!(path, "/healthz" | "/readyz" | LINK_PATH)
}

pub(super) fn is_read(method: &Method, path: &str) -> bool {
    matches!(*method, Method::GET | Method::HEAD)
        && READS.iter().any(|start| path.starts_with(start))
}

/// Gives the request a [`nova_star::Access`] as an extension. It takes the token out, so that no
/// error or log line about the request can have it.
pub(super) async fn authenticate<B>(star: &Star, request: &mut Request<B>) -> Result<()> {
    if is_open(request.uri().path()) {
        return Ok(());
    }
    let header = request.headers_mut().remove(AUTHORIZATION);
    let in_header = header.as_ref().and_then(bearer);
    let in_url = take_from_url(request.uri_mut());
    let in_url = in_url.filter(|_| in_header.is_none() && star.settings().root_token.is_some());

    // URLs end up in histories and in the logs of proxies.
    let only_in_header =
        |what| Error::unauthenticated(format!("{what}: send it as `Authorization: Bearer TOKEN`"));
    if in_url.is_some() && !is_read(request.method(), request.uri().path()) {
        return Err(only_in_header("only a read takes its token as ?access_token="));
    }
    let access = star.authenticate(in_header.or(in_url.as_deref())).await?;
    if in_url.is_some() && access.token().is_none() {
        return Err(only_in_header("the root token is not taken as ?access_token="));
    }
    request.extensions_mut().insert(access);
    Ok(())
}

/// The token in the value of an `Authorization` header.
pub fn bearer(header: &HeaderValue) -> Option<&str> {
    let (scheme, token) = header.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// The other parameters keep their bytes.
fn take_from_url(uri: &mut Uri) -> Option<String> {
    let token_in = |pair: &str| {
        let (name, value) = form_urlencoded::parse(pair.as_bytes()).next()?;
        (name == PARAMETER).then(|| value.into_owned())
    };
    let pairs = uri.query()?.split('&');
    let token = pairs.clone().find_map(token_in)?;
    let others: Vec<_> = pairs.filter(|pair| token_in(pair).is_none()).collect();
    let rest = PathAndQuery::try_from(format!("{}?{}", uri.path(), others.join("&")));
    *uri = rest.ok()?.into();
    Some(token)
}
