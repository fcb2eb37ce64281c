//! What the transport needs from the network: connections that carry requests to one server.
//!
//! The transport sets every deadline, follows redirects and reconnects. An implementation does
//! none of that, and sends each request at most once.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use tokio::time::timeout;

use super::{Address, Failure, Request, Value};

/// Opens connections. Both methods must end in bounded time, also if the server is silent.
///
/// The transport asks a new connection to a primary for `HELLO 2`, `INFO server`, `INFO replication`,
/// `CLUSTER INFO` (in a Cluster) and `TIME`, and repeats `TIME` and `INFO replication` as its ping.
/// It keeps two connections to each primary, which it finds with `CLUSTER SLOTS` or `SENTINEL`.
/// `MGET` may be refused.
#[async_trait]
pub trait Network: Send + Sync + 'static {
    /// Connects and logs in.
    async fn open(&self, address: &Address) -> Result<Box<dyn Connection>, Failure>;

    /// Connects, and returns once the server has processed a `SUBSCRIBE` to the channels.
    /// No request is sent on this connection.
    async fn subscribe(
        &self,
        address: &Address,
        channels: Vec<String>,
    ) -> Result<(Box<dyn Connection>, Messages), Failure>;
}

/// The payloads that arrive on a subscribed connection, in order. The stream ends rather than skip
/// one. It need not end when its connection does.
pub type Messages = BoxStream<'static, Bytes>;

/// One connection to one server. It never reopens, and dropping it closes it.
///
/// Many tasks send at once. The server runs their requests in the order in which the futures were
/// first polled, and may run one whose future has been dropped since.
#[async_trait]
pub trait Connection: Send + Sync {
    /// Sends a request and waits for its reply. An error reply is [`Failure::Server`]. If the
    /// connection ends meanwhile, this fails with [`Failure::Lost`]. If it has ended already, this
    /// may fail or never return.
    async fn send(&self, request: Request) -> Result<Value, Failure>;

    /// As [`send`](Self::send), with one result for each request, or one failure for them all.
    /// If there are exactly two, such as `ASKING` and a command, no other comes between them.
    async fn send_all(
        &self,
        requests: Vec<Request>,
    ) -> Result<Vec<Result<Value, Failure>>, Failure>;

    /// False once either side has closed the connection.
    fn is_open(&self) -> bool;

    /// Waits until the connection is not open, and returns the first cause. Many tasks may wait.
    async fn ended(&self) -> Failure;

    /// Ends the connection. Requests in flight fail, and those not yet written are discarded.
    fn close(&self, cause: Failure);
}

impl dyn Connection {
    /// Sends a request of the transport's own, and waits for `limit` at most.
    pub(super) async fn ask(
        &self,
        name: &'static str,
        args: &[&str],
        limit: Duration,
    ) -> Result<Value, Failure> {
        let reply = timeout(limit, self.send(Request::new(name, args)));
        tokio::select! {
            biased;
            reply = reply => reply.unwrap_or(Err(Failure::Timeout)),
            cause = self.ended() => Err(cause),
        }
    }
}
