//! The leader's side of one key's flight, which the stages of the pipeline hand on.

use std::sync::Arc;

use seawall_l1::{AnyValue, Dependencies, Entry, Held};
use seawall_policy::{LeaseWait, Moment, Purpose, ServeLimits};
use tokio::time::Instant;

use super::flight::{Flight, FlightState, Found, Outcome, Route, Stage};
use super::local::LocalLevel;
use super::request::Request;
use super::shared::{EntryKey, HeldLease, LookupError};
use crate::backend::Seen;
use crate::{Error, ErrorKind};

/// How far a flight has got with Redis, and so where its value will be stored.
pub(super) enum L2State {
    /// Nowhere: the keyspace is in bypass, or the load only tests the cache, or it gave up waiting
    /// for a lease.
    Uncached,
    /// In L1 alone.
    LocalOnly,
    /// The same, because Redis was not to be had. The flight stays here, so it costs one timeout at
    /// most.
    CutOff(LookupError),
    /// `seen` is the last entry that Redis had, and that would not do.
    Located { key: EntryKey, seen: Seen, wait: LeaseWait },
    Leased {
        key: EntryKey,
        lease: HeldLease,
        /// As it was when it was `Located`.
        seen: Seen,
    },
    /// In L1 alone, because it has stopped waiting for other loads' leases.
    Unleased { key: EntryKey, seen: Seen },
}

/// Dropping it ends the flight, however that comes about: the flight leaves the table, the waiters
/// get an outcome, and a lease that is still held is released. No path can leave a waiter hanging.
pub(super) struct Leader {
    pub(super) request: Request,
    local: Arc<LocalLevel>,
    flight: Arc<Flight>,
    l2: L2State,
    /// When the flight last asked Redis, or else when it began.
    checked_at: Moment,
    /// A number of the change log from before its load.
    mark: u64,
}

impl Leader {
    pub(super) fn new(local: &Arc<LocalLevel>, flight: Arc<Flight>, request: Request) -> Self {
        let stores_nothing = local.is_bypassed() || flight.payload.starter().route.stores_nothing();
        let l2 = if stores_nothing { L2State::Uncached } else { L2State::LocalOnly };
        Self { request, local: Arc::clone(local), flight, l2, checked_at: local.now(), mark: 1 }
    }

    pub(super) fn first_deadline<'a>(
        leaders: impl IntoIterator<Item = &'a Self>,
    ) -> Option<Instant> {
        leaders.into_iter().map(|leader| leader.request.deadline).min()
    }

    /// The key's written form.
    pub(super) fn id(&self) -> &[u8] {
        self.flight.key()
    }

    pub(super) fn hash(&self) -> u64 {
        self.flight.key_hash()
    }

    /// What tells the breaker its key from others.
    pub(super) fn subject(&self) -> u64 {
        self.request.loader.as_ref().and_then(|it| it.subject()).unwrap_or(self.hash())
    }

    pub(super) fn flight(&self) -> &Arc<Flight> {
        &self.flight
    }

    pub(super) fn state(&self) -> &FlightState {
        &self.flight.payload
    }

    pub(super) fn route(&self) -> Route {
        self.state().starter().route
    }

    /// Whether it is a read that the old value can answer if the load fails.
    pub(super) fn has_backup(&self) -> bool {
        let until = self.state().read(|it| it.old.as_ref().map(|(_, limits)| limits.backup_until));
        self.request.is_awaited() && until.is_some_and(|until| self.local.now() < until)
    }

    /// What the cache had: a value, or `Some(None)` for an absence.
    pub(super) fn old_value(&self) -> Option<Option<AnyValue>> {
        self.state().read(|it| it.old.as_ref().map(|(old, _)| old.entry.value.clone()))
    }

    /// What L1 had when the flight began, unless that has been invalidated since.
    pub(super) fn held(&self) -> Option<&Held> {
        self.local.l1().held_at_start(&self.flight).filter(|_| self.is_cached())
    }

    pub(super) fn mark(&self) -> u64 {
        self.mark
    }

    pub(super) fn set_mark(&mut self, mark: u64) {
        self.mark = mark;
    }

    pub(super) fn l2(&self) -> &L2State {
        &self.l2
    }

    /// Returns the state before.
    pub(super) fn set_l2(&mut self, state: L2State) -> L2State {
        std::mem::replace(&mut self.l2, state)
    }

    pub(super) fn is_cached(&self) -> bool {
        !matches!(self.l2, L2State::Uncached)
    }

    /// The key's entry in Redis, while the flight has yet to take its lease.
    pub(super) fn located(&self) -> Option<&EntryKey> {
        if let L2State::Located { key, .. } = &self.l2 { Some(key) } else { None }
    }

    /// The flight starts afresh on this entry, or goes on without Redis.
    pub(super) fn locate_at(&mut self, key: Result<EntryKey, LookupError>) {
        match key {
            Ok(key) => {
                self.l2 =
                    L2State::Located { key, seen: Seen::default(), wait: LeaseWait::default() }
            }
            Err(why) => self.cut_off(why),
        }
    }

    /// Goes on to its load, with the lease of the entry that it has located or without.
    pub(super) fn stop_asking(&mut self, lease: Option<HeldLease>) {
        self.l2 = match (self.set_l2(L2State::LocalOnly), lease) {
            (L2State::Located { key, seen, .. }, Some(lease)) => {
                L2State::Leased { key, lease, seen }
            }
            (L2State::Located { key, seen, .. }, None) => L2State::Unleased { key, seen },
            (other, _) => other,
        };
    }

    /// Whether [`start_asking_afresh`](Self::start_asking_afresh) would change anything.
    pub(super) fn has_stopped_asking(&self) -> bool {
        match self.l2 {
            L2State::Leased { .. } => true,
            // Under constant writes no lease ends in a value, so it is not worth another wait.
            L2State::Unleased { .. } => !self.is_invalidated(),
            _ => false,
        }
    }

    /// Lets another instance load the key. The flight must ask for the lease again before its own load.
    pub(super) fn start_asking_afresh(&mut self) {
        if !self.has_stopped_asking() {
            return;
        }
        self.l2 = match self.set_l2(L2State::LocalOnly) {
            L2State::Leased { key, seen, .. } | L2State::Unleased { key, seen } => {
                L2State::Located { key, seen, wait: LeaseWait::default() }
            }
            other => other,
        };
    }

    /// Goes on without Redis.
    pub(super) fn cut_off(&mut self, why: LookupError) {
        self.l2 = L2State::CutOff(why);
        self.state().publish(|status| status.cut_off = true);
    }

    /// Redis was asked about the key at `asked_at`, and had this.
    pub(super) fn checked(&mut self, asked_at: Moment, found: Option<Seen>) {
        self.checked_at = asked_at;
        if let (L2State::Located { seen, .. }, Some(found)) = (&mut self.l2, found) {
            *seen = found;
        }
    }

    /// What it has seen of other loads' leases, while it has none of its own.
    pub(super) fn lease_wait(&mut self) -> Option<&mut LeaseWait> {
        if let L2State::Located { wait, .. } = &mut self.l2 { Some(wait) } else { None }
    }

    /// Whether the key was invalidated, or its keyspace cleared, since the flight began.
    pub(super) fn is_invalidated(&self) -> bool {
        !self.local.l1().stands(&self.flight, &Dependencies::default())
    }

    /// Whether none of these has changed since the flight began.
    pub(super) fn dependencies_stand(&self, dependencies: &Dependencies) -> bool {
        self.local.l1().dependencies_stand(&self.flight, dependencies)
    }

    /// Replaces or removes L1's entry, unless the key was invalidated during the flight.
    pub(super) fn fill_l1(&self, entry: Option<Entry>) {
        let entry = entry.filter(|_| !self.local.is_open(self.id()));
        let (l1, flight, at) =
            (self.local.l1(), &self.flight, self.local.checked_from(self.checked_at));
        match (self.route(), self.request.purpose) {
            // The user has asked for this very key to be cached.
            (Route::ThroughCache, Purpose::Set | Purpose::Pin | Purpose::Warm) => {
                l1.fill_even_if_full(flight, entry, at)
            }
            (Route::ThroughCache, _) => l1.fill(flight, entry, at),
            // These share little, so a busy key's next flight begins before the last has ended.
            (Route::CacheOnly | Route::OriginOnly(_) | Route::NewLoad, _) => {
                l1.fill_unless_invalidated(flight, entry, at)
            }
        }
    }

    /// Shows the waiters what the cache had, while the flight goes on to load.
    pub(super) fn offer_old(&self, old: Found, limits: ServeLimits) {
        self.state().publish(|status| status.old = Some((old, limits)));
    }

    /// Answers the waiters, while the flight goes on to its commit.
    pub(super) fn announce(&mut self, found: Found) {
        self.request.unchecked_permit = None;
        self.state().publish(|status| _ = status.outcome.get_or_insert(Outcome::Answer(found)));
    }

    /// Answers that the Bloom filter knows no such key.
    pub(super) fn reject(self) {
        self.fill_l1(None);
        let answer = Found::absent_by_filter(self.checked_at);
        self.end(Outcome::Answer(answer));
    }

    /// The filter's answer stands if its audit fails.
    pub(super) fn fail(self, error: Error) {
        match self.request.purpose {
            Purpose::Audit => self.reject(),
            _ => self.end(Outcome::Failed(error)),
        }
    }

    /// An answer that was announced stands.
    pub(super) fn end(self, outcome: Outcome) {
        self.state().update(|status| _ = status.outcome.get_or_insert(outcome));
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        // Before the waiters wake, so that their next read starts a flight of its own, and has room.
        self.l2 = L2State::Uncached;
        (self.request.unchecked_permit, self.request.refresh_permit) = (None, None);
        self.local.l1().finish(&self.flight);

        let could_miss = self.request.is_awaited() && !self.route().stores_nothing();
        self.state().publish(|status| {
            if could_miss && status.stage != Stage::Lookup {
                self.local.counters().count_waiters(self.state().waiters().get());
            }
            status.outcome.get_or_insert_with(outcome_of_abandoned);
            status.finished = true;
        });
    }
}

/// Only a panic, or a runtime that shuts down, drops a leader that has no outcome.
fn outcome_of_abandoned() -> Outcome {
    Outcome::Failed(match std::thread::panicking() {
        true => Error::new(ErrorKind::Panicked, "a function of the keyspace panicked"),
        false => Error::closed(),
    })
}
