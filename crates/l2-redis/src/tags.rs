//! The tag log, which orders tag invalidations and loads without a clock.
//!
//! A load reads the log's position, its *mark*, before it begins. Its entry is valid while none of
//! the tags that it turns out to carry has a later number. The log is one Redis key of bounded
//! size: losing it, or falling off its end, makes a mark void and never valid.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use seawall_invalidation::unique_id;

use crate::entry::Tagged;
use crate::reply::{Items, flag};
use crate::transport::{Command, Fault};
use crate::{L2, scripts};

/// A position in the tag log. Both numbers fit in six bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TagMark {
    pub(crate) birth: u64,
    pub(crate) number: u64,
}

impl L2 {
    /// The log's position now. The log remembers the longest replica `lag`, for writers.
    pub async fn tag_mark(&self, lag: Duration) -> Result<TagMark, Fault> {
        let birth = (unique_id() >> 18).max(1);
        let command = self.tag_command("mark").int(birth).int(lag.as_millis() as u64);
        let mut items = Items::of(self.redis.run(command).await)?;
        Ok(TagMark { birth: items.number()?, number: items.number()? })
    }

    /// For each entry, whether none of its tags was invalidated since its mark.
    pub async fn tags_stand(&self, entries: &[&Tagged]) -> Vec<Result<bool, Fault>> {
        let check = |Tagged { mark, names }: &Tagged| {
            self.tag_command("check").int(mark.birth).int(mark.number).names(names)
        };
        let commands = entries.iter().copied().map(check).collect();
        self.redis.run_all(commands).await.into_iter().map(flag).collect()
    }

    /// Invalidates every entry, stored or being loaded, that has one of these escaped tags.
    pub async fn invalidate_tags(&self, tags: &[Arc<str>]) -> Result<(), Fault> {
        let reply = self.redis.run(self.tag_command("invalidate").names(tags)).await;
        self.tag_lag_ms.fetch_max(Items::of(reply)?.number()?, Relaxed);
        Ok(())
    }

    /// The longest replica lag of any reader with tags, that this instance's invalidations have met.
    pub fn tag_lag(&self) -> Duration {
        Duration::from_millis(self.tag_lag_ms.load(Relaxed))
    }

    /// Invalidates every entry that has a tag.
    pub async fn invalidate_all_tags(&self) -> Result<(), Fault> {
        self.redis.run(Command::new("DEL", self.tag_log.clone())).await.map(drop)
    }

    /// Whether the log's node answers.
    pub fn reaches_tags(&self) -> bool {
        self.reaches(&self.tag_log)
    }

    fn tag_command(&self, step: &'static str) -> Command {
        Command::script(&scripts::TAGS, vec![self.tag_log.clone()]).arg(step)
    }
}
