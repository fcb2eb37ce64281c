//! A faulty network between a client and one server.

mod bandwidth;
mod relay;
mod tunnel;

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use self::bandwidth::Bandwidth;
use self::relay::Connection;
pub use self::tunnel::Tunnel;
use crate::hold::{Gate, Hold};
use crate::{ReservedAddress, Server};

/// A TCP proxy in front of one [`Server`]. Give a client its [`url`](Self::url), then break it.
///
/// It keeps TCP's promises: a connection's bytes arrive in order, so what is held also holds up
/// what follows it on that connection, and a connection that has lost bytes carries no more. It
/// reads plain RESP2; other traffic, such as TLS, passes and can be cut, but not held or counted by
/// request. Dropping the link closes its connections.
///
/// ```
/// # use seawall_tests::{Link, Server};
/// # use tokio::{io::AsyncWriteExt, net::TcpStream};
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// let server = Server::start().await;
/// let link = Link::start(&server).await;
/// let hold = link.hold_request("visits");
///
/// let mut client = TcpStream::connect(link.address()).await?;
/// client.write_all(b"*2\r\n$4\r\nINCR\r\n$6\r\nvisits\r\n").await?;
/// hold.held().await;
/// drop(client);
/// assert!(server.command(["GET", "visits"]).await.is_nil());
///
/// hold.finish().await;
/// assert_eq!(server.command(["GET", "visits"]).await.text(), "1");
/// # Ok(()) }
/// ```
pub struct Link {
    state: Arc<Mutex<State>>,
    url: String,
    _accepting: AbortOnDropHandle<()>,
    address: ReservedAddress,
}

/// What has crossed a [`Link`], a client's background traffic included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Connections accepted, those that a cut link closes at once included.
    pub connections: usize,
    /// Commands that clients have sent.
    pub requests: usize,
    /// Commands sent on a connection that was waiting for no reply, so a pipeline counts once.
    /// Connections that have subscribed are left out.
    pub round_trips: usize,
    /// Bytes that clients have sent.
    pub request_bytes: usize,
    /// Bytes passed on to clients.
    pub reply_bytes: usize,
}

struct State {
    target: SocketAddr,
    fault: Option<Fault>,
    latency: Duration,
    /// Towards the server, and back.
    bandwidth: Arc<[Bandwidth; 2]>,
    traps: Vec<(Matcher, Trap)>,
    connections: Vec<Weak<Connection>>,
    traffic: Traffic,
    replacements: Vec<(&'static str, &'static str)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Cut,
    BlackHole,
    SilentSubscribers,
}

struct Trap {
    stage: Stage,
    gate: Gate,
}

type Matcher = Box<dyn FnMut(&[u8]) -> bool + Send>;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Request,
    Reply,
}

impl Link {
    /// Starts a healthy link to `server`, on the current runtime.
    pub async fn start(server: &Server) -> Self {
        let address = ReservedAddress::new();
        let listener = TcpListener::bind(address.address()).await.expect("the port is reserved");
        let state = Arc::new(Mutex::new(State {
            target: server.address(),
            fault: None,
            latency: Duration::ZERO,
            bandwidth: Arc::default(),
            traps: Vec::new(),
            connections: Vec::new(),
            traffic: Traffic::default(),
            replacements: Vec::new(),
        }));
        Self {
            url: server.url_with("", &address.address().to_string()),
            _accepting: AbortOnDropHandle::new(tokio::spawn(relay::accept(
                listener,
                state.clone(),
            ))),
            state,
            address,
        }
    }

    /// The server's URL, with the link's address in place of its own.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// The link's host and port.
    pub fn address(&self) -> SocketAddr {
        self.address.address()
    }

    /// Closes the open connections, and each new one at once, until [`restore`](Self::restore).
    pub fn cut(&self) {
        self.state.lock().fault = Some(Fault::Cut);
        self.drop_connections();
    }

    /// Closes the open connections. New ones work. A held request still runs when it is released.
    pub fn drop_connections(&self) {
        self.each_connection(Connection::close);
    }

    /// Accepts connections and discards every byte, until [`restore`](Self::restore).
    pub fn black_hole(&self) {
        self.state.lock().fault = Some(Fault::BlackHole);
    }

    /// Discards the traffic of connections that have subscribed or go on to, until
    /// [`restore`](Self::restore). They stay open, and other connections work.
    pub fn silence_subscribers(&self) {
        self.state.lock().fault = Some(Fault::SilentSubscribers);
    }

    /// Discards, for good, the traffic of the connections that have subscribed so far. They stay
    /// open, and a new subscription works.
    pub fn silence_current_subscribers(&self) {
        self.each_connection(Connection::silence_if_subscribed);
    }

    /// Ends a cut, a black hole or a silence. A connection that has lost bytes stays open and
    /// silent, as behind a firewall that has forgotten it, so the client has to replace it.
    pub fn restore(&self) {
        self.state.lock().fault = None;
    }

    /// Delays each request, and so each round trip, by this much. Zero ends the delay.
    pub fn set_latency(&self, latency: Duration) {
        self.state.lock().latency = latency;
    }

    /// Limits each direction. The connections share it.
    ///
    /// # Panics
    /// If it is zero.
    pub fn set_bandwidth(&self, bytes_per_second: u64) {
        assert!(bytes_per_second > 0, "a link with no bandwidth is a black hole");
        self.state.lock().bandwidth.iter().for_each(|it| it.set(bytes_per_second));
    }

    /// From now on replaces a text, in requests and in replies, by another of the same length. That
    /// makes the server a mock of one that lacks a command, or that reports something else.
    pub fn replace(&self, text: &'static str, by: &'static str) {
        assert_eq!(text.len(), by.len(), "a frame must keep its length");
        self.state.lock().replacements.push((text, by));
    }

    /// Sends new connections to another server, as a moved DNS name does. Open ones stay.
    pub fn redirect(&self, server: &Server) {
        self.state.lock().target = server.address();
    }

    /// Holds the next request that contains `bytes`, before the server sees it. Once released it
    /// runs, even if its client has gone meanwhile.
    pub fn hold_request(&self, bytes: impl AsRef<[u8]>) -> Hold {
        self.hold_request_if(containing(bytes.as_ref().to_vec()))
    }

    /// Lets the next request that contains `bytes` run, and holds the reply to it.
    pub fn hold_reply(&self, bytes: impl AsRef<[u8]>) -> Hold {
        self.hold_reply_if(containing(bytes.as_ref().to_vec()))
    }

    /// As [`hold_request`](Self::hold_request), for the first request whose bytes satisfy
    /// `matches`. The function must not call the link.
    pub fn hold_request_if(&self, matches: impl FnMut(&[u8]) -> bool + Send + 'static) -> Hold {
        self.trap(Stage::Request, Box::new(matches))
    }

    /// As [`hold_reply`](Self::hold_reply), for the first request whose bytes satisfy `matches`.
    /// The function must not call the link.
    pub fn hold_reply_if(&self, matches: impl FnMut(&[u8]) -> bool + Send + 'static) -> Hold {
        self.trap(Stage::Reply, Box::new(matches))
    }

    /// The counts since the start or [`reset_traffic`](Self::reset_traffic).
    pub fn traffic(&self) -> Traffic {
        self.state.lock().traffic
    }

    /// Sets the counts back to zero.
    pub fn reset_traffic(&self) {
        self.state.lock().traffic = Traffic::default();
    }

    fn trap(&self, stage: Stage, matches: Matcher) -> Hold {
        let (hold, gate) = Hold::new();
        self.state.lock().traps.push((matches, Trap { stage, gate }));
        hold
    }

    fn each_connection(&self, action: fn(&Connection)) {
        let state = self.state.lock();
        for connection in state.connections.iter().filter_map(Weak::upgrade) {
            action(&connection);
        }
    }
}

impl State {
    fn rewrite(&self, frame: &mut [u8]) {
        for (text, by) in &self.replacements {
            while let Some(at) = frame.windows(text.len()).position(|it| it == text.as_bytes()) {
                frame[at..at + by.len()].copy_from_slice(by.as_bytes());
            }
        }
    }

    fn spring_trap(&mut self, request: &[u8]) -> Option<Trap> {
        self.traps.retain(|(_, trap)| trap.gate.is_armed());
        let index = self.traps.iter_mut().position(|(matches, _)| matches(request))?;
        Some(self.traps.remove(index).1)
    }
}

fn containing(needle: Vec<u8>) -> impl FnMut(&[u8]) -> bool + Send + 'static {
    move |request| needle.is_empty() || request.windows(needle.len()).any(|part| part == needle)
}
