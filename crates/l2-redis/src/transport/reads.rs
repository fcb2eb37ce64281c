//! Single reads that are issued at about the same moment go to their node as one group.
//!
//! One timer, one command and one write to the socket for a group cost far less than one of each
//! for every read. Nobody waits for a group to fill: it is sent as soon as the tasks that were ready
//! to run have had their turn. A task of its own sends it, so a reader that is cancelled takes
//! nothing from the others. A read never joins a group that has been sent, so it sees every write
//! that was confirmed before it began.
//!
//! A node has one open group, of at most [`MAX_READS`]. A sent group ends within a command timeout,
//! and each of its keys counts towards the link's bound on commands in flight.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::yield_now;
use tokio::time::Instant;

use super::dispatch::follow;
use super::node::Node;
use super::routes::Router;
use super::{Command, Failure, Fault, Reply, Value};

/// Several short groups keep Redis and this process busy at once. With one long one they take turns.
const MAX_READS: usize = 32;

/// A group's readers all wait for its last byte, so it takes only as many as would fit in this if
/// each value were as large as the largest of late.
const MAX_BYTES: usize = 1 << 20;

struct Read {
    key: Bytes,
    /// Takes the reply, and when the group was sent. Dropped if it was not sent.
    answer: oneshot::Sender<(Result<Reply, Failure>, Instant)>,
}

/// Reads one key from its node, within one command timeout.
pub(super) async fn get(
    router: &Arc<Router>,
    node: &Arc<Node>,
    key: Bytes,
) -> Result<Reply, Fault> {
    let context = &router.context;
    let (answer, answered) = oneshot::channel();
    if let Some(group) = node.reads.join(Read { key: key.clone(), answer }) {
        context.runtime.spawn(send(router.clone(), node.clone(), group));
    }
    let (reply, sent) = answered.await.map_err(|_| Fault::Unavailable)?;
    if !reply.as_ref().is_err_and(Failure::is_redirect) {
        return Ok(reply?);
    }
    // The reader follows its own redirect, so that a frozen target delays nobody else in the group.
    let (mut node, command) = (node.clone(), Command::new("GET", key));
    let deadline = sent + context.command_timeout;
    let reply = Box::pin(follow(router, &mut node, &command, reply, deadline)).await;
    let reply = reply.map_err(Fault::from);
    context.observer.call_ended("GET", &node.name, sent.elapsed(), reply.as_ref().err());
    reply
}

async fn send(router: Arc<Router>, node: Arc<Node>, group: Arc<Group>) {
    let mut reads = node.reads.close(&group).await;
    reads.retain(|read| !read.answer.is_closed());
    let sent = Instant::now();
    let deadline = sent + router.context.command_timeout;
    let Ok(link) = node.link_by(deadline).await else { return };
    let keys: Vec<_> = reads.iter().map(|read| read.key.clone()).collect();
    let replies = if keys.is_empty() { Vec::new() } else { link.get_all(keys, deadline).await };
    if matches!(replies.first(), None | Some(Err(Failure::NotSent))) {
        return;
    }
    node.reads.note_sizes(&replies);

    let mut failures = replies.iter().filter_map(|reply| reply.as_ref().err());
    let fault = failures.find(|failure| !failure.is_redirect()).cloned().map(Fault::from);
    let operation = if reads.len() == 1 { "GET" } else { "PIPELINE" };
    router.context.observer.call_ended(operation, &node.name, sent.elapsed(), fault.as_ref());
    for (read, reply) in reads.into_iter().zip(replies) {
        let _ = read.answer.send((reply, sent));
    }
}

/// Forms one node's groups.
#[derive(Default)]
pub(super) struct ReadQueue {
    /// Weak, so that a group whose task was dropped with its runtime fails its readers.
    open: Mutex<Weak<Group>>,
    /// The size of the largest recent value. It falls by an eighth with each group.
    largest: AtomicUsize,
}

struct Group {
    reads: Mutex<Vec<Read>>,
    full: Notify,
}

impl ReadQueue {
    /// Adds a read to the open group. Returns the group if it is new, for the caller to send.
    fn join(&self, read: Read) -> Option<Arc<Group>> {
        let limit = MAX_READS.min(MAX_BYTES / self.largest.load(Relaxed).max(1));
        let mut open = self.open.lock();
        let mut new = None;
        let group = open.upgrade().unwrap_or_else(|| {
            let reads = Mutex::new(Vec::with_capacity(limit));
            let group = Arc::new(Group { reads, full: Notify::new() });
            *open = Arc::downgrade(&group);
            new.insert(group).clone()
        });
        let mut reads = group.reads.lock();
        reads.push(read);
        if reads.len() >= limit {
            *open = Weak::new();
            group.full.notify_one();
        }
        new
    }

    /// Lets the tasks that are ready join the group, unless it is full first, and takes its reads.
    async fn close(&self, group: &Arc<Group>) -> Vec<Read> {
        tokio::select! {
            biased;
            () = group.full.notified() => {}
            () = yield_now() => {}
        }
        let mut open = self.open.lock();
        if open.as_ptr() == Arc::as_ptr(group) {
            *open = Weak::new();
        }
        std::mem::take(&mut group.reads.lock())
    }

    fn note_sizes(&self, replies: &[Result<Reply, Failure>]) {
        let sizes = replies.iter().flatten().map(|reply| match &reply.value {
            Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        });
        self.largest.store(sizes.fold(self.largest.load(Relaxed) / 8 * 7, usize::max), Relaxed);
    }
}
