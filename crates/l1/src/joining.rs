//! What a read brings to the table of flights, and what it gets there.

use std::sync::Arc;

use seawall_policy::Joined;

use crate::flights::Flight;

/// A read that looks for a flight. Flights are numbered by
/// [`Trust::latest_flight`](crate::Trust::latest_flight).
#[derive(Clone, Copy, Debug)]
pub struct Joiner {
    /// The latest flight when the read began. Any later one may answer it, even if invalidated.
    pub began: u64,
    /// Whether it waits when the key has too many loads running, or starts one more.
    pub may_queue: bool,
}

/// How far a running flight has got, as the read sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It is calling the loader, or may yet.
    Loading,
    /// The same, and its answer will do only for a read that began before it.
    LoadingForEarlier,
    /// The same, and its answer will not do for the read.
    LoadingForOthers,
    /// It will call no loader, and can still be joined.
    Ending,
    /// It is of no use to the read.
    Spent,
}

impl Phase {
    /// Whether it counts towards the key's limit on loads.
    pub(crate) fn is_loading(self) -> bool {
        !matches!(self, Self::Ending | Self::Spent)
    }

    pub(crate) fn is_joinable(self, read_began_earlier: bool) -> bool {
        match self {
            Self::Loading | Self::Ending => true,
            Self::LoadingForEarlier => read_began_earlier,
            Self::LoadingForOthers | Self::Spent => false,
        }
    }
}

/// Where a read stands after [`L1::join_or_lead`](crate::L1::join_or_lead).
pub enum Joining<P> {
    /// The key's entry has changed since the miss: look again.
    Changed,
    /// Another read is already getting the value.
    Join(Arc<Flight<P>>, Joined),
    /// This read must get the value, and [finish](crate::L1::finish) the flight.
    Lead(Arc<Flight<P>>),
    /// These flights are loading the key, and are too old for the read. It asks again once one of
    /// them has its outcome.
    Queue(Vec<Arc<Flight<P>>>),
    /// Too many keys are in flight.
    Full,
}
