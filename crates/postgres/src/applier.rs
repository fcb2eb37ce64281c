//! Carries out the invalidations of visible commits, and decides how far the slot may move.

use std::collections::{BTreeSet, VecDeque};
use std::mem::take;
use std::time::Duration;

use pgwire_replication::Lsn;
use seawall::Delivery;
use seawall::follower_access::Access;
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::heartbeat::Heartbeat;
use crate::progress::Progress;
use crate::rules::{Rules, Target};
use crate::stale::{Cause, Stale};
use crate::stream::{Commit, Stamp};

/// The slot stays this many steps behind, which is at least 30 s. A Redis failover can lose deletes
/// that old. The client replays them, but if this process dies first, only the slot still has them.
const TRAIL_STEPS: usize = 32;
/// A little less than the time between two heartbeats.
const TRAIL_STEP: Duration = Duration::from_millis(940);
/// With more than this unconfirmed, the changes wait in the database's log. That keeps the client's
/// journal far from its bound, where it would clear a keyspace.
const MAX_UNCONFIRMED_BYTES: usize = 4 << 20;
const RETRY_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Applier<'a> {
    cache: &'a Access,
    rules: &'a Rules,
    progress: &'a Progress,
    /// Where the stream began.
    start: Lsn,
    last_heartbeat: Heartbeat,
    /// Rules to clear at the next heartbeat, so that their tables' writes cause one clear a second.
    unreadable: BTreeSet<usize>,
    unconfirmed: Stale,
    /// The confirmed heartbeats that are not acknowledged yet, one for each step.
    trail: VecDeque<(Instant, Lsn)>,
}

impl<'a> Applier<'a> {
    pub(crate) fn new(
        cache: &'a Access,
        rules: &'a Rules,
        progress: &'a Progress,
        start: Lsn,
    ) -> Self {
        let (last_heartbeat, unreadable, unconfirmed, trail) = Default::default();
        Self { cache, rules, progress, start, last_heartbeat, unreadable, unconfirmed, trail }
    }

    /// The commits must be visible to the loaders by now.
    pub(crate) async fn apply(&mut self, commits: Vec<Commit>) -> Result<(), Error> {
        let oldest = commits.first().map(|commit| commit.stamp.time);
        let (mut stale, mut latest_heartbeat) = (Stale::default(), None);
        for mut commit in commits {
            self.unreadable.extend(commit.unreadable);
            if let Some(heartbeat) = commit.heartbeat {
                self.add_clears(&mut commit.stale, heartbeat, commit.stamp);
                latest_heartbeat = Some(commit.stamp);
            }
            // A clear that is streamed again is sent again, and Redis ignores it unless it lost it.
            if commit.stale.clears().next().is_some()
                && !self.progress.was_invalidated(commit.stamp.time)
            {
                self.announce_clears(&commit.stale);
            }
            stale.extend(commit.stale);
        }

        // While one shard is down, the keys of the others are still invalidated.
        self.deliver(stale).await?;
        if latest_heartbeat.is_some() {
            self.retry().await?;
        }
        while self.unconfirmed.bytes() > MAX_UNCONFIRMED_BYTES {
            sleep(RETRY_EVERY).await;
            self.retry().await?;
        }
        if self.unconfirmed.is_empty() {
            oldest.inspect(|time| self.progress.invalidated(*time));
            latest_heartbeat.inspect(|stamp| self.confirm(*stamp));
        }
        Ok(())
    }

    /// Clears what the stream cannot vouch for between the last heartbeat and this one.
    fn add_clears(&mut self, stale: &mut Stale, heartbeat: Heartbeat, stamp: Stamp) {
        // A stream that does not begin with a heartbeat is that of a new slot, or of one that was
        // moved by hand. Its first heartbeat then differs from the empty one in every rule.
        if stamp.position != self.start {
            let unreadable = take(&mut self.unreadable);
            for (place, rule) in self.rules.all().iter().enumerate() {
                let doubt = heartbeat.doubt_since(&self.last_heartbeat, rule.id());
                if let Some(cause) =
                    doubt.or(unreadable.contains(&place).then_some(Cause::UnreadableKey))
                {
                    stale.clear(place, stamp.clear_id(rule), cause);
                }
            }
        }
        self.last_heartbeat = heartbeat;
    }

    fn announce_clears(&self, stale: &Stale) {
        let mut announced = BTreeSet::new();
        for (place, _, cause) in stale.clears().filter(|(_, id, _)| announced.insert(*id)) {
            let rule = &self.rules.all()[place];
            let table = rule.table.to_string();
            match &rule.target {
                Target::Key { keyspace, .. } => {
                    tracing::warn!(keyspace, table, "clearing the keyspace: {cause}")
                }
                Target::Tag(_) => tracing::warn!(table, "clearing every tagged entry: {cause}"),
            }
            self.progress.count_clear();
        }
    }

    async fn deliver(&mut self, stale: Stale) -> Result<(), Error> {
        if !stale.is_empty()
            && self.cache.write(stale.changes(self.rules)).await? != Delivery::Confirmed
        {
            self.unconfirmed.extend(stale);
        }
        Ok(())
    }

    /// The client's journal replays these too, but it does not say when a write is done.
    async fn retry(&mut self) -> Result<(), Error> {
        let unconfirmed =
            if self.cache.is_writable() { take(&mut self.unconfirmed) } else { Stale::default() };
        self.deliver(unconfirmed).await
    }

    fn confirm(&mut self, heartbeat: Stamp) {
        self.progress.confirm_heartbeat(heartbeat.time);
        // Time in which Redis is away does not count, nor do heartbeats that come in a rush.
        let is_later = self.trail.back().is_none_or(|(at, _)| at.elapsed() >= TRAIL_STEP);
        if is_later && self.cache.is_writable() {
            self.trail.push_back((Instant::now(), heartbeat.position));
        }
        if self.trail.len() > TRAIL_STEPS
            && let Some((_, position)) = self.trail.pop_front()
        {
            self.progress.set_safe_position(position);
        }
    }
}
