//! The parsers of values that clap does not know.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::RangedU64ValueParser;
use http::uri::Authority;
use nova_star::ZoneBucket;
use rustls::pki_types::ServerName;

pub fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1 << 24)
}

pub fn duration(text: &str) -> Result<Duration> {
    const LONGEST: Duration = Duration::from_hours(366 * 24);
    let duration = humantime::parse_duration(text)?;
    ensure!(duration <= LONGEST, "the longest time is a year");
    Ok(duration)
}

pub fn socket_address(text: &str) -> Result<SocketAddr> {
    text.to_socket_addrs()?.min().context("the name has no address")
}

pub fn is_wildcard(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_unspecified()
}

pub fn server_name(text: &str) -> Result<ServerName<'static>> {
    Ok(text.to_owned().try_into()?)
}

pub fn host_and_port(text: &str) -> Result<String> {
    let authority = text.parse::<Authority>().ok().filter(|_| !text.contains('@'));
    let port = authority.and_then(|authority| authority.port_u16());
    ensure!(port.is_some_and(|port| port != 0), "expected a host and a port, such as star-1:8080");
    ensure!(!text.parse().is_ok_and(is_wildcard), "other stars cannot dial a wildcard address");
    Ok(text.to_owned())
}

pub fn zone_bucket(text: &str) -> Result<ZoneBucket> {
    match text.trim().split_once('=') {
        Some((zone, bucket)) if !zone.is_empty() && !bucket.is_empty() => {
            Ok(ZoneBucket { zone: zone.to_owned(), bucket: bucket.to_owned() })
        }
        _ => bail!("expected zone=bucket"),
    }
}
