//! A subscription that ends rather than skip a message.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Failure;
use super::Fault;
use super::link::Link;
use super::network::Messages;
use super::routes::Router;

/// Messages from one node. Dropping it closes its connection.
pub struct Subscription {
    /// `None` after a gap.
    messages: Option<Messages>,
    ended: CancellationToken,
    _close_on_drop: DropGuard,
}

impl Subscription {
    pub(super) async fn open(
        router: &Arc<Router>,
        key: Bytes,
        channels: Vec<String>,
    ) -> Result<Self, Fault> {
        let context = &router.context;
        let owner = router.owner(&key).filter(|node| node.link().is_some());
        let node = owner.or_else(|| router.other_primary(&key)).ok_or(Fault::Unavailable)?;
        let link = node.link().ok_or(Fault::Unavailable)?;

        let started = Instant::now();
        let subscribed = tokio::select! {
            biased;
            subscribed = context.network.subscribe(&node.address, channels) => subscribed,
            () = link.ended() => Err(Failure::Lost("the server's other connections ended".into())),
        };
        let failure = subscribed.as_ref().err();
        context.observer.call_ended("SUBSCRIBE", &node.name, started.elapsed(), failure);
        let (connection, messages) = subscribed?;

        // The task owns the connection, so it closes even while nobody polls the subscription.
        let ended = context.closed.child_token();
        let (router, end) = (router.clone(), ended.clone());
        context.runtime.spawn(async move {
            tokio::select! {
                biased;
                () = end.cancelled() => {}
                _ = connection.ended() => {}
                () = link.ended() => {}
                () = moved(&router, &key, &link) => {}
            }
            end.cancel();
        });
        Ok(Self { messages: Some(messages), _close_on_drop: ended.clone().drop_guard(), ended })
    }

    /// The next payload, or `None` from the moment that one may have been missed. Cancel-safe.
    pub async fn next(&mut self) -> Option<Bytes> {
        let messages = self.messages.as_mut()?;
        let payload = tokio::select! {
            biased;
            payload = messages.next() => payload,
            () = self.ended.cancelled() => None,
        };
        if payload.is_none() {
            self.messages = None;
            self.ended.cancel();
        }
        payload
    }
}

/// Waits until a new subscription for `key` would go to another node than the one behind `link`.
async fn moved(router: &Router, key: &[u8], link: &Arc<Link>) {
    loop {
        let change = router.context.changes.notified();
        let owner = router.owner(key).and_then(|node| node.link());
        let right = owner.or_else(|| router.other_primary(key)?.link());
        if !right.is_some_and(|right| Arc::ptr_eq(&right, link)) {
            return;
        }
        change.await;
    }
}
