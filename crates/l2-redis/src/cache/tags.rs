//! The tag log, which orders tag invalidations and loads without a clock.
//!
//! A load reads the log's position, its *mark*, before it begins. Its entry is valid while none of
//! the tags that it turns out to carry has a later number. The log is one Redis key of bounded
//! size: losing it, or falling off its end, makes a mark void and never valid.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use seawall_invalidation::unique_id;
use tokio::time::Instant;

use super::entry::{Body, TagMark, Tagged};
use crate::reply::{Items, hex};
use crate::scripts;
use crate::transport::{Command, Fault, Redis};

/// What the log says of an entry.
pub enum TagCheck {
    /// None of its tags was invalidated since its mark.
    Stands,
    /// The same, but the mark is half way off the log. This later one is as true.
    Ageing(TagMark),
    /// One of them was, or the log has been lost since.
    Void,
    /// So many other tags were invalidated that the log does not go back to its mark.
    FellOff,
}

impl TagCheck {
    fn decode(mut items: Items, mark: TagMark) -> Result<Self, Fault> {
        Ok(match (items.number()?, items.number()?) {
            (1, _) => Self::Stands,
            (2, number) => Self::Ageing(TagMark { number, ..mark }),
            (3, _) => Self::FellOff,
            _ => Self::Void,
        })
    }
}

/// How large a writer wants the log to be.
#[derive(Clone, Copy)]
pub struct TagLogSize {
    /// How many tags, within the log's own least and most.
    pub keep: u64,
    /// Whether a larger log is cut down to that, or only kept from growing.
    pub may_shrink: bool,
}

/// The namespace's tag log.
pub struct TagLog {
    redis: Redis,
    key: Bytes,
    lag_ms: AtomicU64,
}

impl TagLog {
    pub(crate) fn new(redis: Redis, namespace: &str) -> Self {
        Self { redis, key: Self::key_in(namespace), lag_ms: AtomicU64::new(0) }
    }

    /// Its Redis key.
    pub fn key(&self) -> &Bytes {
        &self.key
    }

    /// The Redis key of a namespace's log.
    pub fn key_in(namespace: &str) -> Bytes {
        format!("{namespace}:#tags").into()
    }

    /// The log's position now. The log remembers the longest replica `lag`, for writers.
    pub async fn mark(&self, lag: Duration, deadline: Option<Instant>) -> Result<TagMark, Fault> {
        let birth = (unique_id() >> 18).max(1);
        let command = self.command("mark").int(birth).int(lag.as_millis() as u64);
        let mut items = Items::of(self.redis.run(command.until(deadline)).await)?;
        Ok(TagMark { birth: items.number()?, number: items.number()? })
    }

    /// For each entry, whether one of its tags was invalidated since its mark.
    pub async fn check(
        &self,
        entries: &[&Tagged],
        deadline: Option<Instant>,
    ) -> Vec<Result<TagCheck, Fault>> {
        let check = |Tagged { mark, names }: &Tagged| {
            let check = Command::script(&scripts::TAGS_CHECK, vec![self.key.clone()]).arg("check");
            check.int(mark.birth).int(mark.number).names(names).until(deadline)
        };
        let parse =
            |(reply, tagged): (_, &&Tagged)| TagCheck::decode(Items::of(reply)?, tagged.mark);
        let commands = entries.iter().copied().map(check).collect();
        self.redis.run_all(commands).await.into_iter().zip(entries).map(parse).collect()
    }

    /// Gives entries, by their Redis keys, the marks that a check has found for them. Without that,
    /// invalidations of other tags would push even the entries that are in use off the log.
    pub async fn advance(&self, entries: Vec<(Bytes, Body, TagMark)>) {
        let advance = |(name, body, mark): (Bytes, Body, TagMark)| {
            let [checksum, moved] = body.with_mark(&name, mark);
            Command::script(&scripts::ADVANCE, vec![name]).arg(checksum).arg(moved)
        };
        // One that fails is tried again after the entry's next check.
        self.redis.run_all(entries.into_iter().map(advance).collect()).await;
    }

    /// Invalidates every entry, stored or being loaded, that has one of these escaped tags.
    /// Returns false if there is no log, so that nothing had to be written.
    pub async fn invalidate(&self, tags: &[Arc<str>], size: TagLogSize) -> Result<bool, Fault> {
        let command = self.command("invalidate").int(size.keep).int(size.may_shrink.into());
        let mut reply = Items::of(self.redis.run(command.names(tags)).await)?;
        self.lag_ms.fetch_max(reply.number()?, Relaxed);
        Ok(reply.number()? == 1)
    }

    /// The longest replica lag of any reader with tags, that this instance's invalidations have met.
    pub fn lag(&self) -> Duration {
        Duration::from_millis(self.lag_ms.load(Relaxed))
    }

    /// Invalidates every entry that has a tag, unless the clear with this id was carried out before.
    pub async fn invalidate_all(&self, id: u64) -> Result<(), Fault> {
        // The braces put it in the log's slot, so a failover cannot lose a clear and keep its id.
        let clears = [&self.key[..], b"-clears:{", &self.key, b"}"].concat().into();
        let command = Command::script(&scripts::TAGS_CLEAR, vec![self.key.clone(), clears]);
        let reply = self.redis.run(command.arg(hex(id))).await;
        self.lag_ms.fetch_max(Items::of(reply)?.number()?, Relaxed);
        Ok(())
    }

    /// Whether the log's node answers.
    pub fn is_reachable(&self) -> bool {
        self.redis.reachable(&self.key)
    }

    /// The longest replica lag of any reader with tags, or `None` if there is no log.
    /// Creates nothing and runs no script.
    pub async fn peek_lag(&self) -> Result<Option<Duration>, Fault> {
        let score = self.redis.run(Command::new("ZSCORE", self.key.clone()).arg("#lag")).await?;
        Ok(score.value.number().map(i64::unsigned_abs).map(Duration::from_millis))
    }

    fn command(&self, step: &'static str) -> Command {
        Command::script(&scripts::TAGS, vec![self.key.clone()]).arg(step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reply::from_lines;

    /// The log's other replies are plain numbers, which `Items` reads in the same way.
    #[test]
    fn fuzzed_replies_of_the_tag_log_do_no_harm() {
        let mark = TagMark { birth: 9, number: 3 };
        seawall_fuzz::run(&[":0\n:0", ":1\n:0", ":2\n:70000", ":3\n:0"], |lines| {
            Items::of(Ok(from_lines(lines))).and_then(|items| TagCheck::decode(items, mark)).is_ok()
        });
    }
}
