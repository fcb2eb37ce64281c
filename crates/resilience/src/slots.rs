//! Who runs on which concurrency slot.
//!
//! A slot carries a chain of calls: the one that took it, the one that it lent the slot to, and so
//! on. Only the last of a chain runs, as the others are blocked on it, and only the last can lend.
//! The slot is free when the whole chain is done.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use foldhash::fast::FixedState;

/// Names one call for the life of a guard. A later call has a greater number.
pub(crate) type CallId = u64;

/// Where a call can run.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Slot {
    Own,
    LentBy(CallId),
}

#[derive(Debug)]
pub(crate) struct Slots {
    limit: NonZeroUsize,
    taken: usize,
    links: HashMap<CallId, Neighbours, FixedState>,
}

/// A call's neighbours in its chain.
#[derive(Debug)]
struct Neighbours {
    lender: Option<CallId>,
    borrower: Option<CallId>,
}

impl Slots {
    pub(crate) fn new(limit: NonZeroUsize) -> Self {
        Self { limit, taken: 0, links: HashMap::default() }
    }

    /// Calls that run beyond a lower limit finish first.
    pub(crate) fn set_limit(&mut self, limit: NonZeroUsize) {
        self.limit = limit;
    }

    pub(crate) fn taken(&self) -> usize {
        self.taken
    }

    /// The lender's slot if it is idle, which leaves the free ones to others, or else a free one.
    pub(crate) fn vacancy(&self, lender: Option<CallId>) -> Option<Slot> {
        match lender {
            Some(lender) if self.can_lend(lender) => Some(Slot::LentBy(lender)),
            _ => (self.taken < self.limit.get()).then_some(Slot::Own),
        }
    }

    pub(crate) fn can_lend(&self, call: CallId) -> bool {
        self.links.get(&call).is_some_and(|link| link.borrower.is_none())
    }

    pub(crate) fn occupy(&mut self, call: CallId, slot: Slot) {
        let lender = match slot {
            Slot::Own => {
                self.taken += 1;
                None
            }
            Slot::LentBy(lender) => {
                self.link(lender).borrower = Some(call);
                Some(lender)
            }
        };
        self.links.insert(call, Neighbours { lender, borrower: None });
    }

    /// Takes a call out of its chain, wherever it stands in it.
    pub(crate) fn vacate(&mut self, call: CallId) {
        let Some(Neighbours { lender, borrower }) = self.links.remove(&call) else { return };
        if let Some(lender) = lender {
            self.link(lender).borrower = borrower;
        }
        if let Some(borrower) = borrower {
            self.link(borrower).lender = lender;
        }
        if lender.is_none() && borrower.is_none() {
            self.taken -= 1;
        }
    }

    fn link(&mut self, call: CallId) -> &mut Neighbours {
        self.links.get_mut(&call).expect("a chain names only calls that hold its slot")
    }
}
