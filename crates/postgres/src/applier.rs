//! Carries out the invalidations of visible commits, and decides how far the slot may move.

use std::collections::{BTreeSet, VecDeque};
use std::mem::take;
use std::time::Duration;

use pgwire_replication::Lsn;
use seawall::follower_access::{Access, Receipt};
use tokio::time::Instant;

use crate::Error;
use crate::heartbeat::Heartbeat;
use crate::progress::FollowerPosition;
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

pub(crate) struct Applier<'a> {
    cache: &'a Access,
    rules: &'a Rules,
    progress: &'a FollowerPosition,
    /// Where the stream began.
    start: Lsn,
    last_heartbeat: Heartbeat,
    /// Rules to clear at the next heartbeat, so that their tables' writes cause one clear a second.
    unreadable: BTreeSet<usize>,
    /// The latest write that Redis did not confirm at once. The client replays it, and all before it.
    unconfirmed: Option<Receipt>,
    /// The confirmed heartbeats that are not acknowledged yet, one for each step.
    trail: VecDeque<(Instant, Lsn)>,
}

impl<'a> Applier<'a> {
    pub(crate) fn new(
        cache: &'a Access,
        rules: &'a Rules,
        progress: &'a FollowerPosition,
        start: Lsn,
    ) -> Self {
        Self {
            cache,
            rules,
            progress,
            start,
            last_heartbeat: Heartbeat::default(),
            unreadable: BTreeSet::new(),
            unconfirmed: None,
            trail: VecDeque::new(),
        }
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
        if !stale.is_empty() {
            let receipt = self.cache.write(stale.changes(self.rules)).await?;
            if !receipt.is_confirmed() {
                self.unconfirmed = Some(receipt);
            }
        }
        if let Some(receipt) = &self.unconfirmed
            && self.cache.queued_bytes() > MAX_UNCONFIRMED_BYTES
        {
            receipt.confirmed().await?;
        }
        self.unconfirmed.take_if(|receipt| receipt.is_confirmed());
        if self.unconfirmed.is_none() {
            if let Some(time) = oldest {
                self.progress.invalidated(time);
            }
            if let Some(stamp) = latest_heartbeat {
                self.confirm(stamp);
            }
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
