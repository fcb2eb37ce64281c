//! The log's lists of changes, which outlast its lines: each name with the number of its latest change.
//!
//! No writer knows which entries depend on a name, so none deletes them. An entry is valid while none of
//! its dependencies has a later number than its mark. One list has the tags. Each keyspace that values
//! depend on has a list of its own, so a flood of writes to one costs the others nothing. A list has a
//! bounded size: losing it, or falling off its end, makes a mark void and never valid.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use seawall_invalidation::{Dependency, family_tag};
use tokio::time::Instant;

use super::entry::{Body, Depends, ListMark};
use super::names::LogNames;
use crate::reply::{Items, unexpected};
use crate::scripts;
use crate::transport::{Command, Fault, Redis};

/// What the lists say of an entry.
pub enum ListCheck {
    /// None of its dependencies has changed since its mark.
    Stands,
    /// One has.
    Changed {
        /// Its place among the entry's dependencies.
        place: usize,
        /// The log's number of its latest change.
        number: u64,
    },
    /// The lists have been lost since its mark.
    Lost,
    /// They do not go back to its mark.
    FellOff,
}

impl ListCheck {
    fn decode(mut items: Items) -> Result<Self, Fault> {
        match items.number()? {
            0 => Ok(match (items.number()? as usize, items.number()?) {
                (0, _) => Self::Lost,
                (place, number) => Self::Changed { place: place - 1, number },
            }),
            1 => Ok(Self::Stands),
            2 => Ok(Self::FellOff),
            _ => Err(unexpected()),
        }
    }
}

/// The namespace's lists of changes. The log's scripts write them.
pub struct ChangeLists {
    redis: Redis,
    names: LogNames,
}

impl ChangeLists {
    pub(crate) fn new(redis: Redis, namespace: &str) -> Self {
        Self { redis, names: LogNames::new(namespace) }
    }

    /// For each entry, whether one of its dependencies has changed since its mark.
    ///
    /// A key's change gets into its list only when its line is swept, so the caller must test the later
    /// lines itself. Each entry comes with the number after which it has done so.
    pub async fn check(
        &self,
        entries: &[(&Depends, u64)],
        deadline: Option<Instant>,
    ) -> Vec<Result<ListCheck, Fault>> {
        let check = |(depends, keys_up_to): &(&Depends, u64)| {
            self.check_of(depends, *keys_up_to).until(deadline)
        };
        let replies = self.redis.run_all(entries.iter().map(check).collect()).await;
        replies.into_iter().map(|reply| ListCheck::decode(Items::of(reply)?)).collect()
    }

    /// Has a keyspace's changes listed from now on, for values that depend on them and live so long.
    pub async fn keep(&self, keyspace: &str, life: Duration) -> Result<(), Fault> {
        let keys = vec![self.names.state.clone(), self.names.key_list(keyspace)];
        let keep = Command::script(&scripts::LIST_KEEP, keys).int(life.as_millis() as u64);
        self.redis.run(keep).await.map(drop)
    }

    /// Whether the list of tags has a change of this one.
    pub async fn has_tag(&self, tag: &str) -> Result<bool, Fault> {
        let score = Command::new("ZSCORE", self.names.tags.clone()).arg(tag.to_owned());
        Ok(self.redis.run(score).await?.value.text().is_some())
    }

    fn check_of(&self, Depends { mark, names, .. }: &Depends, keys_up_to: u64) -> Command {
        let mut keyspaces = Vec::from_iter(names.iter().filter_map(|name| name.keyspace()));
        keyspaces.sort_unstable();
        keyspaces.dedup();
        let mut keys = vec![self.names.tags.clone()];
        if !keyspaces.is_empty() {
            keys.extend([self.names.state.clone(), self.names.lines.clone()]);
        }
        // Lua counts from 1.
        let first_list = keys.len() + 1;
        keys.extend(keyspaces.iter().map(|keyspace| self.names.key_list(keyspace)));
        let check = Command::script(&scripts::LISTS_CHECK, keys);
        let check = check.int(mark.birth).int(mark.number).int(keys_up_to);
        let check = names.iter().fold(check, |check, dependency| {
            let place = dependency.keyspace().and_then(|it| keyspaces.binary_search(&it).ok());
            let list = place.map_or(1, |place| first_list + place);
            check.int(list as u64).arg(dependency.name().unwrap_or("#").to_owned())
        });
        let families = BTreeSet::from_iter(names.iter().flat_map(Dependency::families));
        families.into_iter().fold(check, |check, family| check.int(1).arg(family_tag(family)))
    }

    /// Gives entries, by their Redis keys, the later marks up to which they have been tested. Without
    /// that, changes of other names would push even the entries that are in use off the lists.
    pub async fn advance(&self, entries: Vec<(Bytes, Body, ListMark)>) {
        let advance = |(name, body, mark): (Bytes, Body, ListMark)| {
            let [checksum, moved] = body.with_mark(&name, mark);
            Command::script(&scripts::ADVANCE, vec![name]).arg(checksum).arg(moved)
        };
        // One that fails is tried again after the entry's next check.
        self.redis.run_all(entries.into_iter().map(advance).collect()).await;
    }

    /// The longest replica lag of any reader with tags, or `None` if there is no list.
    /// Creates nothing and runs no script.
    pub async fn peek_lag(&self) -> Result<Option<Duration>, Fault> {
        let score =
            self.redis.run(Command::new("ZSCORE", self.names.tags.clone()).arg("#lag")).await?;
        Ok(score.value.number().map(i64::unsigned_abs).map(Duration::from_millis))
    }
}
