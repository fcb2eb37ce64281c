//! Single reads that are issued at about the same moment go to their node as one group.
//!
//! One timer, one command and one write to the socket for a group cost far less than one of each
//! for every read. A task of its own sends the group, so a reader that is cancelled takes nothing from
//! the others. A read never joins a group that has been sent, so it sees every write that was
//! confirmed before it began.
//!
//! Each read takes room on the link by the size of its keyspace's entries, so a group of large ones
//! goes out a few at a time.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::dispatch::follow;
use super::link::{Link, Route, Turn};
use super::node::Node;
use super::room::Queue;
use super::routes::Router;
use super::{Command, Failure, Fault, Group, ReadOptions, Reply, Request};

pub(super) struct Read {
    key: Bytes,
    options: ReadOptions,
    /// Takes the reply, and when the group was closed. Dropped if the read was not sent.
    answer: oneshot::Sender<(Result<Reply, Failure>, Instant)>,
}

/// Reads one key from its node.
pub(super) async fn get(
    router: &Arc<Router>,
    node: &Arc<Node>,
    key: Bytes,
    options: &ReadOptions,
) -> Result<Reply, Fault> {
    let context = &router.context;
    let (answer, answered) = oneshot::channel();
    let read = Read { key: key.clone(), options: options.clone(), answer };
    if let Some(group) = node.reads.join((), read) {
        context.runtime.spawn(send(router.clone(), node.clone(), group));
    }
    let (reply, began) = answered.await.map_err(|_| Fault::Unavailable)?;
    if !reply.as_ref().is_err_and(Failure::is_redirect) {
        return Ok(reply?);
    }
    // The reader follows its own redirect, so that a frozen target delays nobody else in the group.
    let (mut node, command) = (node.clone(), Command::get(key, options));
    let reply = Box::pin(follow(router, &mut node, &command, reply)).await;
    let reply = reply.map_err(Fault::from);
    context.observer.call_ended("GET", &node.name, began.elapsed(), reply.as_ref().err());
    reply
}

async fn send(router: Arc<Router>, node: Arc<Node>, group: Arc<Group<Read>>) {
    let (context, mut reads) = (&router.context, node.reads.close(&group).await);
    reads.retain(|read| !read.answer.is_closed());
    while !reads.is_empty() {
        let began = Instant::now();
        let Ok(link) = node.link_within(context.command_timeout).await else { return };
        let deadline = reads.iter().filter_map(|read| read.options.deadline).min();
        let route = Route { read_only: true, queue: Queue::Bulk, deadline };
        let Ok(turn) = link.turn(route, weights(&reads)).await else {
            if deadline.is_none_or(|deadline| Instant::now() < deadline) {
                return;
            }
            // The reads of a keyspace with a longer `max_wait` go on waiting.
            let soon = Instant::now() + context.command_timeout;
            reads.retain(|read| read.options.deadline.is_none_or(|deadline| deadline > soon));
            continue;
        };
        let slice = &reads[..turn.count];
        let Some(replies) = read_slice(&link, turn, slice).await else { continue };

        let mut failures = replies.iter().filter_map(|reply| reply.as_ref().err());
        let fault = failures.find(|failure| !failure.is_redirect()).cloned().map(Fault::from);
        let operation = if slice.len() == 1 { "GET" } else { "PIPELINE" };
        context.observer.call_ended(operation, &node.name, began.elapsed(), fault.as_ref());
        for (read, reply) in reads.drain(..slice.len()).zip(replies) {
            read.options.sizes.note_reply(&reply);
            let _ = read.answer.send((reply, began));
        }
        if let Some(Fault::Timeout) = fault {
            return;
        }
    }
}

fn weights(reads: &[Read]) -> impl Iterator<Item = usize> + Clone + Send {
    reads.iter().map(|read| read.options.sizes.weight())
}

/// `None` if the reads must be sent again, because the server has refused an `MGET`.
async fn read_slice(
    link: &Link,
    turn: Turn<'_>,
    reads: &[Read],
) -> Option<Vec<Result<Reply, Failure>>> {
    let get = |read: &Read| Request { name: "GET", args: vec![read.key.clone()] };
    match reads {
        [read] => Some(vec![link.call(turn, get(read)).await]),
        _ if link.takes_mget() && reads.iter().all(|read| read.options.sizes.are_small()) => {
            link.mget(turn, reads.iter().map(|read| read.key.clone()).collect()).await
        }
        _ => Some(link.call_all(turn, reads.iter().map(get).collect(), 1).await),
    }
}
