//! What a flight's leader and its waiters tell each other.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall_l1::{Dependencies, Entry, Phase};
use seawall_policy::{Life, Moment, ServeLimits};
use seawall_resilience::{Priority, deadline_after};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::Instant;

use super::tracker::Inputs;
use crate::answer::{Answer, InputTrust};
use crate::log::Assurance;
use crate::observe::Count;
use crate::{Error, Source};

/// A loader that is still running this long after its deadline must be blocking its thread.
pub(super) const BLOCKED_AFTER: Duration = Duration::from_millis(100);

/// So many waiters in turn may run their own loaders beside a load that looks stuck.
const MOST_RESCUERS: u32 = 3;

pub(super) type Flight = seawall_l1::Flight<FlightState>;

/// An entry, and where it was found.
#[derive(Clone)]
pub(crate) struct Found {
    pub(crate) entry: Entry,
    pub(crate) source: Source,
    /// It is L1's entry, and a change of it may have been missed.
    pub(crate) is_unverified: bool,
}

impl Found {
    pub(super) fn new(entry: Entry, source: Source) -> Self {
        Self { entry, source, is_unverified: false }
    }

    /// The Bloom filter's word that there is no such row. It is never fresh, so no later read gets it.
    pub(crate) fn absent_by_filter(now: Moment) -> Self {
        let life = Life { loaded_at: now, refresh_at: now, fresh_until: now };
        let entry = Entry {
            value: None,
            life,
            dependencies: Dependencies::default(),
            bytes: 0,
            inputs: InputTrust::Checked,
        };
        Self::new(entry, Source::Filter)
    }

    /// The answer for a read that began at `began`, with this assurance.
    pub(super) fn answer(self, began: Moment, assurance: Assurance) -> Answer {
        let Self { entry, source, is_unverified } = self;
        let is_unchecked = is_unverified
            || assurance != Assurance::Checked
            || entry.inputs == InputTrust::Unchecked;
        let cached = matches!(source, Source::L1 | Source::L2);
        let stale =
            cached && began >= entry.life.fresh_until || entry.inputs == InputTrust::Degraded;
        let age = if cached { began.since(entry.life.loaded_at) } else { Duration::ZERO };
        let Entry { value, inputs, dependencies, .. } = entry;
        Answer { value, source, stale, is_unchecked, age, inputs, dependencies }
    }
}

#[derive(Clone)]
pub(crate) enum Outcome {
    Answer(Found),
    Failed(Error),
    /// The load was refused for a reason that concerns only the leader.
    Declined(Error),
    /// The flight has no answer to give: whoever needs one reads again.
    Retry,
}

impl Outcome {
    pub(super) fn into_answer(self) -> Option<Found> {
        if let Self::Answer(found) = self { Some(found) } else { None }
    }
}

/// Where a flight looks for its answer.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Route {
    /// In the cache, and then in the origin.
    #[default]
    ThroughCache,
    CacheOnly,
    /// In the origin, whatever the cache has. It waits for no other load.
    OriginOnly(Store),
    /// In the origin, by a load that begins after the read and stores nothing. It is for a key that may be
    /// changing unannounced, so the key's limit on loads applies.
    NewLoad,
}

impl Route {
    pub(super) fn skips_cache(self) -> bool {
        matches!(self, Self::OriginOnly(_) | Self::NewLoad)
    }

    pub(super) fn stores_nothing(self) -> bool {
        matches!(self, Self::OriginOnly(Store::Nowhere) | Self::NewLoad)
    }
}

/// Where a loaded value is put.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Store {
    Everywhere,
    InL1,
    Nowhere,
}

/// What a flight is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Lookup,
    Lease,
    Guard,
    Load {
        began: Instant,
        deadline: Instant,
    },
    /// It belongs to a `set`, which only commits.
    Set,
}

/// What the leader has told the waiters.
pub(super) struct FlightStatus {
    pub(super) stage: Stage,
    /// What its loader read, if anything, whether or not the load succeeded.
    pub(super) inputs: Option<Arc<Inputs>>,
    /// What the cache had, while the flight gets something newer.
    pub(super) old: Option<(Found, ServeLimits)>,
    /// The first one stands.
    pub(super) outcome: Option<Outcome>,
    /// The answer of a waiter's own loader, which it ran because the flight's looked stuck.
    pub(super) rescue: Option<Outcome>,
    /// How many waiters have tried that.
    pub(super) rescuers: u32,
    /// Redis could not be asked.
    pub(super) cut_off: bool,
    /// Its leader's own loader may have run in a transaction that is yet to commit, so nobody else gets
    /// its answer.
    pub(super) is_private: bool,
    /// The flight has left the table.
    pub(super) finished: bool,
}

impl FlightStatus {
    pub(super) fn has_called_loader(&self) -> bool {
        matches!(self.stage, Stage::Load { .. })
    }

    /// The earliest time at which its loader can turn out to be blocking its thread.
    pub(super) fn may_be_blocked_at(&self, load_timeout: Duration) -> Instant {
        self.blocked_from().unwrap_or_else(|| deadline_after(load_timeout) + BLOCKED_AFTER)
    }

    /// When the next waiter may run its own loader, if a load may take `patience` without looking stuck.
    pub(super) fn rescue_at(&self, patience: Duration) -> Option<Instant> {
        let is_open =
            self.outcome.is_none() && self.rescue.is_none() && self.rescuers < MOST_RESCUERS;
        let began = if let Stage::Load { began, .. } = self.stage { began } else { Instant::now() };
        is_open.then(|| began + patience * (self.rescuers + 1))
    }

    fn blocked_from(&self) -> Option<Instant> {
        match (self.stage, &self.outcome) {
            (Stage::Load { deadline, .. }, None) => Some(deadline + BLOCKED_AFTER),
            _ => None,
        }
    }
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
    pub(super) route: Route,
    pub(super) has_own_loader: bool,
    /// It runs the loader in its own task.
    pub(super) is_scoped: bool,
}

pub(crate) struct FlightState {
    starter: Starter,
    status: Mutex<FlightStatus>,
    demand: Mutex<Demand>,
    progressed: Notify,
    raised: Notify,
    /// The reads that have waited, besides the leader's.
    waiters: Count,
}

impl FlightState {
    pub(super) fn new(priority: Priority, stage: Stage, starter: Starter) -> Self {
        let status = FlightStatus {
            stage,
            inputs: None,
            old: None,
            outcome: None,
            rescue: None,
            rescuers: 0,
            cut_off: false,

            is_private: false,
            finished: false,
        };
        Self {
            starter,
            status: Mutex::new(status),
            demand: Mutex::new(Demand { priority, has_unlimited_waiter: false }),
            progressed: Notify::new(),
            raised: Notify::new(),
            waiters: Count::default(),
        }
    }

    pub(super) fn starter(&self) -> Starter {
        self.starter
    }

    /// How far the flight has got, for a read that takes this route.
    ///
    /// An answer whose commit is still under way serves new reads for as long as it is fresh.
    ///
    /// A `set` has no answer to give, so a read waits for one at most. Otherwise constant `set`s
    /// could keep it waiting for ever.
    pub(super) fn phase(&self, route: Route, now: Moment, has_waited: bool) -> Phase {
        self.read(|status| match (route, self.starter.route, &status.outcome) {
            _ if status.is_private => Phase::Spent,
            (Route::ThroughCache | Route::NewLoad, Route::NewLoad, None) => {
                Phase::LoadingForEarlier
            }
            (Route::NewLoad, Route::ThroughCache, None) if status.stage != Stage::Set => {
                Phase::LoadingForOthers
            }
            (Route::ThroughCache, Route::ThroughCache, None) => match status.stage {
                Stage::Set if has_waited => Phase::Spent,
                Stage::Set => Phase::Ending,
                _ => Phase::Loading,
            },
            (Route::ThroughCache, Route::ThroughCache, Some(Outcome::Answer(found)))
                if now < found.entry.life.fresh_until =>
            {
                Phase::Ending
            }
            // Such a read must see every commit that it would see without a cache.
            (Route::OriginOnly(_), Route::OriginOnly(_), None) if !status.has_called_loader() => {
                Phase::Loading
            }
            _ => Phase::Spent,
        })
    }

    /// Its answer, if it has one that is still fresh.
    pub(super) fn answer(&self, now: Moment) -> Option<Found> {
        let status = self.status.lock();
        let Some(Outcome::Answer(found)) = &status.outcome else { return None };
        (now < found.entry.life.fresh_until && !status.is_private).then(|| found.clone())
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&FlightStatus) -> T) -> T {
        read(&self.status.lock())
    }

    /// Changes the status, and wakes nobody.
    pub(super) fn update(&self, change: impl FnOnce(&mut FlightStatus)) {
        change(&mut self.status.lock());
    }

    /// Changes the status, and wakes the waiters.
    pub(super) fn publish(&self, change: impl FnOnce(&mut FlightStatus)) {
        self.update(change);
        self.progressed.notify_waiters();
    }

    /// Fails the flight if its own task is stuck in the loader, and so cannot tell anyone.
    pub(super) fn time_out_if_blocked(&self) -> Option<Error> {
        self.read(FlightStatus::blocked_from).filter(|from| *from <= Instant::now())?;
        self.publish(|status| {
            _ = status.outcome.get_or_insert(Outcome::Failed(Error::load_timed_out()))
        });
        Some(Error::load_timed_out())
    }

    /// Says whether the caller is the one to run its own loader now.
    pub(super) fn claim_rescue(&self, patience: Duration) -> bool {
        let mut status = self.status.lock();
        let is_due = status.rescue_at(patience).is_some_and(|at| at <= Instant::now());
        status.rescuers += u32::from(is_due);
        is_due
    }

    /// Gives this flight's waiters the answer of a rescuer's.
    pub(super) fn share_rescue(&self, rescuer: &Self) {
        let answer = rescuer.read(|status| status.outcome.clone().filter(|_| !status.is_private));
        self.publish(|status| status.rescue = status.rescue.take().or(answer));
    }

    pub(super) fn enter(&self, stage: Stage) {
        self.update(|status| status.stage = stage);
    }

    /// Ends at the first [`publish`](Self::publish) after this call.
    pub(super) fn progressed(&self) -> Notified<'_> {
        self.progressed.notified()
    }

    /// Waits until `find` finds something in the flight's status.
    pub(super) async fn wait_for<T>(&self, find: impl Fn(&FlightStatus) -> Option<T>) -> T {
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
