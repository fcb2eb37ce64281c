//! One client's way to the servers.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fastrand::Rng;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use seawall::{Client, ClientBuilder};
use seawall_checker::plan::NAMESPACE;

use seawall_l2_redis::transport::{
    self, Address, Connection as _, Failure, Messages, Network, Request,
};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::connection::Connection;
use super::path::{LinkFault, Path};
use super::world::{Process, World};
use crate::redis::server_of;

/// How long an attempt to connect waits for a silent server.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);

/// The network between one client and all the servers. Clones share it.
///
/// It starts with a round trip of 1 ms, no jitter and unlimited bandwidth.
#[derive(Clone)]
pub struct Link {
    world: Arc<World>,
    path: Arc<Mutex<Path>>,
}

impl Link {
    pub(crate) fn new(world: Arc<World>, rng: Rng) -> Self {
        Self { world, path: Arc::new(Mutex::new(Path::new(rng))) }
    }

    /// Starts a client that reaches the servers by this link. All have the same namespace.
    pub fn client(&self) -> ClientBuilder {
        let url = self.world.with_cluster(|cluster| cluster.url());
        Client::builder(NAMESPACE).redis(url).simulated(Arc::new(self.clone()))
    }

    /// Sets the round trip, which timers round up to whole milliseconds.
    pub fn set_latency(&self, round_trip: Duration) {
        self.path.lock().set_latency(round_trip);
    }

    /// Adds up to this much, at random, to each way of each round trip.
    pub fn set_jitter(&self, jitter: Duration) {
        self.path.lock().set_jitter(jitter);
    }

    /// Limits each direction. The client's connections share it.
    ///
    /// # Panics
    /// If it is zero.
    pub fn set_bandwidth(&self, bytes_per_second: u64) {
        assert!(bytes_per_second > 0, "a link with no bandwidth is a LinkFault::BlackHole");
        self.path.lock().set_bandwidth(bytes_per_second);
    }

    /// Breaks the link, in place of any earlier fault.
    pub fn inject(&self, fault: LinkFault) {
        self.set_fault(Some((fault, None)));
    }

    /// As [`inject`](Self::inject), but only towards one shard.
    pub fn inject_towards(&self, shard: usize, fault: LinkFault) {
        self.set_fault(Some((fault, Some(shard))));
    }

    /// Ends the fault.
    pub fn mend(&self) {
        self.set_fault(None);
    }

    /// Resets the connections that are open now.
    pub fn drop_connections(&self) {
        self.world.reset_sockets(|socket| socket.is_on(&self.path));
    }

    fn set_fault(&self, fault: Option<(LinkFault, Option<usize>)>) {
        self.path.lock().set_fault(fault);
        self.world.reset_sockets(|socket| {
            socket.is_on(&self.path)
                && (socket.has_lost_a_reply() || socket.fault() == Some(LinkFault::Cut))
        });
    }

    /// Connects, and waits for the reply to the first request.
    async fn connect(
        &self,
        address: &Address,
        first: Request,
        on_message: impl FnMut(Bytes) + Send + 'static,
    ) -> Result<Box<dyn transport::Connection>, Failure> {
        let server = server_of(&address.to_string()).filter(|server| {
            self.world.process(*server).0 != Process::Dead
                && self.path.lock().fault_towards(*server) != Some(LinkFault::Cut)
        });
        let server = server.ok_or_else(|| Failure::Lost("connection refused".to_owned()))?;
        let connection = Connection::open(&self.world, self.path.clone(), server, on_message);
        timeout(CONNECT_TIMEOUT, connection.send(first)).await.map_err(|_| Failure::Timeout)??;
        Ok(Box::new(connection))
    }
}

#[async_trait]
impl Network for Link {
    async fn open(&self, address: &Address) -> Result<Box<dyn transport::Connection>, Failure> {
        self.connect(address, Request { name: "PING", args: Vec::new() }, drop).await
    }

    async fn subscribe(
        &self,
        address: &Address,
        channels: Vec<String>,
    ) -> Result<(Box<dyn transport::Connection>, Messages), Failure> {
        let args = channels.into_iter().map(Bytes::from).collect();
        let (sender, mut receiver) = mpsc::unbounded_channel::<Bytes>();
        let on_message = move |message| drop(sender.send(message));
        let request = Request { name: "SUBSCRIBE", args };
        let connection = self.connect(address, request, on_message).await?;

        let messages = stream::poll_fn(move |context| receiver.poll_recv(context));
        Ok((connection, messages.boxed()))
    }
}
