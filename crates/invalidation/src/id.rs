use std::hash::{BuildHasher, RandomState};

/// A number, never zero, that no other call in any process returns, but by a 64-bit chance.
///
/// It is keyed by the operating system. `fastrand` will not do: the application may seed it, and
/// two instances would then take each other's notices, leases and clears for their own.
pub fn unique_id() -> u64 {
    RandomState::new().hash_one(()).max(1)
}
