//! The log's list of tags, which outlasts its lines: each tag with the number of its latest change.
//!
//! No writer knows the keys of a tag's entries, so none deletes them. An entry is valid while none of
//! its tags has a later number than its mark. The list has a bounded size: losing it, or falling off
//! its end, makes a mark void and never valid.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::entry::{Body, TagMark, Tagged};
use super::names::LogNames;
use crate::reply::unexpected;
use crate::scripts;
use crate::transport::{Command, Fault, Redis, Reply, Value};

/// What the list says of an entry.
pub enum TagCheck {
    /// None of its tags was invalidated since its mark.
    Stands,
    /// One of them was, or the list has been lost since.
    Void,
    /// So many other tags were invalidated that the list does not go back to its mark.
    FellOff,
}

/// The namespace's list of tags. The log's scripts write it.
pub struct TagList {
    redis: Redis,
    key: Bytes,
}

impl TagList {
    pub(crate) fn new(redis: Redis, namespace: &str) -> Self {
        Self { redis, key: LogNames::new(namespace).tags }
    }

    /// For each entry, whether one of its tags was invalidated since its mark.
    pub async fn check(
        &self,
        entries: &[&Tagged],
        deadline: Option<Instant>,
    ) -> Vec<Result<TagCheck, Fault>> {
        let check = |Tagged { mark, names }: &Tagged| {
            let check = Command::script(&scripts::TAGS_CHECK, vec![self.key.clone()]);
            check.int(mark.birth).int(mark.number).names(names).until(deadline)
        };
        let parse = |reply: Result<Reply, Fault>| match reply?.value {
            Value::Int(0) => Ok(TagCheck::Void),
            Value::Int(1) => Ok(TagCheck::Stands),
            Value::Int(2) => Ok(TagCheck::FellOff),
            _ => Err(unexpected()),
        };
        let commands = entries.iter().copied().map(check).collect();
        self.redis.run_all(commands).await.into_iter().map(parse).collect()
    }

    /// Gives entries, by their Redis keys, the later marks up to which they have been tested. Without
    /// that, invalidations of other tags would push even the entries that are in use off the list.
    pub async fn advance(&self, entries: Vec<(Bytes, Body, TagMark)>) {
        let advance = |(name, body, mark): (Bytes, Body, TagMark)| {
            let [checksum, moved] = body.with_mark(&name, mark);
            Command::script(&scripts::ADVANCE, vec![name]).arg(checksum).arg(moved)
        };
        // One that fails is tried again after the entry's next check.
        self.redis.run_all(entries.into_iter().map(advance).collect()).await;
    }

    /// The longest replica lag of any reader with tags, or `None` if there is no list.
    /// Creates nothing and runs no script.
    pub async fn peek_lag(&self) -> Result<Option<Duration>, Fault> {
        let score = self.redis.run(Command::new("ZSCORE", self.key.clone()).arg("#lag")).await?;
        Ok(score.value.number().map(i64::unsigned_abs).map(Duration::from_millis))
    }
}
