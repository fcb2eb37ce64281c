//! What the two ends of one connection share.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use seawall_l2_redis::transport::Failure;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::path::{Direction, LinkFault, Path};
use crate::redis::Reply;

/// What a server sends.
pub(super) enum Output {
    Replies(Vec<Reply>, oneshot::Sender<Vec<Reply>>),
    Message(Bytes),
}

impl Output {
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Replies(replies, _) => replies.iter().map(Reply::size).sum(),
            Self::Message(message) => message.len(),
        }
    }
}

pub(super) struct Socket {
    path: Arc<Mutex<Path>>,
    server: usize,
    /// The outputs on their way, each with the time of its arrival.
    outputs: mpsc::UnboundedSender<(Instant, Output)>,
    channels: OnceLock<Vec<Bytes>>,
    lost_a_reply: AtomicBool,
    cause: OnceLock<Failure>,
    closed: CancellationToken,
}

impl Socket {
    pub(super) fn new(
        path: Arc<Mutex<Path>>,
        server: usize,
        outputs: mpsc::UnboundedSender<(Instant, Output)>,
    ) -> Self {
        Self {
            path,
            server,
            outputs,
            channels: OnceLock::new(),
            lost_a_reply: AtomicBool::new(false),
            cause: OnceLock::new(),
            closed: CancellationToken::new(),
        }
    }

    pub(super) fn server(&self) -> usize {
        self.server
    }

    pub(super) fn is_on(&self, path: &Arc<Mutex<Path>>) -> bool {
        Arc::ptr_eq(&self.path, path)
    }

    pub(super) fn fault(&self) -> Option<LinkFault> {
        self.path.lock().fault_towards(self.server)
    }

    pub(super) fn arrival(&self, direction: Direction) -> Instant {
        self.path.lock().arrival(direction)
    }

    /// Waits for the last byte of something whose first byte is due at `arrival`. It takes the
    /// bandwidth a packet at a time, so that connections share it as they do under TCP.
    pub(super) async fn receive(
        &self,
        direction: Direction,
        arrival: Instant,
        size: impl FnOnce() -> usize,
    ) {
        arrive(arrival).await;
        let mut left = if self.path.lock().is_limited() { size() } else { 0 };
        while left > 0 {
            let packet = left.min(self.path.lock().packet_bytes());
            // The timer has rounded the last packet's end up, and that time was not idle.
            let start = arrival.max(Instant::now() - Duration::from_millis(1));
            let end = self.path.lock().book(direction, start, packet);
            arrive(end).await;
            left -= packet;
        }
    }

    pub(super) fn send_to_client(&self, output: Output) {
        let arrival = self.arrival(Direction::ToClient);
        // It fails only if the connection is closed.
        let _ = self.outputs.send((arrival, output));
    }

    pub(super) fn subscribe(&self, channels: Vec<Bytes>) {
        self.channels.set(channels).expect("a connection subscribes once");
    }

    pub(super) fn listens_to(&self, channel: &Bytes) -> bool {
        self.channels.get().is_some_and(|channels| channels.contains(channel))
    }

    pub(super) fn lose_a_reply(&self) {
        self.lost_a_reply.store(true, Relaxed);
    }

    pub(super) fn has_lost_a_reply(&self) -> bool {
        self.lost_a_reply.load(Relaxed)
    }

    pub(super) fn is_open(&self) -> bool {
        self.cause.get().is_none()
    }

    pub(super) fn close(&self, cause: Failure) {
        self.cause.get_or_init(|| cause);
        self.closed.cancel();
    }

    pub(super) async fn ended(&self) -> Failure {
        self.closed.cancelled().await;
        self.cause.get().cloned().expect("it is set before the token is cancelled")
    }
}

async fn arrive(arrival: Instant) {
    if arrival > Instant::now() {
        sleep_until(arrival).await;
    }
}

pub(super) fn reset() -> Failure {
    Failure::Lost("connection reset".to_owned())
}
