//! Loopback ports that stay ours while nothing listens on them.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below the ephemeral range, so the kernel never gives one of these to an outgoing connection.
const PORTS: Range<u16> = 17_000..26_000;

/// An address on 127.0.0.1 where nothing listens yet, and that no other test can take.
///
/// Start a server on it later with [`ServerBuilder::at`](crate::ServerBuilder::at).
#[derive(Debug)]
pub struct ReservedAddress {
    address: SocketAddr,
    /// The UDP port of the same number is the lock on the TCP port. It holds across processes and
    /// server restarts, and the kernel frees it however the test ends.
    _claim: UdpSocket,
}

impl ReservedAddress {
    /// Reserves a free port.
    pub fn new() -> Self {
        (0..1000)
            .find_map(|_| Self::claim(fastrand::u16(PORTS)).ok())
            .expect("no free port on loopback")
    }

    fn claim(port: u16) -> std::io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let claim = UdpSocket::bind(address)?;
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self { address, _claim: claim })
    }

    /// The host and port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// `redis://127.0.0.1:port`.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }
}

impl Default for ReservedAddress {
    fn default() -> Self {
        Self::new()
    }
}
