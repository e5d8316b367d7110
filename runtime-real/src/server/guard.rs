//! Keeps web pages away from a star that takes no tokens.
//!
//! A page's own requests carry an `Origin`. A page that rebinds its name to loopback sends no
//! `Origin`, but its name is in `Host`. A star with tokens needs neither test, since a browser never
//! adds a token by itself, and behind a load balancer it could pass neither.

use std::net::IpAddr;

use hyper::Request;
use hyper::header::{HOST, ORIGIN};
use hyper::http::uri::Authority;
use nova_model::{Error, Result};

pub(super) struct Guard {
    advertised: Option<Authority>,
    takes_tokens: bool,
}

impl Guard {
    pub fn new(advertise: &str, takes_tokens: bool) -> Self {
        Self { advertised: advertise.parse().ok(), takes_tokens }
    }

    pub fn check<B>(&self, request: &Request<B>) -> Result<()> {
        if self.takes_tokens {
            return Ok(());
        }
        if let Some(origin) = request.headers().get(ORIGIN) {
            let message = format!("the Origin {origin:?} may not call this star");
            return Err(Error::forbidden(message));
        }
        let in_uri = request.uri().authority().map(|authority| authority.as_str().as_bytes());
        let in_headers = request.headers().get_all(HOST).into_iter().map(|host| host.as_bytes());
        match in_uri.into_iter().chain(in_headers).find(|host| !self.is_own(host)) {
            None => Ok(()),
            Some(host) => Err(Error::forbidden(format!(
                "the Host \"{}\" is not this star: use localhost, a loopback address or the \
                     --advertise name",
                host.escape_ascii()
            ))),
        }
    }

    /// Any port will do, since a tunnel or a proxy may have changed it.
    fn is_own(&self, authority: &[u8]) -> bool {
        let Ok(authority) = Authority::try_from(authority) else { return false };
        let host = authority.host();
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.to_canonical().is_loopback())
            || host.eq_ignore_ascii_case("localhost")
            || self.advertised.as_ref().is_some_and(|own| host.eq_ignore_ascii_case(own.host()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advertised_name_passes_in_the_uri_and_in_the_header() {
        let guard = Guard::new("star.test:8080", false);
        let passes = |uri, host| {
            guard.check(&Request::get(uri).header(HOST, host).body(()).unwrap()).is_ok()
        };
        assert!(passes("/", "Star.test"));
        assert!(passes("http://star.test:8080/", "localhost"));
        assert!(!passes("http://page.test/", "star.test"));
        assert!(!passes("http://star.test/", "star.test@page.test"));
    }
}
