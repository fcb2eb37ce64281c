//! The part of the origin guard that keys may use which the filter cannot check.

use std::num::NonZeroU32;
use std::sync::Arc;

use seawall_resilience::{Guard, Rate, Throttle};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const DIVISOR: u32 = 8;

/// An eighth of a guard's permits, and of its rate. Absent rows load fast, so with the permits
/// alone they could still use up the whole rate.
pub(super) struct UncheckedLimit {
    permits: Arc<Semaphore>,
    rate: Option<Throttle>,
}

impl UncheckedLimit {
    pub(super) fn of(guard: &Guard) -> Self {
        let limits = guard.settings();
        let permits = limits.max_concurrent.get().div_ceil(DIVISOR as usize);
        let slower = |Rate { calls, per }| {
            let per = (per / calls.get()).saturating_mul(DIVISOR);
            Throttle::new(Rate { calls: NonZeroU32::MIN, per })
        };
        Self {
            permits: Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS))),
            rate: limits.rate.map(slower),
        }
    }

    /// A place for one load, if there is one free now.
    pub(super) fn take(&self) -> Option<OwnedSemaphorePermit> {
        let permit = Arc::clone(&self.permits).try_acquire_owned().ok()?;
        self.rate.as_ref().is_none_or(Throttle::admit).then_some(permit)
    }
}
