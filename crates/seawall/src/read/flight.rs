//! What a flight's leader and its waiters tell each other.

use std::time::Duration;

use parking_lot::Mutex;
use seawall_l1::{Entry, Phase};
use seawall_policy::{Moment, ServeLimits};
use seawall_resilience::Priority;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::Instant;

use super::origin::Basis;
use crate::observe::{Count, ShadowResult};
use crate::{Error, Lookup, Source};

pub(super) type Flight<V> = seawall_l1::Flight<FlightState<V>>;

/// An entry, and where it was found.
pub(crate) struct Found<V> {
    pub(crate) entry: Entry<V>,
    pub(crate) source: Source,
}

impl<V> Found<V> {
    /// The answer for a read that began at `began`.
    pub(super) fn lookup(&self, began: Moment) -> Lookup<V> {
        let cached = matches!(self.source, Source::L1 | Source::L2);
        let stale = cached && began >= self.entry.life.fresh_until;
        let age = if cached { began.since(self.entry.life.loaded_at) } else { Duration::ZERO };
        Lookup { value: self.entry.value.clone(), source: self.source, stale, age }
    }
}

impl<V> Clone for Found<V> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), source: self.source }
    }
}

pub(crate) enum Outcome<V> {
    Answer(Found<V>),
    Failed(Error),
    /// The load was refused for a reason that concerns only the leader.
    Declined(Error),
    /// The flight has no answer to give: whoever needs one reads again.
    Passed,
}

impl<V> Clone for Outcome<V> {
    fn clone(&self) -> Self {
        match self {
            Self::Answer(found) => Self::Answer(found.clone()),
            Self::Failed(error) => Self::Failed(error.clone()),
            Self::Declined(error) => Self::Declined(error.clone()),
            Self::Passed => Self::Passed,
        }
    }
}

/// What a flight is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Lookup,
    Lease,
    Guard,
    Load,
    /// It belongs to a `set`, which only commits.
    Set,
}

/// What the leader has told the waiters.
pub(super) struct Progress<V> {
    pub(super) stage: Stage,
    /// What its answer was made from.
    pub(super) basis: Basis,
    /// What the cache had, while the flight gets something newer.
    pub(super) old: Option<(Found<V>, ServeLimits)>,
    pub(super) outcome: Option<Outcome<V>>,
    /// What the cache would have done, if the flight compares.
    pub(super) shadow: ShadowResult,
    /// Redis could not be asked.
    pub(super) cut_off: bool,
    /// The flight has left the table.
    pub(super) finished: bool,
}

/// What the waiters have told the leader.
struct Demand {
    /// The highest that any of them has with the origin guard.
    priority: Priority,
    /// One of them is under no `caller_rate`, so the leader's need not pay for the load.
    has_unlimited_waiter: bool,
}

/// What is particular to the read that started a flight.
#[derive(Clone, Copy, Default)]
pub(super) struct Starter {
    /// A loader made it, and needs an answer that is newer than this.
    pub(super) fence: Option<Instant>,
    pub(super) has_own_loader: bool,
    /// It runs the loader in its own task.
    pub(super) is_scoped: bool,
    /// What the cache has is not served, but compared with a load: in shadow mode, and to verify.
    pub(super) compares: bool,
}

pub(crate) struct FlightState<V> {
    starter: Starter,
    progress: Mutex<Progress<V>>,
    demand: Mutex<Demand>,
    progressed: Notify,
    raised: Notify,
    /// The reads that have waited, besides the leader's.
    waiters: Count,
}

impl<V> FlightState<V> {
    pub(super) fn new(priority: Priority, stage: Stage, starter: Starter) -> Self {
        let (basis, old, outcome, shadow, cut_off, finished) = Default::default();
        let progress =
            Mutex::new(Progress { stage, basis, old, outcome, shadow, cut_off, finished });
        let demand = Mutex::new(Demand { priority, has_unlimited_waiter: false });
        let (progressed, raised, waiters) = Default::default();
        Self { starter, progress, demand, progressed, raised, waiters }
    }

    pub(super) fn starter(&self) -> Starter {
        self.starter
    }

    pub(super) fn weaken(&self, to: Basis) {
        let mut progress = self.progress.lock();
        progress.basis = to.max(progress.basis);
    }

    /// An answer whose commit is still under way serves new reads for as long as it is fresh.
    ///
    /// A `set` has no answer to give, so a read waits for one at most. Otherwise constant `set`s
    /// could keep it waiting for ever.
    pub(super) fn phase(&self, now: Moment, has_waited: bool) -> Phase {
        self.read(|progress| match (&progress.outcome, progress.stage) {
            (None, Stage::Set) if has_waited => Phase::Spent,
            (None, Stage::Set) => Phase::Ending,
            (None, _) => Phase::Loading,
            (Some(Outcome::Answer(it)), _) if now < it.entry.life.fresh_until => Phase::Ending,
            (Some(_), _) => Phase::Spent,
        })
    }

    /// As [`phase`](Self::phase), for a read in shadow mode. That must see every commit that it
    /// would see without a cache, so it joins only a flight that has yet to call the loader.
    pub(super) fn phase_in_shadow(&self) -> Phase {
        let is_ahead = self.read(|it| it.outcome.is_none() && it.stage != Stage::Load);
        if is_ahead && self.starter.compares { Phase::Loading } else { Phase::Spent }
    }

    pub(super) fn note_shadow(&self, result: ShadowResult) {
        self.progress.lock().shadow = result;
    }

    pub(super) fn answer(&self, now: Moment) -> Option<Found<V>> {
        let Some(Outcome::Answer(found)) = &self.progress.lock().outcome else { return None };
        (now < found.entry.life.fresh_until).then(|| found.clone())
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Progress<V>) -> T) -> T {
        read(&self.progress.lock())
    }

    pub(super) fn publish(&self, change: impl FnOnce(&mut Progress<V>)) {
        change(&mut self.progress.lock());
        self.progressed.notify_waiters();
    }

    /// It wakes nobody, because no waiter acts on it.
    pub(super) fn enter(&self, stage: Stage) {
        self.progress.lock().stage = stage;
    }

    /// Ends at the first [`publish`](Self::publish) after this call.
    pub(super) fn progressed(&self) -> Notified<'_> {
        self.progressed.notified()
    }

    /// Waits until `find` finds something in the flight's progress.
    pub(super) async fn wait_for<T>(&self, find: impl Fn(&Progress<V>) -> Option<T>) -> T {
        loop {
            let progressed = self.progressed();
            if let Some(found) = self.read(&find) {
                return found;
            }
            progressed.await;
        }
    }

    pub(super) fn priority(&self) -> Priority {
        self.demand.lock().priority.clone()
    }

    /// A waiter gives the flight its priority. Otherwise a caller could wait in the background's
    /// queue, and a loader for the permit that it holds itself.
    pub(super) fn raise(&self, priority: &Priority) {
        let mut demand = self.demand.lock();
        if priority.rank() > demand.priority.rank() {
            demand.priority = priority.clone();
            self.raised.notify_one();
        }
    }

    pub(super) fn raised(&self) -> Notified<'_> {
        self.raised.notified()
    }

    /// The waiters have been served; the rest is background work.
    pub(super) fn lower(&self) {
        self.demand.lock().priority = Priority::Background;
    }

    pub(super) fn add_unlimited_waiter(&self) {
        self.demand.lock().has_unlimited_waiter = true;
    }

    pub(super) fn has_unlimited_waiter(&self) -> bool {
        self.demand.lock().has_unlimited_waiter
    }

    pub(super) fn waiters(&self) -> &Count {
        &self.waiters
    }
}
