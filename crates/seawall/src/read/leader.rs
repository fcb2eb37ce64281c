//! The leader's side of one key's flight, which the stages of the pipeline hand on.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use seawall_l1::{Entry, Held, Tags};
use seawall_l2_redis::TagMark;
use seawall_policy::{LeaseWait, Life, Moment, Purpose, ServeLimits};
use seawall_resilience::{EighthPlace, deadline_after};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tracing::Span;

use super::flight::{Flight, FlightState, Found, Outcome};
use super::origin::LoadChain;
use super::shared::{EntryKey, HeldLease, Unread};
use super::{LocalLevel, OwnLoader};
use crate::{Error, ErrorKind, Source, ThreadSafe};

/// What a caller brings to a read besides the key.
pub(crate) struct Request<V> {
    pub(super) loader: Option<OwnLoader<V>>,
    /// Whose `caller_rate` pays for a load.
    pub(super) caller: Option<u64>,
    /// The loads that wait for this read, if a loader makes it.
    pub(super) chain: Option<Arc<LoadChain>>,
}

impl<V> Request<V> {
    pub(crate) fn new(loader: Option<OwnLoader<V>>, caller: Option<u64>) -> Self {
        Self { loader, caller, chain: None }
    }
}

/// How far a flight has got with Redis, and so where its value will be stored.
pub(super) enum L2State {
    /// Nowhere: the keyspace is in bypass, or the load only tests the cache, or it gave up waiting
    /// for a lease.
    Uncached,
    /// In L1 alone.
    LocalOnly,
    /// The same, because Redis was not to be had. The flight stays here, so it costs one timeout at
    /// most.
    CutOff(Unread),
    /// A shared lookup has found that it needs another node, so it must look again by itself.
    Elsewhere,
    /// `seen` is the fingerprint of the last body that Redis had, and that would not do.
    Located { key: EntryKey, seen: Bytes },
    /// `tag_mark` is the tag log's position before the load, if the keyspace has tags.
    Leased { key: EntryKey, lease: HeldLease, tag_mark: Option<TagMark> },
}

/// What the cache would have served, and when that was found.
pub(super) struct Compared<V> {
    pub(super) found: Found<V>,
    pub(super) at: Moment,
}

/// With whom a flight shares its task.
#[derive(Default)]
enum Company {
    /// The other flights of its caller, if there are any.
    #[default]
    Own,
    /// The flights of other callers, for the lookup. If it is traced, these are the spans of its call
    /// of Redis and of the flight.
    Strangers(Option<Box<[Span; 2]>>),
}

/// Dropping it ends the flight, however that comes about: the flight leaves the table, the waiters
/// get an outcome, and a lease that is still held is released. No path can leave a waiter hanging.
pub(super) struct Leader<K, V: ThreadSafe> {
    local: Arc<LocalLevel<V>>,
    flight: Arc<Flight<V>>,
    key: K,
    purpose: Purpose,
    request: Request<V>,
    /// The end of `max_wait`.
    deadline: Instant,
    /// What L1 had when the flight began.
    held: Option<Held<V>>,
    l2: L2State,
    lease_wait: LeaseWait,
    /// When the flight last asked Redis, or else when it began.
    checked_at: Moment,
    /// Its place among the refreshes.
    refresh_permit: Option<OwnedSemaphorePermit>,
    /// Its place among the loads that the Bloom filter could not check.
    unchecked_permit: Option<EighthPlace>,
    compared: Option<Box<Compared<V>>>,
    /// No cache had the key, so its reads wait for a load, here or elsewhere.
    missed: bool,
    company: Company,
    outcome: Option<Outcome<V>>,
}

impl<K, V: ThreadSafe> Leader<K, V> {
    pub(super) fn new(
        local: &Arc<LocalLevel<V>>,
        flight: Arc<Flight<V>>,
        held: Option<Held<V>>,
        key: K,
        purpose: Purpose,
        request: Request<V>,
        deadline: Instant,
    ) -> Self {
        let l2 = if local.is_bypassed() { L2State::Uncached } else { L2State::LocalOnly };
        let (local, checked_at) = (Arc::clone(local), local.now());
        let (refresh_permit, unchecked_permit, compared, missed, company, outcome) =
            Default::default();
        Self {
            local,
            flight,
            key,
            purpose,
            request,
            deadline,
            held,
            l2,
            lease_wait: LeaseWait::default(),
            checked_at,
            refresh_permit,
            unchecked_permit,
            compared,
            missed,
            company,
            outcome,
        }
    }

    pub(super) fn any_awaited(leaders: &[Self]) -> bool {
        leaders.iter().any(Self::is_awaited)
    }

    pub(super) fn first_deadline(leaders: &[Self]) -> Option<Instant> {
        leaders.iter().map(Self::deadline).min()
    }

    /// Whether a caller waits for the load, as opposed to its being background work or an audit.
    pub(super) fn is_awaited(&self) -> bool {
        self.purpose == Purpose::Read
    }

    /// Whether it only tests the cache, and so gives way to everything else.
    pub(super) fn is_optional(&self) -> bool {
        matches!(self.purpose, Purpose::Audit | Purpose::Verify)
    }

    /// Whether it loads even if the cache has an answer, to compare the two.
    pub(super) fn compares(&self) -> bool {
        self.state().starter().compares
    }

    pub(super) fn compared(&self) -> Option<&Compared<V>> {
        self.compared.as_deref()
    }

    /// Its load is only for the comparison, unless the cache would have refreshed the entry now.
    pub(super) fn compare_with(&mut self, found: Found<V>) {
        let at = self.local.now();
        if !self.is_awaited() || found.source == Source::Filter || at < found.entry.life.refresh_at
        {
            self.l2 = L2State::Uncached;
        }
        self.compared = Some(Box::new(Compared { found, at }));
    }

    /// Whether it waits for the origin guard. A reader that has a value to fall back on does not.
    pub(super) fn may_queue(&self) -> bool {
        // The caller of `get_scoped` has its answer by now, and waits only to run the refresh.
        let holds_up_caller = self.purpose == Purpose::Refresh
            && self.request.loader.as_ref().is_some_and(OwnLoader::is_scoped);
        !self.is_optional()
            && !holds_up_caller
            && self.unchecked_permit.is_none()
            && !self.has_backup()
    }

    /// Whether it is a read that the old value can answer if the load fails.
    pub(super) fn has_backup(&self) -> bool {
        let until = self.state().read(|it| it.old.as_ref().map(|(_, limits)| limits.backup_until));
        self.is_awaited() && until.is_some_and(|until| self.local.now() < until)
    }

    /// What the cache had: a value, or `Some(None)` for an absence.
    pub(super) fn old_value(&self) -> Option<Option<Arc<V>>> {
        self.state().read(|it| it.old.as_ref().map(|(old, _)| old.entry.value.clone()))
    }

    /// The value that a `reloader` may find unchanged. If the result is for Redis, that value must
    /// be Redis's too: L1's may have been invalidated, or made from a fallback.
    pub(super) fn value_to_reload(&self) -> Option<Arc<V>> {
        let is_for_redis = matches!(self.l2, L2State::Leased { .. });
        self.state().read(|progress| {
            let (old, _) = progress.old.as_ref()?;
            old.entry.value.clone().filter(|_| !is_for_redis || old.source == Source::L2)
        })
    }

    /// What L1 had, unless that has been invalidated since.
    pub(super) fn held(&self) -> Option<&Held<V>> {
        let stands = |held: &&Held<V>| self.local.l1().stands(&self.flight, &held.entry.tags);
        self.held.as_ref().filter(|_| self.is_cached()).filter(stands)
    }

    pub(super) fn key(&self) -> &K {
        &self.key
    }

    /// The key's written form.
    pub(super) fn id(&self) -> &[u8] {
        self.flight.key()
    }

    pub(super) fn hash(&self) -> u64 {
        self.flight.key_hash()
    }

    pub(super) fn purpose(&self) -> Purpose {
        self.purpose
    }

    pub(super) fn request(&self) -> &Request<V> {
        &self.request
    }

    pub(super) fn take_loader(&mut self) -> Option<OwnLoader<V>> {
        self.request.loader.take()
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Background work has all of `max_wait` for the guard, however long it waited for its turn.
    pub(super) fn restart_background_wait(&mut self, max_wait: Duration) {
        if !self.is_awaited() {
            self.deadline = deadline_after(max_wait);
        }
    }

    pub(super) fn state(&self) -> &FlightState<V> {
        &self.flight.payload
    }

    pub(super) fn l2(&self) -> &L2State {
        &self.l2
    }

    pub(super) fn is_cached(&self) -> bool {
        !matches!(self.l2, L2State::Uncached)
    }

    /// The key's entry in Redis, while the flight has yet to take its lease.
    pub(super) fn located(&self) -> Option<&EntryKey> {
        if let L2State::Located { key, .. } = &self.l2 { Some(key) } else { None }
    }

    /// Returns the state before.
    pub(super) fn set_l2(&mut self, state: L2State) -> L2State {
        std::mem::replace(&mut self.l2, state)
    }

    /// Another schema version has the key, so the flight starts afresh on its own side entry.
    pub(super) fn move_aside(&mut self, key: EntryKey) {
        self.l2 = L2State::Located { key, seen: Bytes::new() };
        self.lease_wait = LeaseWait::default();
    }

    /// Redis was asked about the key at `asked_at`, and had the body with this fingerprint.
    pub(super) fn checked(&mut self, asked_at: Moment, fingerprint: Option<Bytes>) {
        self.checked_at = asked_at;
        if let (L2State::Located { seen, .. }, Some(fingerprint)) = (&mut self.l2, fingerprint) {
            *seen = fingerprint;
        }
    }

    /// Decides whether to go on waiting for a lease that another load holds.
    pub(super) fn keeps_waiting_for(&mut self, holder: u64, strict: bool) -> bool {
        let invalidated = !self.local.l1().stands(&self.flight, &Tags::default());
        self.lease_wait.keeps_waiting(holder, invalidated, strict)
    }

    pub(super) fn rejected_entry(&mut self) {
        self.lease_wait.rejected_entry();
    }

    /// Goes on without Redis.
    pub(super) fn cut_off(&mut self, why: Unread) {
        self.l2 = L2State::CutOff(why);
        self.state().publish(|progress| progress.cut_off = true);
    }

    /// Its waiters are served the old value, and the load is background work.
    pub(super) fn become_refresh(&mut self, permit: OwnedSemaphorePermit) {
        (self.purpose, self.request.chain, self.refresh_permit) =
            (Purpose::Refresh, None, Some(permit));
        self.request.loader.iter().for_each(OwnLoader::note_refresh);
        self.state().lower();
    }

    pub(super) fn become_audit(&mut self) {
        (self.purpose, self.l2) = (Purpose::Audit, L2State::Uncached);
    }

    pub(super) fn become_unchecked(&mut self, permit: EighthPlace) {
        self.unchecked_permit = Some(permit);
    }

    /// It is going to share its task, so it holds its own span and that of its call of Redis.
    pub(super) fn join_strangers(&mut self, read: Span, call: Span) {
        self.company = Company::Strangers((!read.is_disabled()).then(|| Box::new([call, read])));
    }

    /// Returns the flight's span.
    pub(super) fn leave_strangers(&mut self) -> Span {
        let Company::Strangers(Some(spans)) = std::mem::take(&mut self.company) else {
            return Span::none();
        };
        let [_, read] = *spans;
        read
    }

    pub(super) fn is_among_strangers(&self) -> bool {
        matches!(self.company, Company::Strangers(_))
    }

    /// Whether, without Redis, the lookup would only pass it on.
    pub(super) fn has_nothing_to_check(&self) -> bool {
        self.held.is_none() && !self.compares()
    }

    pub(super) fn mark_missed(&mut self) {
        self.missed = self.is_awaited() && self.compared.is_none();
    }

    /// Replaces or removes L1's entry, unless the key was invalidated during the flight (rule 5).
    pub(super) fn fill_l1(&self, entry: Option<Entry<V>>) {
        let (l1, flight, at) = (self.local.l1(), &self.flight, self.checked_at);
        match self.purpose {
            // Each read of a busy key in shadow mode starts a flight before the last has ended.
            Purpose::Read if self.compares() => l1.fill_unless_invalidated(flight, entry, at),
            // The user has asked for this very key to be cached.
            Purpose::Set | Purpose::Pin | Purpose::Warm => l1.fill_even_if_full(flight, entry, at),
            _ => l1.fill(flight, entry, at),
        }
    }

    /// Shows the waiters what the cache had, while the flight goes on to load.
    pub(super) fn offer_old(&self, old: Found<V>, limits: ServeLimits) {
        self.state().publish(|progress| progress.old = Some((old, limits)));
    }

    /// Answers the waiters, while the flight goes on to its commit.
    pub(super) fn announce(&mut self, found: Found<V>) {
        (self.unchecked_permit, self.outcome) = (None, Some(Outcome::Answer(found)));
        self.state().publish(|progress| progress.outcome = self.outcome.clone());
    }

    /// Answers that the Bloom filter knows no such key.
    pub(super) fn reject(self) {
        self.fill_l1(None);
        let answer = self.filters_answer();
        self.end(Outcome::Answer(answer));
    }

    pub(super) fn filters_answer(&self) -> Found<V> {
        let now = self.checked_at;
        let life = Life { loaded_at: now, refresh_at: now, fresh_until: now };
        let entry = Entry { value: None, life, tags: Tags::default(), bytes: 0 };
        Found { entry, source: Source::Filter }
    }

    /// The filter's answer stands if its audit fails.
    pub(super) fn fail(self, error: Error) {
        if self.purpose == Purpose::Audit {
            self.reject()
        } else {
            self.end(Outcome::Failed(error))
        }
    }

    /// An answer that was announced stands.
    pub(super) fn end(mut self, outcome: Outcome<V>) {
        self.outcome.get_or_insert(outcome);
    }
}

impl<K, V: ThreadSafe> Drop for Leader<K, V> {
    fn drop(&mut self) {
        if self.missed {
            self.local.counters().count_waiters(self.state().waiters().get());
        }
        // Before the waiters wake, so that their next read starts a flight of its own, and has room.
        (self.l2, self.unchecked_permit, self.refresh_permit) = (L2State::Uncached, None, None);
        self.local.l1().finish(&self.flight);
        let outcome = self.outcome.take().unwrap_or_else(|| {
            // Only a panic, or a runtime that shuts down, drops a leader that has no outcome.
            match std::thread::panicking() {
                // It may be another key's fault. Each read goes round again, in a task of its own.
                true if self.is_among_strangers() => Outcome::Passed,
                true => Outcome::Failed(Error::new(
                    ErrorKind::Panicked,
                    "a function of the keyspace panicked",
                )),
                false => Outcome::Failed(Error::closed()),
            }
        });
        self.state().publish(|it| (it.outcome, it.finished) = (Some(outcome), true));
    }
}
