//! Sends callers' commands, and follows a reply that says "not here" or "send the script".

use std::iter::once;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span};

use super::cluster::{Redirect, discover};
use super::command::Request;
use super::destination::Address;
use super::fault::Failure;
use super::link::{Link, Route, Turn};
use super::node::Node;
use super::room::Queue;
use super::routes::Router;
use super::{Command, Fault, Reply};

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
        let link = node.link_within(router.context.command_timeout).await?;
        let turn = link.turn(command.route(), once(command.weight())).await?;
        let mut reply = link.call(turn, request(&link, command, false)).await;
        match reply {
            Err(Failure::NotSent) => return Err(Fault::Unavailable),
            // Boxed to keep the future of a plain read small.
            Err(Failure::Server(_)) => {
                reply = Box::pin(follow(router, &mut node, command, reply)).await;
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
    let shares = router.share_out(commands.iter().map(Command::key));
    let mut answers = join_all(shares.iter().map(|(node, indices)| {
        let share = indices.iter().map(|&index| &commands[index]).collect();
        pipeline(router, node, share).instrument(span("PIPELINE", node))
    }))
    .await;
    if let Some(all) = answers.pop_if(|replies| replies.len() == commands.len()) {
        return all;
    }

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
    let Some(first) = commands.first() else { return results };
    let read_only = commands.iter().all(|command| command.route().read_only);
    let route = Route { read_only, ..first.route() };
    while let rest @ [_, ..] = &commands[results.len()..] {
        let started = Instant::now();
        let Ok(link) = node.link_within(router.context.command_timeout).await else { break };
        let Ok(turn) = link.turn(route, weights(rest)).await else { break };
        let slice = &rest[..turn.count];
        let Some(mut replies) = call_slice(&link, turn, slice).await else { continue };
        if matches!(replies.first(), Some(Err(Failure::NotSent))) {
            break;
        }
        if replies.iter().any(|reply| matches!(reply, Err(Failure::Server(_)))) {
            replies = join_all(slice.iter().zip(replies).map(|(command, reply)| async move {
                match command.follows_redirects {
                    true => follow(router, &mut node.clone(), command, reply).await,
                    false => reply,
                }
            }))
            .await;
        }
        slice.iter().zip(&replies).for_each(|(command, reply)| command.note_reply(reply));

        let first = results.len();
        results.extend(replies.into_iter().map(|reply| reply.map_err(Fault::from)));
        let faults = results[first..].iter().filter_map(|result| result.as_ref().err());
        let mut faults = faults.filter(|fault| rest[0].follows_redirects || !fault.is_redirect());
        let observer = &router.context.observer;
        observer.call_ended("PIPELINE", &node.name, started.elapsed(), faults.clone().next());
        if faults.any(|fault| matches!(fault, Fault::Timeout)) {
            break;
        }
    }
    results
}

/// `None` if the commands must be sent again, because the server has refused an `MGET`.
async fn call_slice(
    link: &Link,
    turn: Turn<'_>,
    slice: &[&Command],
) -> Option<Vec<Result<Reply, Failure>>> {
    let are_several = slice.len() > 1;
    if are_several
        && link.takes_mget()
        && let Some(keys) = slice.iter().map(|command| command.key_for_mget()).collect()
    {
        return link.mget(turn, keys).await;
    }
    let requests = slice.iter().map(|command| request(link, command, are_several)).collect();
    Some(link.call_all(turn, requests, slice.first()?.longest_part()).await)
}

fn weights<'a>(commands: &'a [&'a Command]) -> impl Iterator<Item = usize> + Clone + Send + 'a {
    commands.iter().map(|command| command.weight())
}

/// A script's first run on a link carries its source where `NOSCRIPT` would be costly: a pipeline
/// would be sent twice, and a server that lacks a script cannot know that it only reads, so during
/// a write pause it would hold the `EVALSHA` and every read behind it.
fn request(link: &Link, command: &Command, in_pipeline: bool) -> Request {
    let is_due = |digest| link.source_is_due(digest, in_pipeline || command.route().read_only);
    command.request(command.digest().is_some_and(is_due))
}

/// None of the replies followed here comes from a command that ran, so this is not a retry.
pub(super) async fn follow(
    router: &Router,
    node: &mut Arc<Node>,
    command: &Command,
    mut reply: Result<Reply, Failure>,
) -> Result<Reply, Failure> {
    let (mut asking, mut with_source, mut route) = (false, false, command.route());
    // It has had its turn, and its neighbours' leases would lapse while it queued again.
    if let Queue::Bulk | Queue::Claims = route.queue {
        route.queue = Queue::Leases;
    }
    for _ in 0..MAX_FOLLOW_UPS {
        let Err(failure @ Failure::Server(text)) = &reply else { return reply };
        let (limit, began) = (router.context.command_timeout, Instant::now());
        match failure.code() {
            Some("NOSCRIPT") if !with_source => {
                with_source = true;
                if let Some((link, digest)) = node.link().zip(command.digest()) {
                    link.note_missing_script(digest);
                }
            }
            Some("MOVED" | "ASK") if router.context.cluster => {
                let to = Redirect::parse(text, &node.address).ok_or(Failure::NotSent)?;
                if to.moved && !router.knows(&to.address) {
                    let discovery = Box::pin(discover(router, node, &to.address));
                    let _ = timeout(limit, discovery).await;
                }
                *node = router.redirect(to.slot, &to.address, to.moved);
                asking = !to.moved;
            }
            _ => return reply,
        }
        let link = node.link_within(limit.saturating_sub(began.elapsed())).await?;
        let turn = link.turn(route, once(command.weight())).await?;
        let mut request = request(&link, command, false);
        if with_source {
            request = command.request(true);
        }
        reply = if asking {
            let replies = link.call_all(turn, vec![Request::new("ASKING", &[]), request], 2).await;
            replies.into_iter().reduce(Result::and).unwrap_or(Err(Failure::NotSent))
        } else {
            link.call(turn, request).await
        };
    }
    reply.map_err(|failure| if failure.is_redirect() { Failure::NotSent } else { failure })
}

/// The bus's heartbeats belong to no trace, and must not start one every second.
pub(super) fn span(operation: &'static str, node: &Node) -> Span {
    span_in(&Span::current(), operation, node)
}

pub(super) fn span_in(parent: &Span, operation: &'static str, node: &Node) -> Span {
    if parent.is_disabled() {
        return Span::none();
    }
    let (host, port) = match &node.address {
        Address::Tcp { host, port } => (host, Some(i64::from(*port))),
        Address::Unix(_) => (&node.name, None),
    };
    tracing::info_span!(
        parent: parent,
        "redis",
        otel.name = operation,
        otel.kind = "client",
        db.system.name = "redis",
        db.operation.name = operation,
        server.address = host,
        server.port = port,
    )
}
