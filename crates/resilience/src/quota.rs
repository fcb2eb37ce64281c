//! The part of a guard that calls of low priority may use.

use std::num::NonZeroU32;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Guard, Rate, Throttle};

const DIVISOR: u32 = 8;

/// An eighth of a guard's limit, and of its rate, as they are just now. Such calls can be quick, so
/// with a part of the limit alone they could still use up the whole rate.
#[derive(Debug)]
pub struct LowPriorityQuota {
    guard: Guard,
    /// Each permit that is out holds a clone.
    permits: Arc<()>,
    /// The guard's rate, and the limit that was made from it.
    rate: Mutex<Option<(Rate, Throttle)>>,
}

/// One call's part of a [`LowPriorityQuota`], until it is dropped.
pub struct QuotaPermit(#[expect(dead_code, reason = "it is held to be counted")] Arc<()>);

impl LowPriorityQuota {
    /// Its calls still need their permits from the guard.
    pub fn new(guard: Guard) -> Self {
        Self { guard, permits: Arc::default(), rate: Mutex::default() }
    }

    /// How many of its permits are out.
    pub fn taken(&self) -> usize {
        Arc::strong_count(&self.permits) - 1
    }

    /// A permit for one call, if there is one free now.
    pub fn take(&self) -> Option<QuotaPermit> {
        let (whole_rate, mut rate) = (self.guard.settings().rate, self.rate.lock());
        if rate.as_ref().map(|(whole, _)| *whole) != whole_rate {
            *rate = whole_rate.map(|whole| {
                let per = (whole.per / whole.calls.get()).saturating_mul(DIVISOR);
                (whole, Throttle::new(Rate { calls: NonZeroU32::MIN, per }))
            });
        }
        // Under a fleet's budget or a target latency, the limit is far below `max_concurrent`.
        let is_free =
            self.taken() < self.guard.snapshot().limit_on_demand.div_ceil(DIVISOR as usize);
        (is_free && rate.as_ref().is_none_or(|(_, throttle)| throttle.admit()))
            .then(|| QuotaPermit(Arc::clone(&self.permits)))
    }
}
