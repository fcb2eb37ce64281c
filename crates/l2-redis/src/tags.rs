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

use crate::entry::{TagMark, Tagged};
use crate::reply::{Items, flag};
use crate::scripts;
use crate::transport::{Command, Fault, Redis};

/// The namespace's tag log.
pub struct TagLog {
    redis: Redis,
    key: Bytes,
    lag_ms: AtomicU64,
}

impl TagLog {
    pub(crate) fn new(redis: Redis, namespace: &str) -> Self {
        Self { redis, key: format!("{namespace}:#tags").into(), lag_ms: AtomicU64::new(0) }
    }

    /// The log's position now. The log remembers the longest replica `lag`, for writers.
    pub async fn mark(&self, lag: Duration) -> Result<TagMark, Fault> {
        let birth = (unique_id() >> 18).max(1);
        let command = self.command("mark").int(birth).int(lag.as_millis() as u64);
        let mut items = Items::of(self.redis.run(command).await)?;
        Ok(TagMark { birth: items.number()?, number: items.number()? })
    }

    /// For each entry, whether none of its tags was invalidated since its mark.
    pub async fn check(&self, entries: &[&Tagged]) -> Vec<Result<bool, Fault>> {
        let check = |Tagged { mark, names }: &Tagged| {
            self.command("check").int(mark.birth).int(mark.number).names(names)
        };
        let commands = entries.iter().copied().map(check).collect();
        self.redis.run_all(commands).await.into_iter().map(flag).collect()
    }

    /// Invalidates every entry, stored or being loaded, that has one of these escaped tags.
    pub async fn invalidate(&self, tags: &[Arc<str>]) -> Result<(), Fault> {
        let reply = self.redis.run(self.command("invalidate").names(tags)).await;
        self.lag_ms.fetch_max(Items::of(reply)?.number()?, Relaxed);
        Ok(())
    }

    /// The longest replica lag of any reader with tags, that this instance's invalidations have met.
    pub fn lag(&self) -> Duration {
        Duration::from_millis(self.lag_ms.load(Relaxed))
    }

    /// Invalidates every entry that has a tag.
    pub async fn invalidate_all(&self) -> Result<(), Fault> {
        self.redis.run(Command::new("DEL", self.key.clone())).await.map(drop)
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
