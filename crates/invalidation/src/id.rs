use std::hash::{BuildHasher, RandomState};

/// A number, never zero, that no other call in any process returns, but by a 64-bit chance.
///
/// It is keyed by the operating system. `fastrand` will not do: the application may seed it, and
/// two instances would then take each other's notices, leases and clears for their own.
pub fn unique_id() -> u64 {
    #[cfg(feature = "__simulation")]
    if let Some(id) = SEEDED.with_borrow_mut(|rng| rng.as_mut().map(|rng| rng.u64(1..))) {
        return id;
    }
    RandomState::new().hash_one(()).max(1)
}

#[cfg(feature = "__simulation")]
thread_local!(static SEEDED: std::cell::RefCell<Option<fastrand::Rng>> = Default::default());

/// Makes this thread's ids follow from `seed`, so that a simulated run repeats.
#[cfg(feature = "__simulation")]
pub fn seed_ids(seed: u64) {
    SEEDED.set(Some(fastrand::Rng::with_seed(seed)));
}
