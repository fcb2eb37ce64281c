//! Carries out the invalidations of visible commits, and decides how far the slot may move.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use seawall::follower_access::{Access, Receipt};
use tokio::time::Instant;

use crate::Error;
use crate::heartbeat::Heartbeat;
use crate::progress::Progress;
use crate::rules::RuleSet;
use crate::stale::{Cause, Stale};
use crate::transaction::Commit;

/// The slot stays this many steps behind, which is at least 30 s. A Redis failover can lose deletes
/// that old. The client replays them, but if this process dies first, only the slot still has them.
const TRAIL_STEPS: usize = 32;
/// A little less than the time between two heartbeats.
const TRAIL_STEP: Duration = Duration::from_millis(940);
/// With more than this unconfirmed, the changes wait in the database's log. That keeps the client's
/// journal far from its bound, where it would clear a keyspace.
const MAX_UNCONFIRMED_BYTES: usize = 4 << 20;
/// Half the time between two heartbeats, in microseconds.
const HALF_A_BEAT: i64 = 500_000;

pub(crate) struct Applier<'a, P> {
    cache: &'a Access,
    rules: &'a RuleSet,
    progress: &'a Progress,
    /// `None` while the stream has had none that the cache is known to be right up to.
    last_heartbeat: Option<(Heartbeat, i64)>,

    /// Rules to clear at the next heartbeat.
    doubts: BTreeMap<usize, Cause>,
    /// The latest write that Redis did not confirm at once. The client replays it, and all before it.
    unconfirmed: Option<Receipt>,
    /// The confirmed heartbeats that are not acknowledged yet, one for each step.
    trail: VecDeque<(Instant, P)>,
}

impl<'a, P> Applier<'a, P> {
    pub(crate) fn new(cache: &'a Access, rules: &'a RuleSet, progress: &'a Progress) -> Self {
        Self {
            cache,
            rules,
            progress,
            last_heartbeat: None,
            doubts: BTreeMap::new(),
            unconfirmed: None,
            trail: VecDeque::new(),
        }
    }

    /// The commits must be visible to the loaders by now. Returns a heartbeat to acknowledge.
    pub(crate) async fn apply(&mut self, commits: Vec<Commit<P>>) -> Result<Option<P>, Error> {
        let oldest = commits.iter().find_map(|commit| commit.time);
        let (mut stale, mut latest_heartbeat) = (Stale::default(), None);
        for mut commit in commits {
            self.doubts.append(&mut commit.doubts);
            let beat = commit.heartbeat.take().zip(commit.time);
            // A commit without a time of its own counts as halfway to the next heartbeat.
            let time =
                commit.time.or(self.last_heartbeat.as_ref().map(|(_, time)| *time + HALF_A_BEAT));
            let is_heartbeat = beat.is_some();
            if let Some((heartbeat, time)) = beat {
                self.add_clears(&mut commit, heartbeat, time);
            }
            // A clear that is streamed again is sent again, and Redis ignores it unless it lost it.
            if commit.stale.clears().next().is_some()
                && !time.is_some_and(|time| self.progress.was_invalidated(time))
            {
                self.announce_clears(&commit.stale);
            }
            stale.extend(commit.stale);
            if is_heartbeat {
                latest_heartbeat = commit.time.map(|time| (time, commit.position));
            }
        }
        self.write(stale).await?;
        if self.unconfirmed.is_some() {
            return Ok(None);
        }
        oldest.into_iter().for_each(|time| self.progress.invalidated(time));
        Ok(latest_heartbeat.and_then(|(time, position)| self.confirm(time, position)))
    }

    async fn write(&mut self, mut stale: Stale) -> Result<(), Error> {
        for (place, id, _) in Vec::from_iter(stale.clears()) {
            if let Some(tag) = self.rules.all()[place].clear_marker(id)
                && self.cache.has_invalidated_tag(&tag).await
            {
                stale.forget_clear(place);
            }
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
        Ok(())
    }

    /// Clears what the stream cannot vouch for between the last heartbeat and this one.
    ///
    /// A stream that does not begin with a heartbeat which this cache has confirmed is that of a new slot, or
    /// of one that was moved by hand or for another cache. Then every rule is cleared.
    fn add_clears(&mut self, commit: &mut Commit<P>, heartbeat: Heartbeat, time: i64) {
        // The stream has passed over a heartbeat that was confirmed. So the database was restored, and has
        // lost commits that may be in the cache.
        let was_invalidated = |time| self.progress.was_invalidated(time);
        self.last_heartbeat.take_if(|(_, last)| {
            was_invalidated(*last + HALF_A_BEAT) && !was_invalidated(time - HALF_A_BEAT)
        });
        if commit.is_acknowledged && was_invalidated(time) {
            self.last_heartbeat = Some((heartbeat, time));
            return;
        }
        let (doubts, before) = (std::mem::take(&mut self.doubts), self.last_heartbeat.take());
        let before = before.map(|(heartbeat, _)| heartbeat).unwrap_or_default();
        for (place, rule) in self.rules.all().iter().enumerate() {
            let cause = heartbeat.doubt_since(&before, rule.id()).or(doubts.get(&place).copied());
            cause
                .into_iter()
                .for_each(|it| commit.stale.clear(place, rule.clear_id(&commit.id), it));
        }
        self.last_heartbeat = Some((heartbeat, time));
    }

    fn announce_clears(&self, stale: &Stale) {
        let mut announced = BTreeSet::new();
        for (place, _, cause) in stale.clears().filter(|(_, id, _)| announced.insert(*id)) {
            let rule = &self.rules.all()[place];
            let (table, target) = (rule.table.to_string(), rule.target_name());
            match rule.keyspace() {
                Some(keyspace) => tracing::warn!(keyspace, table, "clearing the keyspace: {cause}"),
                None => tracing::warn!(tag = target, table, "clearing the rule's tags: {cause}"),
            }
            self.progress.count_clear();
        }
    }

    fn confirm(&mut self, time: i64, position: P) -> Option<P> {
        self.progress.confirm_heartbeat(time);
        // Time in which Redis is away does not count, nor do heartbeats that come in a rush.
        let is_later = self.trail.back().is_none_or(|(at, _)| at.elapsed() >= TRAIL_STEP);
        if is_later && self.cache.is_writable() {
            self.trail.push_back((Instant::now(), position));
        }
        let is_long = self.trail.len() > TRAIL_STEPS;
        self.trail.pop_front_if(|_| is_long).map(|(_, position)| position)
    }
}
