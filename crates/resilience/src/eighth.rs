//! The part of a guard that calls of a lesser kind may use.

use std::num::NonZeroU32;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Guard, Rate, Throttle};

const DIVISOR: u32 = 8;

/// An eighth of a guard's permits, and of its rate, as they are just now. Such calls can be quick,
/// so with the permits alone they could still use up the whole rate.
#[derive(Debug)]
pub struct EighthOfGuard {
    guard: Guard,
    /// Each place that is taken holds a clone.
    places: Arc<()>,
    /// The guard's rate, and the limit that was made from it.
    rate: Mutex<Option<(Rate, Throttle)>>,
}

/// A place for one call, until it is dropped.
pub struct EighthPlace(#[expect(dead_code, reason = "it is held to be counted")] Arc<()>);

impl EighthOfGuard {
    /// Its calls still need their permits from the guard.
    pub fn new(guard: Guard) -> Self {
        Self { guard, places: Arc::default(), rate: Mutex::default() }
    }

    /// How many places are taken.
    pub fn taken(&self) -> usize {
        Arc::strong_count(&self.places) - 1
    }

    /// A place for one call, if there is one free now.
    pub fn take(&self) -> Option<EighthPlace> {
        let (limits, mut rate) = (self.guard.settings(), self.rate.lock());
        if rate.as_ref().map(|(whole, _)| *whole) != limits.rate {
            *rate = limits.rate.map(|whole| {
                let per = (whole.per / whole.calls.get()).saturating_mul(DIVISOR);
                (whole, Throttle::new(Rate { calls: NonZeroU32::MIN, per }))
            });
        }
        let is_free = self.taken() < limits.max_concurrent.get().div_ceil(DIVISOR as usize);
        (is_free && rate.as_ref().is_none_or(|(_, throttle)| throttle.admit()))
            .then(|| EighthPlace(Arc::clone(&self.places)))
    }
}
