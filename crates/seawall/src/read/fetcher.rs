//! Gets the bytes for first lookups, in a task of the client's.
//!
//! A task and a command are most of what a hit in Redis costs, so single reads that begin at about the same moment
//! share both. No read waits for another's shard, and each decodes its own value.

use std::sync::Arc;

use bytes::Bytes;
use seawall_l1::KeyId;
use seawall_policy::Moment;
use tokio::sync::oneshot;
use tokio::time::timeout_at;
use tracing::{Instrument, Span};

use super::call::Start;
use super::context::Context;
use super::group::Groups;
use super::shared::{EntryKey, LookupError, SharedLevel};
use crate::backend::Raw;

/// Several short groups keep Redis and this process busy at once. With one long one they take turns.
const MEMBERS_PER_SHARD: usize = 64;

/// What Redis had for a key.
pub(super) struct Fetched {
    pub(super) entry: Result<(EntryKey, Raw), LookupError>,
    pub(super) asked_at: Moment,
    pub(super) arrived_at: Moment,
}

struct Member {
    id: KeyId,
    start: Start,
    span: Span,
    reply: oneshot::Sender<Fetched>,
}

pub(super) struct Fetcher {
    context: Arc<Context>,
    shared: Arc<SharedLevel>,
    groups: Groups<Member>,
}

impl Fetcher {
    pub(super) fn new(context: Arc<Context>, shared: Arc<SharedLevel>) -> Self {
        Self { context, shared, groups: Groups::new() }
    }

    /// There is no reply if the key has moved to another node, or the read's time or the runtime has ended.
    pub(super) fn fetch(
        self: &Arc<Self>,
        id: KeyId,
        start: Start,
        span: Span,
    ) -> oneshot::Receiver<Fetched> {
        let (reply, receiver) = oneshot::channel();
        let shards = || self.shared.l2().map_or(1, |l2| l2.redis().shards().max(1));
        if let Some(group) =
            self.groups.join(Member { id, start, span, reply }, || MEMBERS_PER_SHARD * shards())
        {
            let this = Arc::clone(self);
            self.context.env.spawn(async move {
                // Each running group holds one reference. Without another, nobody is likely to join this one.
                let is_busy = Arc::strong_count(&this) > 2;
                let members = this.groups.close(&group, is_busy).await;
                let start = members.iter().map(|it| it.start).min_by_key(|it| it.end())?;
                timeout_at(start.end(), this.fetch_for(members, start)).await.ok()
            });
        }
        receiver
    }

    /// There is one reply for each key, or none at all if the read's time or the runtime has ended.
    pub(super) async fn fetch_all(
        self: &Arc<Self>,
        ids: Vec<KeyId>,
        start: Start,
        span: Span,
    ) -> Vec<Fetched> {
        let (context, shared) = (Arc::clone(&self.context), Arc::clone(&self.shared));
        let fetch = async move {
            let keys = shared.locate(ids.iter().map(|id| &id[..]).collect()).await;
            let names = keys.iter().flatten().map(|key| key.name().clone()).collect();
            let (asked_at, options) = (context.env.now(), shared.options(Some(start.wait_until())));
            let mut raws = shared.l2()?.entries().read_all(names, &options).await.into_iter();
            let mut with_raw =
                |key| Ok((key, raws.next().and_then(Result::ok).ok_or(LookupError::Failed)?));
            let arrived_at = context.env.now();
            Some(
                keys.into_iter()
                    .map(|key| Fetched { entry: key.and_then(&mut with_raw), asked_at, arrived_at })
                    .collect(),
            )
        };
        let in_time = async move { timeout_at(start.end(), fetch).await.ok()? };
        self.context
            .env
            .runtime()
            .run(in_time.instrument(span))
            .await
            .ok()
            .flatten()
            .unwrap_or_default()
    }

    async fn fetch_for(&self, members: Vec<Member>, start: Start) {
        let Some(l2) = self.shared.l2() else { return };
        let keys = self.shared.locate(members.iter().map(|it| &it.id[..]).collect()).await;
        let (asked_at, mut located) = (self.context.env.now(), Vec::with_capacity(members.len()));
        for (Member { span, reply, .. }, key) in members.into_iter().zip(keys) {
            match key {
                Ok(key) => located.push((key, span, reply)),
                Err(why) => {
                    _ = reply.send(Fetched { entry: Err(why), asked_at, arrived_at: asked_at })
                }
            }
        }
        let options = self.shared.options(Some(start.wait_until()));
        let reading =
            l2.entries().read_each(located, name_and_span, &options, |(key, span, reply), raw| {
                drop(span);
                if !raw.as_ref().is_err_and(|fault| fault.is_redirect()) {
                    let entry = raw.map(|raw| (key, raw)).map_err(|_| LookupError::Failed);
                    _ = reply.send(Fetched { entry, asked_at, arrived_at: self.context.env.now() });
                }
            });
        reading.await;
    }
}

fn name_and_span<R>((key, span, _): &(EntryKey, Span, R)) -> (&Bytes, &Span) {
    (key.name(), span)
}
