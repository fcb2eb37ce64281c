//! The bound on what is in flight on a connection, by count and by bytes.
//!
//! Both are one number: a command weighs one unit for each 4 KiB that it moves, and at least one.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{Notify, Semaphore, SemaphorePermit};

pub(super) const UNIT_BYTES: usize = 4096;

/// 2,048 commands or 8 MiB. Also the most that a frozen server finds from one queue when it thaws.
const LIMIT_UNITS: usize = 2048;

/// What one pipeline may take, so that several share the room.
pub(super) const SLICE_UNITS: usize = 512;

/// Where a command waits for its connection. Each queue has room of its own, so a burst in one
/// delays the others only by what is on the wire.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Queue {
    /// Reads, deletes and lines for the log.
    Bulk,
    /// Requests for leases.
    Claims,
    /// Work under a lease, which would lapse behind the requests for other leases.
    Leases,
    /// Commits of large values, whose leases are extended while they wait.
    LargeCommits,
    /// Heartbeats and the keyspaces' records.
    Upkeep,
}

impl Queue {
    /// In the order of their numbers.
    pub(super) const ALL: [Self; 5] =
        [Self::Bulk, Self::Claims, Self::Leases, Self::LargeCommits, Self::Upkeep];
}

/// The units of a command that moves this many bytes. The largest has the room to itself.
pub(super) fn weight(bytes: usize) -> usize {
    bytes.div_ceil(UNIT_BYTES).clamp(1, LIMIT_UNITS)
}

/// How many of the first commands fit in `limit` units, and their weight. The first always does.
pub(super) fn fit(weights: impl Iterator<Item = usize>, limit: usize) -> (usize, usize) {
    let (mut count, mut units) = (0, 0);
    for weight in weights {
        if count > 0 && units + weight > limit {
            break;
        }
        (count, units) = (count + 1, units + weight);
    }
    (count, units)
}

/// One queue's room on one connection. Waiters are served in order.
pub(super) struct InFlightLimit {
    size: usize,
    free: Semaphore,
    /// Units of commands that nobody waits for any more. They are still on the wire, so their room
    /// is given back only when a ping sent after them has returned.
    abandoned: AtomicUsize,
}

impl InFlightLimit {
    pub(super) fn new(queue: Queue) -> Self {
        // What these two have on the wire delays the heartbeats and the work under leases behind it.
        let size = match queue {
            Queue::Claims => LIMIT_UNITS / 2,
            Queue::LargeCommits => SLICE_UNITS,
            Queue::Bulk | Queue::Leases | Queue::Upkeep => LIMIT_UNITS,
        };
        Self { size, free: Semaphore::new(size), abandoned: AtomicUsize::new(0) }
    }

    pub(super) fn try_take<'a>(&'a self, units: usize, ping_due: &'a Notify) -> Option<Permit<'a>> {
        let units_taken = self.free.try_acquire_many(units.min(self.size) as u32).ok()?;
        Some(Permit { limit: self, units_taken, ping_due, in_flight: false })
    }

    /// `None` if the room is closed.
    pub(super) async fn take<'a>(
        &'a self,
        units: usize,
        ping_due: &'a Notify,
    ) -> Option<Permit<'a>> {
        let units_taken = self.free.acquire_many(units.min(self.size) as u32).await.ok()?;
        Some(Permit { limit: self, units_taken, ping_due, in_flight: false })
    }

    /// Returns the units abandoned since the last call, for [`give_back`](Self::give_back).
    pub(super) fn take_abandoned(&self) -> usize {
        self.abandoned.swap(0, Relaxed)
    }

    pub(super) fn give_back(&self, units: usize) {
        self.free.add_permits(units);
    }

    pub(super) fn close(&self) {
        self.free.close();
    }
}

/// Room that has been taken. Dropping it gives it back, or while it is in flight calls for a ping.
pub(super) struct Permit<'a> {
    limit: &'a InFlightLimit,
    units_taken: SemaphorePermit<'a>,
    ping_due: &'a Notify,
    in_flight: bool,
}

impl Permit<'_> {
    /// Gives back all but `units`.
    pub(super) fn shrink_to(&mut self, units: usize) {
        drop(self.units_taken.split(self.units_taken.num_permits().saturating_sub(units)));
    }

    /// Holds the room until `exchange` has ended.
    pub(super) async fn occupy<T>(mut self, exchange: impl Future<Output = T>) -> T {
        self.in_flight = true;
        let output = exchange.await;
        self.in_flight = false;
        output
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let units = self.units_taken.num_permits();
        if self.in_flight
            && let Some(units_taken) = self.units_taken.split(units)
        {
            units_taken.forget();
            self.limit.abandoned.fetch_add(units, Relaxed);
            self.ping_due.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_is_bounded_by_count_and_by_bytes_and_is_never_empty() {
        let slice = |bytes| fit(std::iter::repeat(weight(bytes)), SLICE_UNITS);
        assert_eq!(slice(0), (512, 512));
        assert_eq!(slice(1 << 20), (2, 512));
        assert_eq!(slice(4 << 20), (1, 1024));
        assert_eq!(slice(500 << 20), (1, LIMIT_UNITS));
    }
}
