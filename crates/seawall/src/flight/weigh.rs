//! Deciding, from what the cache has, whether a job is done or needs a load.

use seawall_l1::Held;
use seawall_policy::{Evidence, Moment, Terms};
use seawall_resilience::{Claim, Refusal};

use super::look::Sighting;
use super::{Found, Job};
use crate::keyspace::Core;
use crate::stats::Trigger;
use crate::{Error, ErrorKind, Key, Source, Value};

impl<K: Key + Clone, V: Value> Core<K, V> {
    /// L1's entry, if it may answer a read without asking Redis: because it is verified, or
    /// because Redis is known to be out of reach.
    pub(crate) fn servable(
        &self,
        id: &[u8],
        held: Option<&Held<V>>,
        now: Moment,
    ) -> Option<Found<V>> {
        let held = held?;
        let (found, evidence) = self.standing(held, !held.verified && self.is_out_of_reach(id));
        (now < self.terms(&found, evidence).serve_until).then_some(found)
    }

    /// Without the tag log no tagged load is stored in Redis, and without the bus none is verified
    /// in L1. Each read would then be a load.
    fn has_only_l1(&self) -> bool {
        let tagged = self.hub.l2.as_ref().filter(|_| self.functions.tags.is_some());
        tagged.is_some_and(|l2| !l2.tag_log().is_reachable() && !l2.bus().is_reachable())
    }

    /// Whether the key's Redis node is known to be away.
    pub(super) fn is_out_of_reach(&self, id: &[u8]) -> bool {
        self.hub.l2.as_ref().is_some_and(|l2| !l2.reaches(&self.space.shelf.entry(id)))
    }

    /// Answers the job if the cache can, and returns it if a load is due. That may be a renewal,
    /// whose waiters have the old value. `sighting` is `None` if Redis was not to be had.
    pub(super) fn weigh(
        &self,
        mut job: Job<K, V>,
        sighting: Option<Sighting<V>>,
    ) -> Option<Job<K, V>> {
        if sighting.is_none() && job.spot.is_some() {
            job.cut_off();
        }
        let (shared, leased) = sighting.map_or((None, false), |sighting| {
            job.seen = sighting.fingerprint;
            (sighting.found, sighting.leased)
        });
        let missing_in_l2 = job.spot.is_some() && shared.is_none();
        let old = match shared {
            Some((entry, _)) => {
                self.l1.fill(&job.flight, Some(entry.clone()), job.checked_at);
                Some((Found { entry, source: Source::L2 }, Evidence::Checked))
            }
            None => (job.held.as_ref())
                .filter(|held| job.caches && self.l1.stands(&job.flight, &held.entry.tags))
                .map(|held| self.standing(held, job.spot.is_none() || self.has_only_l1())),
        };

        let now = self.hub.clock.now();
        let Some((found, terms)) =
            old.map(|(found, evidence)| (found.clone(), self.terms(&found, evidence)))
        else {
            return Some(job);
        };
        if now < terms.serve_until {
            let due = match job.trigger {
                Trigger::Pin => missing_in_l2 || now >= found.entry.life.pinned_renew_at(),
                Trigger::Warm => missing_in_l2 || now >= found.entry.life.renew_at,
                // A pin's scheduler can only join a read's flight, so the read does its work.
                _ => {
                    let life = found.entry.life;
                    now >= life.renew_at
                        || now >= life.pinned_renew_at() && self.pins.contains(job.id())
                }
            };
            if !(due && self.begin_renewal(&mut job, leased)) {
                job.answer(found);
                return None;
            }
        }
        job.old = Some((found.entry.value.clone(), terms));
        job.flight.payload.tell(|news| news.old = Some((found, terms)));
        Some(job)
    }

    /// Ends a job that is not going to be allowed its load, before it takes a lease.
    pub(super) fn allow(&self, job: Job<K, V>) -> Option<Job<K, V>> {
        let now = self.hub.clock.now();
        // A nested load may be the probe's own, which the guard lets through.
        let nested = || matches!(job.flight.payload.claim(), Claim::Nested(_));
        if job.loader.is_none() && !self.functions.can_load() {
            job.fail(Error::setting(
                "loader",
                "is not set: give the keyspace one, or use `get_with`",
            ));
        } else if self.guard.is_refusing() && !nested() {
            self.refuse(job, Error::refused(Refusal::BreakerOpen));
        } else if job.trigger == Trigger::Read
            && job.has_backup(now)
            && let Some(error) = self.renewals.recent_failure(job.flight.key_hash(), now)
        {
            job.fail(error);
        } else if job.trigger == Trigger::Read
            && !job.flight.payload.is_sponsored()
            && let Err(error) = self.charge(job.caller)
        {
            job.decline(error);
        } else {
            return Some(job);
        }
        None
    }

    /// Counts a load against a caller's rate.
    pub(crate) fn charge(&self, caller: Option<u64>) -> Result<(), Error> {
        if self.callers.as_ref().zip(caller).is_none_or(|(callers, caller)| callers.admit(caller)) {
            return Ok(());
        }
        self.counters.refused(ErrorKind::CallerLimited);
        Err(Error::new(ErrorKind::CallerLimited, "the load would exceed `caller_rate`"))
    }

    pub(super) fn standing(&self, held: &Held<V>, cut_off: bool) -> (Found<V>, Evidence) {
        let trusted_until = held.trusted_until;
        let evidence = match (held.verified, cut_off) {
            (true, _) => Evidence::Verified { trusted_until },
            (false, true) => Evidence::CutOff { trusted_until },
            (false, false) => Evidence::Unverified { trusted_until },
        };
        (Found { entry: held.entry.clone(), source: Source::L1 }, evidence)
    }

    pub(super) fn terms(&self, found: &Found<V>, evidence: Evidence) -> Terms {
        self.expiry.terms(found.entry.life, found.entry.value.is_none(), evidence)
    }
}
