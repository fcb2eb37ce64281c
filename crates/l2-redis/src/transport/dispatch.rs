//! Sends callers' commands, and follows a reply that says "not here" or "send the script".

use std::iter::once;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span};

use super::cluster::{Redirect, discover};
use super::command::Route;
use super::fault::Failure;
use super::in_flight::Queue;
use super::link::{Link, Reservation};
use super::node::Node;
use super::routes::Router;
use super::{Command, Fault, Reply, Request, spans};

/// Enough for `MOVED`, `ASK` and `NOSCRIPT` twice over. More means that the nodes disagree.
const MAX_FOLLOW_UPS: usize = 6;

/// What a pipeline does with a command that a Cluster sends to another node.
#[derive(Clone, Copy, PartialEq)]
enum Redirects {
    Follow,
    /// The command fails with the redirect, so that no other waits for that node.
    Return,
}

pub(super) async fn one(
    router: &Router,
    mut node: Arc<Node>,
    command: &Command,
) -> Result<Reply, Fault> {
    let span = spans::start(&Span::current(), command.name, &node, &router.context);
    let reply = async {
        let started = Instant::now();
        let link = node.link_within(router.context.command_timeout).await?;
        let reservation = link.reserve(command.route(), once(command.weight())).await?;
        let mut reply = link.call(reservation, request(&link, command, false)).await;
        match reply {
            Err(Failure::NotSent) => return reply,
            // Boxed to keep the future of a plain read small.
            Err(Failure::Server(_)) => {
                reply = Box::pin(follow(router, &mut node, command, reply)).await;
            }
            _ => {}
        }
        command.note_reply(&reply);
        let observer = &router.context.observer;
        observer.call_ended(command.name, &node.name, started.elapsed(), reply.as_ref().err());
        reply
    }
    .instrument(span.clone())
    .await;
    spans::record(&span, &reply);
    Ok(reply?)
}

pub(super) async fn many(router: &Router, commands: &[Command]) -> Vec<Result<Reply, Fault>> {
    let shares = router.share_out(commands.iter().map(Command::key));
    let run = async |(node, places): &(Arc<Node>, Vec<usize>)| {
        let share = Vec::from_iter(places.iter().map(|&place| &commands[place]));
        let operation = if is_mget(node.link().as_deref(), &share) { "MGET" } else { "PIPELINE" };
        let span = spans::start(&Span::current(), operation, node, &router.context);
        let mut replies = Vec::with_capacity(places.len());
        let mut has_failed = false;
        let deliver = |reply: Result<Reply, Failure>| {
            if reply.is_err() && !std::mem::replace(&mut has_failed, true) {
                spans::record(&span, &reply);
            }
            replies.push(reply.map_err(Fault::from));
        };
        pipeline(router, node, share, Redirects::Follow, deliver).instrument(span.clone()).await;
        replies
    };
    let mut answers = join_all(shares.iter().map(run)).await;
    if let Some(all) = answers.pop_if(|replies| replies.len() == commands.len()) {
        return all;
    }
    let mut results = vec![Err(Fault::Unavailable); commands.len()];
    for ((_, places), replies) in shares.iter().zip(answers) {
        for (&place, reply) in places.iter().zip(replies) {
            results[place] = reply;
        }
    }
    results
}

/// Runs one command for each caller, and hands on each result as soon as it has arrived.
pub(super) async fn each<C: Send>(
    router: &Router,
    callers: Vec<C>,
    commands: &[Command],
    parent_span: impl Fn(&C) -> &Span,
    deliver: impl Fn(C, Result<Reply, Fault>) + Sync,
) {
    let mut callers = Vec::from_iter(callers.into_iter().map(Some));
    let shares = router.share_out(commands.iter().map(Command::key));
    let mut pipelines = Vec::with_capacity(shares.len());
    for (node, places) in &shares {
        let share = Vec::from_iter(places.iter().map(|&place| &commands[place]));
        let is_mget = is_mget(node.link().as_deref(), &share);
        let own = places.iter().filter_map(|&place| {
            let caller = callers[place].take()?;
            let operation = if is_mget { "MGET" } else { commands[place].name };
            Some((spans::start(parent_span(&caller), operation, node, &router.context), caller))
        });
        let (mut waiting, deliver) = (Vec::from_iter(own).into_iter(), &deliver);
        pipelines.push(pipeline(router, node, share, Redirects::Return, move |reply| {
            if let Some((call_span, caller)) = waiting.next() {
                spans::record(&call_span, &reply);
                drop(call_span);
                deliver(caller, reply.map_err(Fault::from));
            }
        }));
    }
    // No node owns the keys of these.
    callers.into_iter().flatten().for_each(|caller| deliver(caller, Err(Fault::Unavailable)));
    join_all(pipelines).await;
}

/// Hands on one result for each command, in order. It sends no more once the node does not answer.
async fn pipeline(
    router: &Router,
    node: &Arc<Node>,
    commands: Vec<&Command>,
    redirects: Redirects,
    mut deliver: impl FnMut(Result<Reply, Failure>),
) {
    let Some(first) = commands.first() else { return };
    let read_only = commands.iter().all(|command| command.route().read_only);
    let (route, mut rest) = (Route { read_only, ..first.route() }, &commands[..]);
    while !rest.is_empty() {
        let started = Instant::now();
        let Ok(link) = node.link_within(router.context.command_timeout).await else { break };
        let Ok(reservation) = link.reserve(route, weights(rest)).await else { break };
        let (slice, later) = rest.split_at(reservation.count);
        let is_mget = is_mget(Some(&link), slice);
        let Some(mut replies) = call_slice(&link, reservation, slice, is_mget).await else {
            continue;
        };
        if matches!(replies.first(), Some(Err(Failure::NotSent))) {
            break;
        }
        let is_error = |reply: &Result<_, _>| matches!(reply, Err(Failure::Server(_)));
        if redirects == Redirects::Follow && replies.iter().any(is_error) {
            let follow = async |(command, reply): (&&Command, _)| {
                follow(router, &mut node.clone(), command, reply).await
            };
            replies = join_all(slice.iter().zip(replies).map(follow)).await;
        }
        let failures = replies.iter().filter_map(|reply| reply.as_ref().err());
        let timed_out = failures.clone().any(|failure| *failure == Failure::Timeout);
        let failure = failures.into_iter().find(|it| !it.is_redirect());
        let operation = match slice {
            [only] => only.name,
            _ if is_mget => "MGET",
            _ => "PIPELINE",
        };
        router.context.observer.call_ended(operation, &node.name, started.elapsed(), failure);
        for (command, reply) in slice.iter().zip(replies) {
            command.note_reply(&reply);
            deliver(reply);
        }
        rest = later;
        if timed_out {
            break;
        }
    }
    rest.iter().for_each(|_| deliver(Err(Failure::NotSent)));
}

/// Whether the commands are sent as `MGET`s.
fn is_mget(link: Option<&Link>, commands: &[&Command]) -> bool {
    commands.len() > 1
        && link.is_some_and(Link::takes_mget)
        && commands.iter().all(|command| command.reads_small_value())
}

/// `None` if the commands must be sent again, because the server has refused an `MGET`.
async fn call_slice(
    link: &Link,
    reservation: Reservation<'_>,
    slice: &[&Command],
    is_mget: bool,
) -> Option<Vec<Result<Reply, Failure>>> {
    let part = slice.first()?.longest_part();
    if is_mget {
        return link
            .mget(reservation, slice.iter().filter_map(|it| it.owned_key()).collect(), part)
            .await;
    }
    let requests = slice.iter().map(|command| request(link, command, slice.len() > 1)).collect();
    Some(link.call_all(reservation, requests, part).await)
}

fn weights<'a>(commands: &'a [&'a Command]) -> impl Iterator<Item = usize> + Clone + Send + 'a {
    commands.iter().map(|command| command.weight())
}

/// A script's first run on a link carries its source where `NOSCRIPT` would be costly: a pipeline
/// would be sent twice, and a server that lacks a script cannot know that it only reads, so during
/// a write pause it would hold the `EVALSHA` and every read behind it.
fn request(link: &Link, command: &Command, in_pipeline: bool) -> Request {
    let is_due = |digest| link.source_is_due(digest, in_pipeline || command.route().read_only);
    command.request(command.digest().is_some_and(is_due), link.server())
}

/// None of the replies followed here comes from a command that ran, so this is not a retry.
async fn follow(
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
        let reservation = link.reserve(route, once(command.weight())).await?;
        let mut request = request(&link, command, false);
        if with_source {
            request = command.request(true, link.server());
        }
        reply = if asking {
            let replies =
                link.call_all(reservation, vec![Request::new("ASKING", &[]), request], 2).await;
            replies.into_iter().reduce(Result::and).unwrap_or(Err(Failure::NotSent))
        } else {
            link.call(reservation, request).await
        };
    }
    reply.map_err(|failure| if failure.is_redirect() { Failure::NotSent } else { failure })
}
