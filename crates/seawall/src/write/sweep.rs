//! The job that lets the log forget its lines, and that finishes what dead writers have left.
//!
//! Every instance runs it once a second. The log gives the sweep itself to one of them at a time, so it
//! outlives any writer. Whatever it finds undone, it does as an ordinary write with a line of its own.
//! Otherwise that would be the only delete, and a failover could lose it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use seawall_invalidation::{Change, Clear, Event, Extent, Line, Scope, numbers_in, sweep_after};
use tokio::time::Instant;

use super::Steps;
use super::expiry::Expiry;
use super::steps::NAMES_PER_LINE;
use crate::Delivery;
use crate::backend::{Fault, L2, SweepStep};
use crate::env::{Env, NextRun, Timer};
use crate::log::{raise_once_voids_are_logged, void_if_behind};

const EVERY: Duration = Duration::from_secs(1);
/// After an outage, a writer that is still alive has reported again within this.
const WRITERS_RETURN_WITHIN: Duration = Duration::from_secs(5);

/// Half of what the log can hold. Beyond it lines are swept early, because a full log forgets them
/// unswept.
const MANY_LINES: usize = 250_000;

pub(crate) struct Sweeper {
    env: Arc<Env>,
    steps: Arc<Steps>,
    expiry: Expiry,
    timers: [Timer; 2],
}

impl Sweeper {
    /// `None` without Redis.
    pub(crate) fn start(env: Arc<Env>, steps: Arc<Steps>) -> Option<Arc<Self>> {
        steps.backend().l2()?;
        let timers = [(); 2].map(|()| env.timers().timer());
        let sweeper = Arc::new(Self { env, steps, expiry: Expiry::default(), timers });
        sweeper.timers[0].start(&sweeper, sweeper.env.stop(), Self::sweep_if_due);
        sweeper.timers[1].start(&sweeper, sweeper.env.stop(), Self::finish_for_the_dead);
        Some(sweeper)
    }

    async fn finish_for_the_dead(self: Arc<Self>) -> NextRun {
        let (l2, log) = (self.steps.backend().l2()?, self.steps.log());
        self.expiry.close_expired_intents(&self.steps, l2).await;
        if log.standing.log_vouches() {
            let is_due = |(_, ended): &(_, Instant)| ended.elapsed() >= WRITERS_RETURN_WITHIN;
            if let Some((began, ended)) = log.facts().outage.filter(is_due)
                && self.clear_for_vanished_writers(l2, Some(began.elapsed())).await.unwrap_or(false)
            {
                log.forget_outage(ended);
            }
        }
        Some(self.env.timers().next_tick(EVERY))
    }

    /// A writer that was stopped during an outage took its queue with it, and nobody knows its keys.
    /// `outage` is how long ago one began that this instance saw. False if it is too early to tell.
    async fn clear_for_vanished_writers(
        &self,
        l2: &L2,
        outage: Option<Duration>,
    ) -> Result<bool, Fault> {
        let Some(vanished) = l2.log().claim_vanished_writers(outage).await? else {
            return Ok(false);
        };
        let mut are_cleared = true;
        for scope in vanished.scopes {
            tracing::warn!(
                ?scope,
                "a writer vanished during an outage, so what it wrote is cleared"
            );
            let clear = Change { scope, extent: Extent::All(Clear::new(true)) };
            are_cleared &= self.steps.replay(&clear).await == Delivery::Confirmed;
        }
        // Otherwise they stay listed, in case this instance vanishes too.
        if are_cleared && !vanished.writers.is_empty() {
            l2.log().forget_writers(vanished.writers).await?;
        }
        Ok(true)
    }

    async fn sweep_if_due(self: Arc<Self>) -> NextRun {
        let (l2, log) = (self.steps.backend().l2()?, self.steps.log());
        if log.standing.log_vouches() {
            // What fails is still in the log for the next round.
            let _ = self.sweep(l2).await;
        }
        Some(self.env.timers().next_tick(EVERY))
    }

    async fn sweep(&self, l2: &L2) -> Result<(), Fault> {
        let (log, now_ms) = (self.steps.log(), l2.log().now_ms()?);
        let (facts, now) = (log.facts(), numbers_in(Duration::from_millis(now_ms)));
        // An instance that starts later learns of an open intent from its line.
        let before_intents = log.mirroring.oldest_open_line().map_or(u64::MAX, |line| line - 1);
        let due = now
            .saturating_sub(numbers_in(sweep_after()))
            .max(log.mirroring.line_before_latest(MANY_LINES))
            .min(before_intents)
            .min(log.mirroring.applied());
        let since_watermarks = Duration::from_millis(now_ms.abs_diff(facts.watermarked_at_ms));
        let needs_watermarks =
            since_watermarks >= sweep_after() / 3 || log.mirroring.line_count() > MANY_LINES;
        let has_lines =
            log.mirroring.oldest_line().is_some_and(|it| it <= due.min(facts.watermarked));
        let mut step = SweepStep { epoch: facts.epoch, ..SweepStep::default() };
        if needs_watermarks {
            if l2.log().sweep(step, &[]).await?.is_none() {
                return Ok(());
            }
            step.watermarked = self.raise_watermarks(l2).await?;
            self.clear_for_vanished_writers(l2, None).await?;
        } else if !has_lines || !self.reaches_all() {
            return Ok(());
        }
        let mut done = Vec::new();
        while let Some(lines) = l2.log().sweep(SweepStep { due, ..step }, &done).await?
            && !lines.is_empty()
        {
            self.make_sure_of(l2, &lines).await?;
            (done, step.watermarked) = (lines, 0);
        }
        Ok(())
    }

    /// A sweep that cannot reach every server could forget nothing.
    fn reaches_all(&self) -> bool {
        !self.steps.log().servers.has_suspects() && self.steps.backend().is_writable()
    }

    /// Returns the number that every watermark has now reached. While a server is away the others' are
    /// still raised, so that a log which overflows meanwhile voids only that server's entries.
    async fn raise_watermarks(&self, l2: &L2) -> Result<u64, Fault> {
        let (log, reaches_all) = (self.steps.log(), self.reaches_all());
        let mut shards = l2.redis().slots_by_shard();
        shards.retain(|(slots, is_connected)| *is_connected && !log.servers.is_any_suspect(slots));
        let (applied, swept) = (log.mirroring.applied(), log.mirroring.swept());
        let before =
            join_all(shards.iter().map(|(it, _)| l2.watermarks().raise(it, applied, swept)));
        let before = before.await.into_iter().collect::<Result<Vec<_>, _>>()?;
        let behind =
            shards.iter().zip(before).filter(|((it, _), was)| void_if_behind(log, it, *was, swept));
        let behind = Vec::from_iter(behind.map(|((shard, _), _)| shard));
        if behind.is_empty() {
            return if reaches_all { Ok(applied) } else { Err(Fault::Unavailable) };
        }
        // No connection showed this loss, so the instances may have filled L1 from the old entries.
        raise_once_voids_are_logged(log, l2, &behind).await;
        log.append(Event::Doubt).await?;
        Err(Fault::Unavailable)
    }

    /// Makes sure that Redis has all that these lines' writes did, and writes again what it lacks.
    async fn make_sure_of(&self, l2: &L2, lines: &[Line]) -> Result<(), Fault> {
        let mut keys = BTreeMap::<_, BTreeMap<_, _>>::new();
        let (mut clears, mirror) = (BTreeMap::new(), self.steps.log().mirror());
        for (line, event) in lines.iter().map(Line::original) {
            let change = match event {
                Event::Change(change) | Event::Close { change, .. } => change,
                // A load that was running may have stored a good value with an older mark.
                Event::Discard(change) if self.steps.log().servers.has_changed_lately() => change,
                _ => continue,
            };
            match (change.scope, change.extent) {
                (Scope::Keyspace(name), Extent::Named(named)) => {
                    let numbers = keys.entry(name).or_default();
                    // A line that was put back has its old number, and can follow a later one.
                    for key in named {
                        let latest = numbers.entry(key).or_default();
                        *latest = line.number().max(*latest);
                    }
                }
                // A record lists only its latest clears, and a later one is dealt with in its turn.
                (Scope::Keyspace(name), Extent::All(clear)) => {
                    if mirror.last_clear(mirror.scope(&name)) <= line.number() {
                        clears.insert(name, clear);
                    }
                }
                // The list of tags is on the log's server, and so has whatever the log has.
                (Scope::Tags, _) => {}
            }
        }
        let mut undone = Vec::new();
        for (name, clear) in clears {
            let record = self.steps.registry().record(&name);
            if !l2.records().has_cleared(record.names(), clear).await? {
                undone.push(record.change(Extent::All(Clear { keys_lost: true, ..clear })));
            }
        }
        for (name, keys) in keys {
            let left = self.keys_with_old_entries(l2, &name, keys).await?;
            let change = Change { scope: Scope::Keyspace(name), extent: Extent::Named(left) };
            undone.extend(change.split(NAMES_PER_LINE));
        }
        for change in undone {
            if self.steps.replay(&change).await == Delivery::Queued {
                return Err(Fault::Unavailable);
            }
        }
        Ok(())
    }

    /// Takes each key with the number of its line.
    async fn keys_with_old_entries(
        &self,
        l2: &L2,
        keyspace: &Arc<str>,
        keys: BTreeMap<Arc<str>, u64>,
    ) -> Result<Vec<Arc<str>>, Fault> {
        let (log, record) = (self.steps.log(), self.steps.registry().record(keyspace));
        let names = Vec::from_iter(keys.keys().cloned());
        if !names.is_empty() && record.for_write(l2).await?.filter {
            l2.filters().add(record.names(), &names).await?;
        }
        let entries = names.iter().map(|key| record.names().entry(key.as_bytes())).collect();
        let doubts_unmarked = log.servers.has_changed_lately();
        let mut old = Vec::new();
        for ((key, number), mark) in keys.into_iter().zip(l2.entries().marks(entries).await) {
            if mark?.is_some_and(|mark| mark < number && (mark > 0 || doubts_unmarked)) {
                old.push(key);
            }
        }
        Ok(old)
    }
}
