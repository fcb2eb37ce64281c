//! What the two ends of one connection share.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use seawall_l2_redis::transport::Failure;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::path::{Direction, LinkFault, Path};
use crate::redis::Reply;

/// What a server sends.
pub(super) enum Output {
    Replies(Vec<Reply>, oneshot::Sender<Vec<Reply>>),
    Message(Bytes),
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

    pub(super) fn arrival(&self, direction: Direction, size: impl FnOnce() -> usize) -> Instant {
        self.path.lock().arrival(direction, size)
    }

    pub(super) fn send_to_client(&self, output: Output) {
        let arrival = self.arrival(Direction::ToClient, || match &output {
            Output::Replies(replies, _) => replies.iter().map(Reply::size).sum(),
            Output::Message(message) => message.len(),
        });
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

pub(super) fn reset() -> Failure {
    Failure::Lost("connection reset".to_owned())
}
