//! The calls that wait for a guard, and the order in which they go.
//!
//! Callers go in order of arrival, which serves a whole burst if anything can. But while they keep
//! arriving faster than they are served, some must be refused whatever the order, and each of the others
//! would have waited for almost all of its time. Then the newest go first.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use crate::slots::CallId;

/// The queue's growth is judged in periods of at least this length.
const PERIOD: Duration = Duration::from_millis(250);
/// The newest go first once it has grown in so many periods. One in which it does not undoes two.
const GROWING_PERIODS: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Class {
    Urgent,
    Caller,
    Background,
}

/// A call's place in line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Ticket {
    pub(crate) class: Class,
    pub(crate) call: CallId,
}

#[derive(Debug)]
pub(crate) struct Queue<W> {
    /// Each with the call that lends it a slot, if it is nested.
    waiters: BTreeMap<Ticket, (W, Option<CallId>)>,
    /// The nested ones, by lender.
    borrowers: HashMap<CallId, BTreeSet<Ticket>>,
    trend: Trend,
}

#[derive(Debug)]
struct Trend {
    period_began: Instant,
    arrived: usize,
    served: usize,
    growing_periods: u8,
    is_overloaded: bool,
}

impl Trend {
    fn new() -> Self {
        Self {
            period_began: Instant::now(),
            arrived: 0,
            served: 0,
            growing_periods: 0,
            is_overloaded: false,
        }
    }

    /// A period ends only when a call is served, so that slow calls which end together fall into one.
    fn note_served(&mut self) {
        if self.period_began.elapsed() >= PERIOD {
            let growing_periods = match self.arrived > self.served {
                true => GROWING_PERIODS.min(self.growing_periods + 1),
                false => self.growing_periods.saturating_sub(2),
            };
            let is_overloaded =
                growing_periods == GROWING_PERIODS || self.is_overloaded && growing_periods > 0;
            *self = Self { growing_periods, is_overloaded, ..Self::new() };
        }
        self.served += 1;
    }
}

impl<W> Queue<W> {
    pub(crate) fn new() -> Self {
        Self { waiters: BTreeMap::new(), borrowers: HashMap::new(), trend: Trend::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(crate) fn get(&self, ticket: Ticket) -> &W {
        &self.waiters[&ticket].0
    }

    pub(crate) fn push(&mut self, ticket: Ticket, lender: Option<CallId>, waiter: W) {
        if ticket.class == Class::Caller {
            if self.callers().next().is_none() {
                self.trend = Trend::new();
            }
            self.trend.arrived += 1;
        }
        self.waiters.insert(ticket, (waiter, lender));
        if let Some(lender) = lender {
            self.borrowers.entry(lender).or_default().insert(ticket);
        }
    }

    /// The call that is to get a free slot.
    pub(crate) fn next(&self) -> Option<Ticket> {
        let first = *self.waiters.keys().next()?;
        match first.class == Class::Caller && self.trend.is_overloaded {
            true => self.callers().next_back(),
            false => Some(first),
        }
    }

    /// The first of the nested calls whose lenders pass the test.
    pub(crate) fn next_borrower(&self, can_lend: impl Fn(CallId) -> bool) -> Option<Ticket> {
        let idle_lenders = self.borrowers.iter().filter(|(lender, _)| can_lend(**lender));
        idle_lenders.filter_map(|(_, waiting)| waiting.first().copied()).min()
    }

    /// The call that makes room in a full queue for one of this class, if any does.
    pub(crate) fn displaced_by(&self, class: Class) -> Option<Ticket> {
        let last = self.waiters.keys().next_back().copied().filter(|last| last.class > class);
        last.or_else(|| {
            self.callers().next().filter(|_| class == Class::Caller && self.trend.is_overloaded)
        })
    }

    /// Call it before the ticket is removed.
    pub(crate) fn note_served(&mut self, ticket: Ticket) {
        if ticket.class == Class::Caller {
            self.trend.note_served();
        }
    }

    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<W> {
        let (waiter, lender) = self.waiters.remove(&ticket)?;
        if let Some(lender) = lender
            && let Some(waiting) = self.borrowers.get_mut(&lender)
        {
            waiting.remove(&ticket);
            if waiting.is_empty() {
                self.borrowers.remove(&lender);
            }
        }
        Some(waiter)
    }

    fn callers(&self) -> impl DoubleEndedIterator<Item = Ticket> {
        let [first, last] =
            [CallId::MIN, CallId::MAX].map(|call| Ticket { class: Class::Caller, call });
        self.waiters.range(first..=last).map(|(ticket, _)| *ticket)
    }
}
