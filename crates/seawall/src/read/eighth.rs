//! The part of the origin guard that loads of a lesser kind may use: those of keys that the Bloom
//! filter cannot check, and those that verify hits.

use std::num::NonZeroU32;
use std::sync::Arc;

use parking_lot::Mutex;
use seawall_resilience::{Guard, Rate, Throttle};

const DIVISOR: u32 = 8;

/// An eighth of a guard's permits, and of its rate, as they are just now. Such loads can be quick,
/// so with the permits alone they could still use up the whole rate.
pub(crate) struct EighthOfGuard {
    guard: Guard,
    /// Each place that is taken holds a clone.
    places: Arc<()>,
    /// The guard's rate, and the limit that was made from it.
    rate: Mutex<Option<(Rate, Throttle)>>,
}

/// A place for one load, until it is dropped.
pub(crate) struct Place(#[expect(dead_code, reason = "it is held to be counted")] Arc<()>);

impl EighthOfGuard {
    pub(crate) fn new(guard: Guard) -> Self {
        Self { guard, places: Arc::default(), rate: Mutex::default() }
    }

    pub(crate) fn taken(&self) -> usize {
        Arc::strong_count(&self.places) - 1
    }

    /// A place for one load, if there is one free now.
    pub(crate) fn take(&self) -> Option<Place> {
        let (limits, mut rate) = (self.guard.settings(), self.rate.lock());
        if rate.as_ref().map(|(whole, _)| *whole) != limits.rate {
            *rate = limits.rate.map(|whole| {
                let per = (whole.per / whole.calls.get()).saturating_mul(DIVISOR);
                (whole, Throttle::new(Rate { calls: NonZeroU32::MIN, per }))
            });
        }
        let is_free = self.taken() < limits.max_concurrent.get().div_ceil(DIVISOR as usize);
        (is_free && rate.as_ref().is_none_or(|(_, throttle)| throttle.admit()))
            .then(|| Place(Arc::clone(&self.places)))
    }
}
