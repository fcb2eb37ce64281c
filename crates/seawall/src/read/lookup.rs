//! Stage 1: looking in Redis, and choosing between what it has and what L1 had.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{join, join_all};

use seawall_l1::{Entry, Held};
use seawall_policy::{
    AfterLookup, Cached, LookupFacts, Moment, ServeLimits, Verification, after_lookup,
};

use super::context::Context;
use super::flight::{Found, Outcome, Route, Store};
use super::leader::{L2State, Leader};
use super::load::Origin;
use super::local::LocalLevel;

use super::pins::Pins;
use super::shared::{LookupResult, SharedLevel};
use crate::Source;
use crate::key::AnyKey;

pub(crate) struct CacheLookup {
    context: Arc<Context>,
    local: Arc<LocalLevel>,
    shared: Arc<SharedLevel>,
    origin: Arc<Origin>,
    pins: Arc<Pins>,
}

impl CacheLookup {
    pub(crate) fn new(
        context: Arc<Context>,
        local: Arc<LocalLevel>,
        shared: Arc<SharedLevel>,
        origin: Arc<Origin>,
        pins: Arc<Pins>,
    ) -> Self {
        Self { context, local, shared, origin, pins }
    }

    /// Answers the flights that the cache can answer, and returns those that need a load.
    pub(super) async fn run(&self, mut leaders: Vec<Leader>) -> Vec<Leader> {
        let looked = Vec::from_iter(leaders.extract_if(.., |it| it.request.finding.is_some()));
        if looked.is_empty() {
            return self.ask(leaders).await;
        }
        let (mut missing, others) =
            join(Box::pin(self.resume(looked)), Box::pin(self.ask(leaders))).await;
        missing.extend(others);
        missing
    }

    /// Goes on from what the reads' first lookups have found.
    async fn resume(&self, leaders: Vec<Leader>) -> Vec<Leader> {
        let (mut missing, mut located, mut reads) = (Vec::new(), Vec::new(), Vec::new());
        for mut leader in leaders {
            let Some(finding) = leader.request.finding.take() else { continue };
            match finding.read {
                Ok((key, read)) => {
                    leader.locate_at(Ok(key));
                    located.push((leader, finding.asked_at));
                    reads.push(Ok(read));
                }
                Err(why) => missing.extend(self.decide(leader, Some(Err(why)), finding.asked_at)),
            }
        }
        let Some(l2) = self.shared.l2() else { return missing };
        let keys = Vec::from_iter(located.iter().filter_map(|(it, _)| it.located()));
        let options = self.shared.options(Leader::first_deadline(located.iter().map(|(it, _)| it)));
        let reads = self.shared.check(l2, &keys, reads, &options).await;
        let decide = |((leader, asked_at), read)| self.decide(leader, Some(read), asked_at);
        missing.extend(located.into_iter().zip(reads).filter_map(decide));
        missing
    }

    async fn ask(&self, mut leaders: Vec<Leader>) -> Vec<Leader> {
        self.locate(&mut leaders).await;
        let (asked_at, mut hot) = (self.local.now(), Vec::new());
        let mut missing = Vec::from_iter(leaders.extract_if(.., |it| it.route().skips_cache()));
        if self.context.settings().hot_copies > 0 {
            for leader in std::mem::take(&mut leaders) {
                match self.pick_copy(&leader) {
                    Some(copy) => hot.push(self.read_copy(leader, copy, asked_at)),
                    None => leaders.push(leader),
                }
            }
        }

        let primaries = async {
            let keys = leaders.iter().filter_map(Leader::located).collect();
            let options = self.shared.options(Leader::first_deadline(&leaders));
            let mut reads = self.shared.read(keys, &options).await.into_iter();
            let decide = |leader: Leader| {
                let read = leader.located().and_then(|_| reads.next());
                self.decide(leader, read, asked_at)
            };
            missing.extend(leaders.into_iter().filter_map(decide));
        };
        if hot.is_empty() {
            primaries.await;
        } else {
            let (hot, ()) = Box::pin(join(join_all(hot), primaries)).await;
            missing.extend(hot.into_iter().flatten());
        }
        missing
    }

    /// Whether there is nothing to look at, so that the stage would only pass the flight on.
    pub(super) fn can_skip(&self, leader: &Leader) -> bool {
        self.shared.l2().is_none() && leader.held().is_none() && leader.route() != Route::CacheOnly
    }

    /// Finds the entry of each flight that has to do with Redis.
    ///
    /// The generation is read after the flights began. A clear before this point gives them the new
    /// generation, and one after it invalidates them.
    async fn locate(&self, leaders: &mut [Leader]) {
        let uses_redis =
            |it: &Leader| it.is_cached() && it.route() != Route::OriginOnly(Store::InL1);
        let ids = Vec::from_iter(leaders.iter().filter(|it| uses_redis(it)).map(Leader::id));
        let keys = self.shared.locate(ids).await;
        for (leader, key) in leaders.iter_mut().filter(|it| uses_redis(it)).zip(keys) {
            leader.locate_at(key);
        }
    }

    /// Whether a read of the key should ask for one of its hot copies.
    pub(super) fn is_hot(&self, hash: u64, id: &[u8]) -> bool {
        let settings = self.context.settings();
        settings.hot_copies > 0
            && (self.local.reads_per_second(hash, id) >= settings.hot_threshold.into()
                || self.pins.contains(id))
    }

    fn pick_copy(&self, leader: &Leader) -> Option<Bytes> {
        let is_wanted = leader.located().is_some()
            && leader.request.is_awaited()
            && self.is_hot(leader.hash(), leader.id());
        is_wanted.then(|| self.shared.pick_copy(leader.id()))?
    }

    /// Whether a read that finds this entry may have to do more than return it.
    pub(super) fn is_due(&self, id: &[u8], entry: &Entry, now: Moment) -> bool {
        now >= entry.life.refresh_at
            || now >= entry.life.pinned_refresh_at() && self.pins.contains(id)
    }

    /// Makes an entry from Redis ready for L1.
    pub(super) fn accept(&self, key: &AnyKey, mut entry: Entry) -> Entry {
        self.context.functions.weigh(key, &mut entry);
        self.origin.good_keys().add_if_room(key, !entry.dependencies.is_empty());
        entry
    }

    async fn read_copy(&self, leader: Leader, copy: Bytes, asked_at: Moment) -> Option<Leader> {
        let read = match leader.located() {
            Some(key) => {
                Some(self.shared.read_copy((key, leader.id()), copy, leader.request.deadline).await)
            }
            None => None,
        };
        self.decide(leader, read, asked_at)
    }

    /// Answers the flight if the cache can, and returns it if a load is due. That may be a refresh,
    /// whose waiters have the old value. `read` is `None` if Redis was not asked.
    pub(super) fn decide(
        &self,
        mut leader: Leader,
        read: Option<LookupResult>,
        asked_at: Moment,
    ) -> Option<Leader> {
        let read = read.and_then(|read| read.map_err(|why| leader.cut_off(why)).ok());
        if let Some(key) = read.as_ref().and_then(|read| read.side.clone()) {
            // Another schema version has the key, so the flight goes on with its own side entry.
            leader.locate_at(Ok(key));
        }
        leader.checked(asked_at, read.as_ref().map(|read| read.seen.clone()));
        if leader.route().skips_cache() {
            return Some(leader);
        }

        let (answered, leased) = (read.is_some(), read.as_ref().is_some_and(|read| read.leased));
        let in_l2 = read.and_then(|read| read.found).map(|(entry, _)| entry);
        let missing_in_l2 = answered && in_l2.is_none();

        let best = match in_l2 {
            Some(entry) => {
                let entry = self.accept(&leader.request.key, entry);
                leader.fill_l1(Some(entry.clone()));
                Some(self.with_limits(Found::new(entry, Source::L2), Verification::Checked))
            }
            None => leader.held().filter(|held| self.may_use(held)).map(|held| {
                let cut_off = match leader.l2() {
                    _ if self.shared.l2().is_none() => self.is_out_of_reach(leader.id()),
                    L2State::CutOff(why) => self.shared.is_outage(leader.id(), *why),
                    _ => !answered || self.shared.cannot_store(leader.id(), &held.entry),
                };
                self.of_l1(held, cut_off)
            }),
        };
        if leader.route() == Route::CacheOnly {
            let servable = best.filter(|(_, limits)| self.local.now() < limits.serve_until);
            leader.end(servable.map_or(Outcome::Retry, |(found, _)| Outcome::Answer(found)));
            return None;
        }
        let Some((found, limits)) = best else { return Some(leader) };

        let (now, backoff) = (self.local.now(), self.origin.backoff());
        // Most entries are far from due, and need neither of the two locks below.
        let may_be_due = missing_in_l2 || now >= found.entry.life.pinned_refresh_at();
        let facts = LookupFacts {
            purpose: leader.request.purpose,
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
            AfterLookup::Refresh if leader.request.is_awaited() => {
                match self.origin.refresh_permit(leader.request.loader.is_some()) {
                    Some(permit) => {
                        leader.request.become_refresh(permit);
                        leader.state().lower();
                        true
                    }
                    None => false,
                }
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

    /// Background work does not wait for the holder of a lease, and leaves the key to it.
    pub(super) fn leave_to_holder(&self, leader: Leader) {
        self.origin.backoff().leave_to_holder(leader.hash(), self.local.now());
        leader.end(Outcome::Retry);
    }

    /// L1's entry, if it may answer a read without asking Redis: because it is verified, or
    /// because Redis is known to be out of reach.
    pub(super) fn servable(&self, id: &[u8], held: Option<&Held>, now: Moment) -> Option<Found> {
        let (found, limits) = held
            .filter(|it| self.may_use(it))
            .map(|it| self.of_l1(it, !it.verified && self.is_out_of_reach(id)))?;
        (now < limits.serve_until).then_some(found)
    }

    pub(super) fn is_out_of_reach(&self, id: &[u8]) -> bool {
        self.shared.is_out_of_reach(id)
    }

    fn may_use(&self, held: &Held) -> bool {
        held.verified || !self.context.writer.is_strict()
    }

    fn of_l1(&self, held: &Held, cut_off: bool) -> (Found, ServeLimits) {
        let trusted_until = held.trusted_until;
        let verification = match (held.verified, cut_off) {
            (true, _) => Verification::Verified { trusted_until },
            (false, true) => Verification::CutOff { trusted_until },
            (false, false) => Verification::Unverified { trusted_until },
        };
        let found =
            Found { entry: held.entry.clone(), source: Source::L1, is_unverified: !held.verified };
        self.with_limits(found, verification)
    }

    fn with_limits(&self, found: Found, verification: Verification) -> (Found, ServeLimits) {
        let (life, absent) = (found.entry.life, found.entry.value.is_none());
        (found, self.context.settings().expiry.serve_limits(life, absent, verification))
    }
}
