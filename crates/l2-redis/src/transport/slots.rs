//! A set of Cluster slots.

use std::ops::RangeInclusive;

use super::slot_of;

pub(super) const SLOTS: usize = 16384;

/// The keys that some servers have taken commands for. Outside a Cluster, one server has them all.
#[derive(Clone)]
pub struct Slots(Box<[u64; SLOTS / 64]>);

impl Default for Slots {
    fn default() -> Self {
        Self(Box::new([0; SLOTS / 64]))
    }
}

impl Slots {
    /// Whether the key is one of them.
    pub fn has(&self, key: &[u8]) -> bool {
        let slot = usize::from(slot_of(key));
        self.0[slot / 64] & 1 << (slot % 64) != 0
    }

    pub(super) fn add(&mut self, slots: RangeInclusive<usize>) {
        slots.for_each(|slot| self.0[slot / 64] |= 1 << (slot % 64));
    }

    /// The slots that are in either.
    pub fn union(mut self, other: Self) -> Self {
        self.0.iter_mut().zip(*other.0).for_each(|(own, other)| *own |= other);
        self
    }
}
