use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::select_all;
use seawall_l1::{Entry, Flight, Held, Tags};
use seawall_l2_redis::{Lease, TagMark};
use seawall_policy::{Life, Moment, Terms};
use seawall_resilience::{Claim, deadline_after};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Lineage;
use super::board::{Board, Found, Outcome, rank};
use super::look::Spot;
use crate::keyspace::{Core, OwnLoader};
use crate::stats::Trigger;
use crate::{Error, ErrorKind, Key, Source, Value};

/// The leader's side of one key's flight.
///
/// Dropping it ends the flight, however that comes about: the flight leaves the table, the waiters
/// get an outcome, and a lease that is still held is freed. No path can leave a waiter hanging.
pub(crate) struct Job<K: Key, V: Value> {
    core: Arc<Core<K, V>>,
    pub(super) flight: Arc<Flight<Board<V>>>,
    pub(super) key: K,
    pub(crate) trigger: Trigger,
    pub(crate) loader: Option<OwnLoader<V>>,
    pub(crate) caller: Option<u64>,
    /// The loads that wait for this one.
    pub(crate) lineage: Option<Arc<Lineage>>,
    /// The end of `max_wait`.
    pub(super) deadline: Instant,
    /// What L1 had when the flight began.
    pub(super) held: Option<Held<V>>,
    /// The value that waiters can fall back on.
    pub(super) old: Option<(Option<Arc<V>>, Terms)>,
    /// `None` once Redis has failed this flight, so that it costs a read one timeout at most.
    pub(crate) spot: Option<Spot>,
    /// The fingerprint of the last body that Redis had, and that would not do.
    pub(super) seen: Bytes,
    pub(crate) lease: Option<Lease>,
    pub(crate) tag_mark: Option<TagMark>,
    /// When the flight last asked Redis, or else when it began.
    pub(super) checked_at: Moment,
    /// False if what the loader returns must not be cached.
    pub(crate) caches: bool,
    /// It loads only if the origin guard has a permit free.
    pub(crate) hurried: bool,
    /// Its place among the refreshes.
    pub(super) renewal: Option<OwnedSemaphorePermit>,
    /// Its place among the loads that the Bloom filter could not check.
    pub(crate) unchecked: Option<OwnedSemaphorePermit>,
    /// Makes a shutdown wait for the commit.
    pub(super) errand: Option<TaskTrackerToken>,
    /// No cache had the key, so its reads wait for a load, here or elsewhere.
    pub(super) missed: bool,
    outcome: Option<Outcome<V>>,
}

impl<K: Key + Clone, V: Value> Job<K, V> {
    pub(crate) fn new(
        core: &Arc<Core<K, V>>,
        flight: Arc<Flight<Board<V>>>,
        key: K,
        held: Option<Held<V>>,
        trigger: Trigger,
    ) -> Self {
        Self {
            core: Arc::clone(core),
            flight,
            key,
            trigger,
            loader: None,
            caller: None,
            lineage: None,
            deadline: deadline_after(core.settings.max_wait),
            held,
            old: None,
            spot: None,
            seen: Bytes::new(),
            lease: None,
            tag_mark: None,
            checked_at: core.hub.clock.now(),
            caches: !core.is_bypassed(),
            hurried: false,
            renewal: None,
            unchecked: None,
            errand: None,
            missed: false,
            outcome: None,
        }
    }

    /// The key's written form.
    pub(crate) fn id(&self) -> &[u8] {
        self.flight.key()
    }

    /// The value that the cache had, if that was not an absence.
    pub(crate) fn old_value(&self) -> Option<&Arc<V>> {
        self.old.as_ref()?.0.as_ref()
    }

    pub(super) fn has_backup(&self, now: Moment) -> bool {
        self.old.as_ref().is_some_and(|(_, terms)| now < terms.backup_until)
    }

    /// The best standing with the origin guard that a waiter of the batch has.
    pub(super) fn best_claim(batch: &[Self]) -> Option<Claim> {
        batch.iter().map(|job| job.flight.payload.claim()).max_by_key(rank)
    }

    /// Waits until a waiter of the batch, which is not empty, has a better standing than `claim`.
    pub(super) async fn outranks(batch: &[Self], claim: Claim) {
        while Self::best_claim(batch).is_some_and(|best| rank(&best) <= rank(&claim)) {
            select_all(batch.iter().map(|job| Box::pin(job.flight.payload.demanded.notified())))
                .await;
        }
    }

    /// Goes on without Redis.
    pub(crate) fn cut_off(&mut self) {
        self.spot = None;
        self.flight.payload.tell(|news| news.cut_off = true);
    }

    /// Answers the waiters, while the flight goes on to its commit.
    pub(super) fn announce(&mut self, found: Found<V>) {
        self.unchecked = None;
        self.outcome = Some(Outcome::Answer(found));
        self.flight.payload.tell(|news| news.outcome = self.outcome.clone());
    }

    pub(super) fn answer(self, found: Found<V>) {
        self.end(Outcome::Answer(found));
    }

    /// Answers that the Bloom filter knows no such key.
    pub(crate) fn reject(self) {
        let now = self.checked_at;
        self.core.l1.fill(&self.flight, None, now);
        let life = Life { loaded_at: now, renew_at: now, fresh_until: now };
        let entry = Entry { value: None, life, tags: Tags::default(), bytes: 0 };
        self.answer(Found { entry, source: Source::Filter });
    }

    /// The filter's answer stands if its audit fails.
    pub(crate) fn fail(self, error: Error) {
        if self.trigger == Trigger::Audit {
            self.reject()
        } else {
            self.end(Outcome::Failed(error))
        }
    }

    pub(super) fn decline(self, error: Error) {
        self.end(Outcome::Declined(error));
    }

    /// Ends the flight with the answer that it has announced, or with none.
    pub(crate) fn pass(mut self) {
        self.outcome.get_or_insert(Outcome::Passed);
    }

    fn end(mut self, outcome: Outcome<V>) {
        self.outcome = Some(outcome);
    }
}

impl<K: Key, V: Value> Drop for Job<K, V> {
    fn drop(&mut self) {
        let hub = &self.core.hub;
        if let Some((lease, l2)) =
            self.lease.take().and_then(|lease| Some((lease, hub.l2.clone()?)))
        {
            hub.errands.spawn_on(
                async move { l2.entries().update_leases(vec![lease.release()]).await },
                &hub.runtime,
            );
        }
        if self.missed {
            self.core.counters.waited_for_load(self.flight.payload.waiters.get());
        }
        // Before the waiters wake, so that their next read starts a flight of its own, and has room.
        (self.unchecked, self.renewal) = (None, None);
        self.core.l1.land(&self.flight);
        let outcome = self.outcome.take().unwrap_or_else(|| {
            let message = "a function of the keyspace panicked, or the runtime is shutting down";
            Outcome::Failed(Error::new(ErrorKind::Panicked, message))
        });
        self.flight.payload.tell(|news| (news.outcome, news.landed) = (Some(outcome), true));
    }
}
