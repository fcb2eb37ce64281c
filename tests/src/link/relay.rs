//! Carries a link's connections, one request or reply at a time.
//!
//! Each connection has three loops: reading requests, sending them on, and returning replies.
//! Reading is apart from sending so that latency does not add up along a pipeline, and so that a
//! held request outlives its client.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use redis_protocol::resp2::decode::decode_range;
use tokio::io::AsyncReadExt;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Bandwidth, Fault, Stage, State, Trap};

/// Requests read and not yet sent on, for one connection.
const BACKLOG: usize = 65_536;

pub(super) async fn accept(listener: TcpListener, link: Arc<Mutex<State>>) {
    let mut relays = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.expect("the link accepts a connection");
        while relays.try_join_next().is_some() {}
        let mut state = link.lock();
        state.traffic.connections += 1;
        if state.fault == Some(Fault::Cut) {
            continue;
        }
        let connection = Arc::new(Connection {
            link: link.clone(),
            closed: CancellationToken::new(),
            subscribed: AtomicBool::new(false),
            silent: AtomicBool::new(false),
            unanswered: Mutex::default(),
        });
        state.connections.retain(|connection| connection.strong_count() > 0);
        state.connections.push(Arc::downgrade(&connection));
        relays.spawn(connection.relay(client, state.target));
    }
}

pub(super) struct Connection {
    link: Arc<Mutex<State>>,
    /// Ends the client's side. The server's side ends once the requests already read have run.
    closed: CancellationToken,
    subscribed: AtomicBool,
    silent: AtomicBool,
    /// One item for each request that awaits its reply, oldest first.
    unanswered: Mutex<VecDeque<Option<Arc<Trap>>>>,
}

struct Request {
    bytes: Vec<u8>,
    due: Option<Instant>,
    trap: Option<Arc<Trap>>,
}

impl Connection {
    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    pub(super) fn silence_if_subscribed(&self) {
        self.silent.fetch_or(self.subscribed.load(SeqCst), SeqCst);
    }

    async fn relay(self: Arc<Self>, client: TcpStream, target: SocketAddr) {
        let Ok(server) = TcpStream::connect(target).await else { return };
        if client.set_nodelay(true).and(server.set_nodelay(true)).is_err() {
            return;
        }
        let (from_client, to_client) = client.into_split();
        let (from_server, to_server) = server.into_split();
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let bandwidth = self.link.lock().bandwidth.clone();
        tokio::join!(
            self.closed.run_until_cancelled(self.read_requests(Frames::new(from_client), sender)),
            send_requests(receiver, to_server, &bandwidth[0]),
            self.return_replies(Frames::new(from_server), to_client, &bandwidth[1]),
        );
    }

    async fn read_requests(&self, mut client: Frames, requests: mpsc::Sender<Request>) {
        while let Some(bytes) = client.next().await {
            if let Some(request) = self.admit(bytes)
                && requests.send(request).await.is_err()
            {
                return;
            }
        }
    }

    fn admit(&self, mut bytes: Vec<u8>) -> Option<Request> {
        self.subscribed.fetch_or(is_subscription(&bytes), SeqCst);
        let mut link = self.link.lock();
        link.rewrite(&mut bytes);
        link.traffic.requests += 1;
        link.traffic.request_bytes += bytes.len();
        if self.loses_bytes(&link) {
            return None;
        }
        let trap = link.spring_trap(&bytes).map(Arc::new);
        let mut unanswered = self.unanswered.lock();
        if unanswered.is_empty() && !self.subscribed.load(SeqCst) {
            link.traffic.round_trips += 1;
        }
        unanswered.push_back(trap.clone());
        let due = (!link.latency.is_zero()).then(|| Instant::now() + link.latency);
        Some(Request { bytes, due, trap })
    }

    async fn return_replies(
        &self,
        mut server: Frames,
        mut client: OwnedWriteHalf,
        bandwidth: &Bandwidth,
    ) {
        let returning = async {
            while let Some(mut reply) = server.next().await {
                self.link.lock().rewrite(&mut reply);
                let trap = self.unanswered.lock().pop_front().flatten();
                if let Some(trap) = trap.as_ref().filter(|trap| trap.stage == Stage::Reply) {
                    trap.gate.pass().await;
                }
                if self.delivers(&reply) && bandwidth.write(&mut client, &reply).await.is_err() {
                    return;
                }
            }
        };
        self.closed.run_until_cancelled(returning).await;
        self.close();
        drop(client);
        // Requests that run late are finished when the server has answered them.
        while server.next().await.is_some() {
            self.unanswered.lock().pop_front();
        }
    }

    fn delivers(&self, reply: &[u8]) -> bool {
        let mut link = self.link.lock();
        let delivers = !self.loses_bytes(&link);
        if delivers {
            link.traffic.reply_bytes += reply.len();
        }
        delivers
    }

    fn loses_bytes(&self, link: &State) -> bool {
        let now = match link.fault {
            Some(Fault::Cut | Fault::BlackHole) => true,
            Some(Fault::SilentSubscribers) => self.subscribed.load(SeqCst),
            None => false,
        };
        self.silent.fetch_or(now, SeqCst) || now
    }
}

async fn send_requests(
    mut requests: mpsc::Receiver<Request>,
    mut server: OwnedWriteHalf,
    bandwidth: &Bandwidth,
) {
    while let Some(request) = requests.recv().await {
        if let Some(due) = request.due {
            sleep_until(due).await;
        }
        if let Some(trap) = request.trap.filter(|trap| trap.stage == Stage::Request) {
            trap.gate.pass().await;
        }
        if bandwidth.write(&mut server, &request.bytes).await.is_err() {
            return;
        }
    }
}

/// Whether the command, which is a request's third line, is one of the `SUBSCRIBE` family.
fn is_subscription(request: &[u8]) -> bool {
    request.split(|&byte| byte == b'\n').nth(2).is_some_and(|command| {
        ["subscribe", "ssubscribe", "psubscribe"]
            .iter()
            .any(|name| command.trim_ascii_end().eq_ignore_ascii_case(name.as_bytes()))
    })
}

/// A stream cut into whole requests or replies.
struct Frames {
    stream: OwnedReadHalf,
    buffer: Vec<u8>,
    start: usize,
    /// The stream is not RESP2, and passes in whatever pieces it arrives.
    opaque: bool,
}

impl Frames {
    fn new(stream: OwnedReadHalf) -> Self {
        Self { stream, buffer: Vec::new(), start: 0, opaque: false }
    }

    /// The next frame, or `None` when the stream ends. Dropping the future loses nothing.
    async fn next(&mut self) -> Option<Vec<u8>> {
        loop {
            if let Some(length) = self.frame_length() {
                self.start += length;
                return Some(self.buffer[self.start - length..self.start].to_vec());
            }
            self.buffer.drain(..self.start);
            self.start = 0;
            self.buffer.reserve(64 * 1024);
            self.stream.read_buf(&mut self.buffer).await.ok().filter(|&read| read > 0)?;
        }
    }

    fn frame_length(&mut self) -> Option<usize> {
        let unread = &self.buffer[self.start..];
        if unread.is_empty() {
            return None;
        }
        if !self.opaque
            && let Ok(frame) = decode_range(unread)
        {
            return frame.map(|(_, length)| length);
        }
        self.opaque = true;
        Some(unread.len())
    }
}
