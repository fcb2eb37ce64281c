//! What a flight's leader and its waiters tell each other.

use parking_lot::Mutex;
use seawall_l1::Entry;
use seawall_policy::{Moment, Terms};
use seawall_resilience::Claim;
use tokio::sync::Notify;

use crate::stats::Count;
use crate::{Error, Lookup, Source};

/// An entry, and where it was found.
pub(crate) struct Found<V> {
    pub(crate) entry: Entry<V>,
    pub(crate) source: Source,
}

impl<V> Found<V> {
    /// The answer for a read that began at `began`.
    pub(crate) fn lookup(self, began: Moment) -> Lookup<V> {
        let cached = matches!(self.source, Source::L1 | Source::L2);
        let stale = cached && began >= self.entry.life.fresh_until;
        Lookup { value: self.entry.value, source: self.source, stale }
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

/// The leader's side of the board.
pub(super) struct News<V> {
    /// What the cache had, while the flight gets something newer.
    pub(super) old: Option<(Found<V>, Terms)>,
    pub(super) outcome: Option<Outcome<V>>,
    /// Redis could not be asked. While that lasts, another flight would know no more.
    pub(super) cut_off: bool,
    /// The flight has left the table.
    pub(super) landed: bool,
}

impl<V> Clone for News<V> {
    fn clone(&self) -> Self {
        Self { old: self.old.clone(), outcome: self.outcome.clone(), ..*self }
    }
}

/// The waiters' side.
struct Demand {
    /// The best standing with the origin guard that any of them has.
    claim: Claim,
    /// One of them is under no `caller_rate`.
    sponsored: bool,
}

pub(crate) struct Board<V> {
    news: Mutex<News<V>>,
    demand: Mutex<Demand>,
    pub(super) told: Notify,
    pub(super) demanded: Notify,
    /// The reads that have waited, besides the leader.
    pub(super) waiters: Count,
}

impl<V> Default for Board<V> {
    fn default() -> Self {
        Self::new(Claim::Background)
    }
}

impl<V> Board<V> {
    pub(crate) fn new(claim: Claim) -> Self {
        Self {
            news: Mutex::new(News { old: None, outcome: None, cut_off: false, landed: false }),
            demand: Mutex::new(Demand { claim, sponsored: false }),
            told: Notify::new(),
            demanded: Notify::new(),
            waiters: Count::default(),
        }
    }

    /// An answer whose commit is still under way serves new reads for as long as it is fresh.
    pub(crate) fn is_joinable(&self, now: Moment) -> bool {
        self.news.lock().outcome.is_none() || self.answer(now).is_some()
    }

    pub(crate) fn answer(&self, now: Moment) -> Option<Found<V>> {
        match &self.news.lock().outcome {
            Some(Outcome::Answer(found)) if now < found.entry.life.fresh_until => {
                Some(found.clone())
            }
            _ => None,
        }
    }

    pub(super) fn news(&self) -> News<V> {
        self.news.lock().clone()
    }

    pub(super) fn tell(&self, change: impl FnOnce(&mut News<V>)) {
        change(&mut self.news.lock());
        self.told.notify_waiters();
    }

    /// Waits until the flight has landed.
    pub(super) async fn ending(&self) -> Outcome<V> {
        loop {
            let told = self.told.notified();
            if let News { landed: true, outcome: Some(outcome), .. } = &*self.news.lock() {
                return outcome.clone();
            }
            told.await;
        }
    }

    /// A waiter lends the flight its standing, so that a caller does not wait in the background's
    /// queue, nor a loader for the permit that it holds itself.
    pub(super) fn raise(&self, claim: &Claim) {
        let mut demand = self.demand.lock();
        if rank(claim) > rank(&demand.claim) {
            demand.claim = claim.clone();
            self.demanded.notify_one();
        }
    }

    /// The waiters have been served; the rest is background work.
    pub(super) fn lower(&self) {
        self.demand.lock().claim = Claim::Background;
    }

    pub(super) fn claim(&self) -> Claim {
        self.demand.lock().claim.clone()
    }

    pub(super) fn sponsor(&self) {
        self.demand.lock().sponsored = true;
    }

    pub(super) fn is_sponsored(&self) -> bool {
        self.demand.lock().sponsored
    }
}

pub(super) fn rank(claim: &Claim) -> u8 {
    match claim {
        Claim::Background => 0,
        Claim::Caller => 1,
        Claim::Nested(_) => 2,
    }
}
