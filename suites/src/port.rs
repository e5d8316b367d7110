//! Loopback ports that stay ours while their server is down.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the ephemeral range, so no outgoing connection takes a port between a kill and a restart.
const PORTS: Range<u16> = 20_000..32_000;

/// A free TCP port. Holding the UDP port of that number keeps other test processes off it.
pub struct Port {
    address: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let claim = |_| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, rand::random_range(PORTS)));
            let claim = UdpSocket::bind(address).ok()?;
            TcpListener::bind(address).ok().map(|_| Self { address, _claim: claim })
        };
        (0..100).find_map(claim).context("found no free port: is loopback up?")
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
