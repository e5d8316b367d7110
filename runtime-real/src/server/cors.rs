//! The web pages that may call a star, and what their browsers need to be told.

use std::str::FromStr;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use hyper::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, HeaderValue, ORIGIN, VARY,
};
use hyper::{HeaderMap, Method, StatusCode};
use nova_model::Error;
use url::Url;

use super::http::Failure;

const METHODS: &str = "GET, POST, PUT, PATCH, DELETE";
/// The longest that Chromium remembers a preflight.
const PREFLIGHT_SECONDS: u32 = 7200;

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Any,
    /// As a browser writes it: in lower case, and without a default port.
    Exactly(String),
}

#[derive(Clone, Debug, Default)]
pub struct Origins(pub Vec<Origin>);

/// Marks a request whose `Origin` was listed.
#[derive(Clone, Copy)]
pub(super) struct FromPage;

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim() == "*" {
            return Ok(Self::Any);
        }
        let origin = Url::parse(text).ok().filter(|_| !text.contains('*')).and_then(|url| {
            let origin = url.origin().ascii_serialization();
            (url.as_str().strip_suffix('/') == Some(&origin)).then_some(origin)
        });
        origin.map(Self::Exactly).ok_or("expected * or an origin, such as https://app.example.com")
    }
}

impl Origins {
    fn lists(&self, origin: &HeaderValue) -> bool {
        self.0.iter().any(|listed| match listed {
            Origin::Any => true,
            Origin::Exactly(listed) => origin == listed,
        })
    }

    /// The answer, if the request is a preflight. A browser sends no token with one.
    pub(super) fn preflight(&self, request: &Request) -> Option<Response> {
        let asked = request.headers();
        if request.method() != Method::OPTIONS || !asked.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
        {
            return None;
        }
        let origin = asked.get(ORIGIN)?;
        if !self.lists(origin) {
            let message = format!("the Origin {origin:?} is not among this star's --cors-origins");
            return Some(Failure(Error::forbidden(message)).into_response());
        }
        let mut headers = HeaderMap::new();
        self.share(Some(origin.clone()), &mut headers);
        headers.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static(METHODS));
        headers.insert(ACCESS_CONTROL_MAX_AGE, PREFLIGHT_SECONDS.into());
        for names in asked.get_all(ACCESS_CONTROL_REQUEST_HEADERS) {
            headers.append(ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
        }
        Some((StatusCode::NO_CONTENT, headers).into_response())
    }

    /// Takes a listed `Origin` out of the request, so that the guard sees only unlisted ones.
    pub(super) fn admit(&self, request: &mut Request) -> Option<HeaderValue> {
        request.headers().get(ORIGIN).filter(|origin| self.lists(origin))?;
        request.extensions_mut().insert(FromPage);
        request.headers_mut().remove(ORIGIN)
    }

    /// Lets the page that was admitted read the response, whatever its status.
    pub(super) fn share(&self, page: Option<HeaderValue>, response: &mut HeaderMap) {
        if !self.0.is_empty() {
            response.append(VARY, ORIGIN.into());
        }
        if let Some(origin) = page {
            response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            response.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_kept_as_a_browser_writes_it() {
        for (given, written) in [
            ("https://App.Example.com:443/", "https://app.example.com"),
            (" http://localhost:3000", "http://localhost:3000"),
            ("http://[::1]:80", "http://[::1]"),
            ("https://bücher.example", "https://xn--bcher-kva.example"),
        ] {
            assert_eq!(given.parse(), Ok(Origin::Exactly(written.into())));
        }
        for wrong in ["", "null", "a.test", "a.test:80", "https://a.test/app", "https://*.a.test"] {
            assert!(wrong.parse::<Origin>().is_err(), "{wrong}");
        }
    }
}
