//! Stage 1: looking in Redis, and choosing between what it has and what L1 had.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{join, join_all};
use seawall_invalidation::LIVE_FOR;
use seawall_l1::Held;
use seawall_l2_redis::transport::{Fault, ReadOptions};
use seawall_policy::{
    AfterLookup, Cached, LookupFacts, Moment, ServeLimits, Verification, after_lookup,
};
use seawall_resilience::deadline_after;
use tokio::time::Instant;

use super::flight::Found;
use super::leader::{L2State, Leader};
use super::origin::{Basis, LoadChain};
use super::shared::{Asked, Unread};
use super::{Context, LocalLevel, Origin, Outcome, Pins, SharedLevel};
use crate::{Key, Source, ThreadSafe};

pub(crate) struct CacheLookup<K, V: ThreadSafe> {
    context: Arc<Context<K, V>>,
    local: Arc<LocalLevel<V>>,
    shared: Arc<SharedLevel<K, V>>,
    origin: Arc<Origin<K, V>>,
    pins: Arc<Pins<K>>,
}

impl<K: Key + Clone, V: ThreadSafe> CacheLookup<K, V> {
    pub(crate) fn new(
        context: Arc<Context<K, V>>,
        local: Arc<LocalLevel<V>>,
        shared: Arc<SharedLevel<K, V>>,
        origin: Arc<Origin<K, V>>,
        pins: Arc<Pins<K>>,
    ) -> Self {
        Self { context, local, shared, origin, pins }
    }

    /// Answers the flights that the cache can answer, and returns those that need a load, or a
    /// [lookup of their own](L2State::Elsewhere).
    pub(super) async fn run(&self, mut leaders: Vec<Leader<K, V>>) -> Vec<Leader<K, V>> {
        leaders.iter_mut().filter(|it| it.compares()).for_each(|it| self.compare_with_l1(it));
        // The generation is read after the flights began. A clear before this point gives them the
        // new generation, and one after it invalidates them.
        let mut ids = Vec::with_capacity(leaders.len());
        ids.extend(leaders.iter().filter(|it| it.is_cached()).map(Leader::id));
        let keys = match leaders.iter().filter_map(|it| it.state().starter().fence).max() {
            Some(fence) if !Box::pin(self.confirm_record(fence, &leaders)).await => {
                vec![Err(Unread::Failed); ids.len()]
            }
            _ => self.shared.locate(ids).await,
        };
        for (leader, key) in leaders.iter_mut().filter(|it| it.is_cached()).zip(keys) {
            match key {
                Ok(key) => drop(leader.set_l2(L2State::Located { key, seen: Bytes::new() })),
                Err(why) => leader.cut_off(why),
            }
        }

        let (asked_at, mut hot) = (self.local.now(), Vec::new());
        if self.context.settings().hot_copies > 0 {
            for leader in std::mem::take(&mut leaders) {
                match self.pick_copy(&leader) {
                    Some(copy) => hot.push(self.read_copy(leader, copy, asked_at)),
                    None => leaders.push(leader),
                }
            }
        }
        let primaries = async {
            let mut keys = Vec::with_capacity(leaders.len());
            keys.extend(leaders.iter().filter_map(Leader::located));
            let options = ReadOptions {
                is_for_strangers: leaders.first().is_some_and(Leader::is_among_strangers),
                ..self.shared.options(Leader::first_deadline(&leaders))
            };
            let mut reads = self.shared.read(keys, &options).await.into_iter();
            let decide = |leader: Leader<K, V>| {
                let read = leader.located().and_then(|_| reads.next());
                self.decide(leader, read, asked_at)
            };
            Vec::from_iter(leaders.into_iter().filter_map(decide))
        };
        if hot.is_empty() {
            return primaries.await;
        }
        let (hot, mut missing) = Box::pin(join(join_all(hot), primaries)).await;
        missing.extend(hot.into_iter().flatten());
        missing
    }

    /// A read that would have been a hit in L1 does not ask Redis.
    fn compare_with_l1(&self, leader: &mut Leader<K, V>) {
        let now = self.local.now();
        if let Some(held) = leader.held().filter(|held| now < held.hit_until()) {
            leader.compare_with(Found { entry: held.entry.clone(), source: Source::L1 });
        }
    }

    /// A loader's read must not miss a clear whose notice is still on its way. Returns whether Redis
    /// is still worth asking, which it is not after a timeout.
    async fn confirm_record(&self, fence: Instant, leaders: &[Leader<K, V>]) -> bool {
        let Err(fault) = self.shared.confirm_record(fence).await else { return true };
        leaders.iter().for_each(|leader| leader.state().weaken(Basis::Unchecked));
        !matches!(fault, Fault::Timeout)
    }

    fn pick_copy(&self, leader: &Leader<K, V>) -> Option<Bytes> {
        let (id, threshold) = (leader.id(), self.context.settings().hot_threshold.into());
        let hot =
            self.local.reads_per_second(leader.hash(), id) >= threshold || self.pins.contains(id);
        self.shared
            .pick_copy(id)
            .filter(|_| hot && leader.is_awaited() && leader.located().is_some())
    }

    async fn read_copy(
        &self,
        leader: Leader<K, V>,
        copy: Bytes,
        asked_at: Moment,
    ) -> Option<Leader<K, V>> {
        let read = match leader.located() {
            Some(key) => Some(self.shared.read_copy(key, copy, leader.deadline()).await),
            None => None,
        };
        self.decide(leader, read, asked_at)
    }

    /// Answers the flight if the cache can, and returns it if a load is due. That may be a refresh,
    /// whose waiters have the old value. `read` is `None` if Redis was not asked.
    pub(super) fn decide(
        &self,
        mut leader: Leader<K, V>,
        read: Option<Asked<V>>,
        asked_at: Moment,
    ) -> Option<Leader<K, V>> {
        if leader.is_among_strangers() && matches!(read, Some(Err(Unread::Elsewhere))) {
            leader.set_l2(L2State::Elsewhere);
            return Some(leader);
        }
        let read = read.and_then(|read| read.map_err(|why| leader.cut_off(why)).ok());
        if let Some(key) = read.as_ref().and_then(|read| read.side.clone()) {
            leader.move_aside(key);
        }
        leader.checked(asked_at, read.as_ref().map(|read| read.fingerprint.clone()));
        let (answered, leased) = (read.is_some(), read.as_ref().is_some_and(|read| read.leased));
        let in_l2 = read.and_then(|read| read.found).map(|(entry, _)| entry);
        let missing_in_l2 = answered && in_l2.is_none();
        let fenced = leader.state().starter().fence.is_some();
        let best = match in_l2 {
            Some(mut entry) => {
                let (value, bytes) = (entry.value.as_deref(), entry.bytes as usize);
                entry.bytes = self.context.functions.weight(leader.key(), value, bytes);
                leader.fill_l1(Some(entry.clone()));
                Some(self.with_limits(Found { entry, source: Source::L2 }, Verification::Checked))
            }
            None => leader.held().map(|held| {
                // To a loader, L1's entry is unverified: its notice may be on the way.
                let held =
                    Held { entry: held.entry.clone(), verified: held.verified && !fenced, ..*held };
                let cut_off = match leader.l2() {
                    _ if self.shared.is_local() => self.is_out_of_reach(leader.id()),
                    L2State::CutOff(why) => self.shared.is_outage(leader.id(), *why),
                    _ => !answered || self.shared.is_useless(),
                };
                self.of_l1(&held, cut_off)
            }),
        };
        if leader.compares() {
            return self.decide_comparison(leader, best);
        }
        let Some((found, limits)) = best else { return Some(leader) };

        let (now, backoff) = (self.local.now(), self.origin.backoff());
        if fenced && found.source == Source::L1 && now < limits.serve_until {
            leader.state().weaken(Basis::Unchecked);
        }
        // Most entries are far from due, and need neither of the two locks below.
        let may_be_due = missing_in_l2 || now >= found.entry.life.pinned_refresh_at();
        let facts = LookupFacts {
            purpose: leader.purpose(),
            cached: Some(Cached { life: found.entry.life, limits }),
            missing_in_l2,
            leased,
            pinned: may_be_due && self.pins.contains(leader.id()),
            backing_off: may_be_due && backoff.is_waiting(leader.hash(), now),
        };
        let loads = match after_lookup(facts, now) {
            AfterLookup::Answer => false,
            AfterLookup::LeaveToHolder => {
                backoff.leave_to_holder(leader.hash(), now);
                false
            }
            AfterLookup::Refresh if leader.is_awaited() => {
                let permit = self.origin.refresh_permit(leader.request());
                permit.map(|permit| leader.become_refresh(permit)).is_some()
            }
            AfterLookup::Refresh | AfterLookup::Load => true,
        };
        if loads {
            leader.offer_old(found, limits);
            return Some(leader);
        }
        leader.end(Outcome::Answer(found));
        None
    }

    /// The flight loads whatever the cache has, unless it is to verify an entry and there is none.
    fn decide_comparison(
        &self,
        mut leader: Leader<K, V>,
        best: Option<(Found<V>, ServeLimits)>,
    ) -> Option<Leader<K, V>> {
        // A stale value is allowed to differ, so there is nothing to verify in it.
        let (now, serves_stale) = (self.local.now(), leader.is_awaited());
        if let Some((found, limits)) = best
            && now < limits.serve_until
            && (serves_stale || now < found.entry.life.fresh_until)
        {
            leader.compare_with(found);
        }
        if leader.is_awaited() || leader.compared().is_some() {
            return Some(leader);
        }
        leader.end(Outcome::Passed);
        None
    }

    /// Background work does not wait for the holder of a lease, and leaves the key to it.
    pub(super) fn leave_to_holder(&self, leader: Leader<K, V>) {
        self.origin.backoff().leave_to_holder(leader.hash(), self.local.now());
        leader.end(Outcome::Passed);
    }

    /// L1's entry, if it may answer a read without asking Redis: because it is verified, or
    /// because Redis is known to be out of reach.
    pub(super) fn servable(
        &self,
        id: &[u8],
        held: Option<&Held<V>>,
        now: Moment,
    ) -> Option<Found<V>> {
        let (found, limits) =
            held.map(|it| self.of_l1(it, !it.verified && self.is_out_of_reach(id)))?;
        (now < limits.serve_until).then_some(found)
    }

    /// Reads the key without a flight. If Redis does not answer, L1's unverified entry has to do.
    pub(super) async fn peek(&self, id: &[u8]) -> Option<Found<V>> {
        let now = self.local.now();
        let key = self.shared.locate(vec![id]).await.pop()?;
        let deadline = Some(deadline_after(self.context.settings().max_wait));
        let read = match key {
            Ok(key) => self.shared.read(vec![&key], &self.shared.options(deadline)).await.pop()?,
            Err(why) => Err(why),
        };
        let (found, limits) = match read {
            Ok(read) => {
                let found = Found { entry: read.found?.0, source: Source::L2 };
                self.with_limits(found, Verification::Checked)
            }
            Err(why) => {
                self.of_l1(&self.local.l1().probe(id, now).held?, self.shared.is_outage(id, why))
            }
        };
        (now < limits.serve_until).then_some(found)
    }

    /// The fence that a read of this key has to pass. Without Redis L1 misses no invalidation, and
    /// while the key's node is away there is nothing to check it against.
    pub(super) fn fence_for(&self, chain: &LoadChain, id: &[u8]) -> Option<Instant> {
        let fence = chain.fence().filter(|_| self.shared.l2().is_some())?;
        if self.is_out_of_reach(id) {
            chain.weaken(Basis::Unchecked);
            return None;
        }
        Some(fence)
    }

    /// Whether a loader's read has yet to [catch up](Self::catch_up).
    pub(super) fn is_behind(&self, chain: &LoadChain) -> bool {
        chain.fence().is_some_and(|fence| self.shared.notices_to_await(fence).is_some())
    }

    /// Waits for the notices up to the loader's fence, which is how a local keyspace passes it.
    pub(super) async fn catch_up(&self, chain: &LoadChain) {
        let Some(fence) = chain.fence() else { return };
        let Some(notices) = self.shared.notices_to_await(fence) else { return };
        // A loader that reads again and again waits only once for a silent subscription.
        if self.is_subscribed() && chain.basis() == Basis::Checked {
            let deadline = deadline_after(self.context.command_timeout);
            self.context.env.runtime().timeout_at(deadline, notices.reach(fence)).await;
        }
        if !notices.has_reached(fence) {
            chain.weaken(Basis::Unchecked);
        }
    }

    fn is_subscribed(&self) -> bool {
        self.local.now() < self.local.l1().trust().live_until()
    }

    pub(super) fn is_out_of_reach(&self, id: &[u8]) -> bool {
        self.shared.is_out_of_reach(id)
    }

    fn of_l1(&self, held: &Held<V>, cut_off: bool) -> (Found<V>, ServeLimits) {
        let trusted_until = held.trusted_until;
        let verification = match (held.verified, cut_off) {
            (true, _) => Verification::Verified { trusted_until },
            (false, true) => Verification::CutOff { trusted_until },
            // It cannot be checked, and each read would be a load. For a short time after its own
            // load, a notice that it has missed is recent enough to be within the promise.
            (false, false) if self.shared.is_local() && !self.is_subscribed() => {
                let checked_at = trusted_until - self.context.settings().l1_ttl;
                match self.local.now() < checked_at + LIVE_FOR {
                    true => Verification::CutOff {
                        trusted_until: trusted_until.min(checked_at + LIVE_FOR),
                    },
                    false => Verification::Unverified { trusted_until },
                }
            }
            (false, false) => Verification::Unverified { trusted_until },
        };
        self.with_limits(Found { entry: held.entry.clone(), source: Source::L1 }, verification)
    }

    fn with_limits(&self, found: Found<V>, verification: Verification) -> (Found<V>, ServeLimits) {
        let (life, absent) = (found.entry.life, found.entry.value.is_none());
        (found, self.context.settings().expiry.serve_limits(life, absent, verification))
    }
}
