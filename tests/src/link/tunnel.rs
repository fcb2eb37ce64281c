//! A proxy that knows no protocol, for servers other than Redis.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{self, AsyncReadExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::bandwidth::Bandwidth;
use crate::ReservedAddress;

/// Carries bytes between clients and a server. Dropping it closes its connections.
pub struct Tunnel {
    address: ReservedAddress,
    state: Arc<State>,
    _accepting: AbortOnDropHandle<()>,
}

struct State {
    target: Mutex<SocketAddr>,
    /// Towards the server, and back.
    bandwidth: [Bandwidth; 2],
    replacement: Mutex<Option<(&'static str, &'static str)>>,
    is_stalled: watch::Sender<bool>,
}

impl Tunnel {
    /// Listens on a port of its own.
    pub async fn start(target: SocketAddr) -> Self {
        let address = ReservedAddress::new();
        let listener = TcpListener::bind(address.address()).await.expect("the port is reserved");
        let state = Arc::new(State {
            target: Mutex::new(target),
            bandwidth: Default::default(),
            replacement: Mutex::default(),
            is_stalled: watch::Sender::default(),
        });
        let _accepting = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&state).accept(listener)));
        Self { address, state, _accepting }
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address.address()
    }

    /// Leads new connections to another server.
    pub fn redirect(&self, target: SocketAddr) {
        *self.state.target.lock() = target;
    }

    /// Limits each direction, for all connections together.
    pub fn set_bandwidth(&self, bytes_per_second: u64) {
        self.state.bandwidth.iter().for_each(|it| it.set(bytes_per_second));
    }

    /// Holds up every byte, in both directions, or lets them go on. No connection is closed.
    pub fn stall(&self, is_stalled: bool) {
        self.state.is_stalled.send_replace(is_stalled);
    }

    /// Replaces a text by another of the same length, in both directions, wherever one read has it whole.
    pub fn replace(&self, text: &'static str, by: &'static str) {
        assert_eq!(text.len(), by.len());
        *self.state.replacement.lock() = Some((text, by));
    }
}

impl State {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut relays = JoinSet::new();
        loop {
            let (client, _) = listener.accept().await.expect("the tunnel accepts a connection");
            while relays.try_join_next().is_some() {}
            relays.spawn(Arc::clone(&self).relay(client));
        }
    }

    async fn relay(self: Arc<Self>, client: TcpStream) -> io::Result<()> {
        let target = *self.target.lock();
        let server = TcpStream::connect(target).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((from_client, to_client), (from_server, to_server)) =
            (client.into_split(), server.into_split());
        tokio::select! {
            ended = self.carry(from_client, to_server, &self.bandwidth[0]) => ended,
            ended = self.carry(from_server, to_client, &self.bandwidth[1]) => ended,
        }
    }

    async fn carry(
        &self,
        mut from: OwnedReadHalf,
        mut to: OwnedWriteHalf,
        limit: &Bandwidth,
    ) -> io::Result<()> {
        let (mut bytes, mut is_stalled) =
            (Vec::with_capacity(64 << 10), self.is_stalled.subscribe());
        while from.read_buf(&mut bytes).await? > 0 {
            is_stalled.wait_for(|it| !it).await.map_err(io::Error::other)?;
            let replacement = *self.replacement.lock();
            while let Some((text, by)) = replacement
                && let Some(start) = bytes.windows(text.len()).position(|it| it == text.as_bytes())
            {
                bytes[start..][..by.len()].copy_from_slice(by.as_bytes());
            }
            limit.write(&mut to, &bytes).await?;
            bytes.clear();
        }
        Ok(())
    }
}
