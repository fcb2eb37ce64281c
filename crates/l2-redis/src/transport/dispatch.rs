//! Sends callers' commands, and follows a reply that says "not here" or "send the script".

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};
use tracing::{Instrument, Span};

use super::cluster::{Redirect, discover};
use super::command::Request;
use super::destination::Address;
use super::fault::Failure;
use super::node::Node;
use super::routes::Router;
use super::{Command, Fault, Reply};

const SLICE: usize = 512;

/// Enough for `MOVED`, `ASK` and `NOSCRIPT` twice over. More means that the nodes disagree.
const MAX_FOLLOW_UPS: usize = 6;

pub(super) async fn one(
    router: &Router,
    mut node: Arc<Node>,
    command: &Command,
) -> Result<Reply, Fault> {
    let span = span(command.name, &node);
    async {
        let started = Instant::now();
        let deadline = started + router.context.command_timeout;
        let mut reply = node.link_by(deadline).await?.call(command.request(false), deadline).await;
        match reply {
            Err(Failure::NotSent) => return Err(Fault::Unavailable),
            // Boxed to keep the future of a plain read small.
            Err(Failure::Server(_)) => {
                reply = Box::pin(follow(router, &mut node, command, reply, deadline)).await;
            }
            _ => {}
        }
        let reply = reply.map_err(Fault::from);
        let observer = &router.context.observer;
        observer.call_ended(command.name, &node.name, started.elapsed(), reply.as_ref().err());
        reply
    }
    .instrument(span)
    .await
}

pub(super) async fn many(router: &Router, commands: &[Command]) -> Vec<Result<Reply, Fault>> {
    let mut shares: Vec<(Arc<Node>, Vec<usize>)> = Vec::new();
    for (index, command) in commands.iter().enumerate() {
        let Some(owner) = router.owner(command.key()) else { continue };
        match shares.iter_mut().find(|(node, _)| Arc::ptr_eq(node, &owner)) {
            Some((_, indices)) => indices.push(index),
            None => shares.push((owner, vec![index])),
        }
    }
    let answers = join_all(shares.iter().map(|(node, indices)| {
        let share = indices.iter().map(|&index| &commands[index]).collect();
        pipeline(router, node, share).instrument(span("PIPELINE", node))
    }))
    .await;

    let mut results = vec![Err(Fault::Unavailable); commands.len()];
    for ((_, indices), replies) in shares.iter().zip(answers) {
        for (&index, reply) in indices.iter().zip(replies) {
            results[index] = reply;
        }
    }
    results
}

/// Returns the results of the commands that were sent: it stops when the node does not answer.
async fn pipeline(
    router: &Router,
    node: &Arc<Node>,
    commands: Vec<&Command>,
) -> Vec<Result<Reply, Fault>> {
    let mut results = Vec::with_capacity(commands.len());
    for slice in commands.chunks(SLICE) {
        let started = Instant::now();
        let deadline = started + router.context.command_timeout;
        let Ok(link) = node.link_by(deadline).await else { break };
        let requests = slice.iter().map(|command| command.request(false)).collect();
        let mut replies = link.call_all(requests, deadline).await;
        if matches!(replies.first(), Some(Err(Failure::NotSent))) {
            break;
        }
        if replies.iter().any(|reply| matches!(reply, Err(Failure::Server(_)))) {
            replies = join_all(slice.iter().zip(replies).map(|(command, reply)| async move {
                follow(router, &mut node.clone(), command, reply, deadline).await
            }))
            .await;
        }

        let first = results.len();
        results.extend(replies.into_iter().map(|reply| reply.map_err(Fault::from)));
        let mut faults = results[first..].iter().filter_map(|result| result.as_ref().err());
        let observer = &router.context.observer;
        observer.call_ended("PIPELINE", &node.name, started.elapsed(), faults.clone().next());
        if faults.any(|fault| matches!(fault, Fault::Timeout)) {
            break;
        }
    }
    results
}

/// None of the replies followed here comes from a command that ran, so this is not a retry.
pub(super) async fn follow(
    router: &Router,
    node: &mut Arc<Node>,
    command: &Command,
    mut reply: Result<Reply, Failure>,
    deadline: Instant,
) -> Result<Reply, Failure> {
    let (mut asking, mut with_source) = (false, false);
    for _ in 0..MAX_FOLLOW_UPS {
        let Err(failure @ Failure::Server(text)) = &reply else { return reply };
        match failure.code() {
            Some("NOSCRIPT") if !with_source => with_source = true,
            Some("MOVED" | "ASK") if router.context.cluster => {
                let to = Redirect::parse(text, &node.address).ok_or(Failure::NotSent)?;
                if to.moved && !router.knows(&to.address) {
                    let discovery = Box::pin(discover(router, node, &to.address));
                    let _ = timeout_at(deadline, discovery).await;
                }
                *node = router.redirect(to.slot, &to.address, to.moved);
                asking = !to.moved;
            }
            _ => return reply,
        }
        if Instant::now() >= deadline {
            return Err(Failure::NotSent);
        }
        let link = node.link_by(deadline).await?;
        let request = command.request(with_source);
        reply = if asking {
            let replies = link.call_all(vec![Request::new("ASKING", &[]), request], deadline).await;
            replies.into_iter().reduce(Result::and).unwrap_or(Err(Failure::NotSent))
        } else {
            link.call(request, deadline).await
        };
    }
    reply.map_err(|failure| if failure.is_redirect() { Failure::NotSent } else { failure })
}

/// The bus's heartbeats belong to no trace, and must not start one every second.
pub(super) fn span(operation: &'static str, node: &Node) -> Span {
    if Span::current().is_none() {
        return Span::none();
    }
    let (host, port) = match &node.address {
        Address::Tcp { host, port } => (host, Some(*port)),
        Address::Unix(_) => (&node.name, None),
    };
    tracing::info_span!(
        "redis",
        otel.name = operation,
        otel.kind = "client",
        db.system.name = "redis",
        db.operation.name = operation,
        server.address = host,
        server.port = port,
    )
}
