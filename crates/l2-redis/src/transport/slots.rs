//! A set of Cluster slots.

use std::ops::RangeInclusive;

use super::slot_of;

pub(crate) const SLOTS: usize = 16384;

/// Some servers' keys. Outside a Cluster, one server has them all.
#[derive(Clone, PartialEq, Eq)]
pub struct Slots(Box<[u64; SLOTS / 64]>);

impl Default for Slots {
    fn default() -> Self {
        Self(Box::new([0; SLOTS / 64]))
    }
}

impl Slots {
    /// Every slot.
    pub fn all() -> Self {
        Self(Box::new([u64::MAX; SLOTS / 64]))
    }

    /// Whether the key is one of them.
    pub fn has(&self, key: &[u8]) -> bool {
        self.has_slot(slot_of(key).into())
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    /// Whether any slot is in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0.iter()).any(|(own, other)| own & other != 0)
    }

    /// Adds the other's slots.
    pub fn add_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0.iter()).for_each(|(own, other)| *own |= other);
    }

    /// Takes the other's slots out.
    pub fn remove_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0.iter()).for_each(|(own, other)| *own &= !other);
    }

    pub(super) fn add(&mut self, slots: RangeInclusive<usize>) {
        let (first, last) = slots.into_inner();
        for word in first / 64..=last / 64 {
            let (low, high) = (first.max(word * 64) % 64, last.min(word * 64 + 63) % 64);
            self.0[word] |= u64::MAX << low & u64::MAX >> (63 - high);
        }
    }

    /// The first and the last slot of each run.
    pub(crate) fn ranges(&self) -> Vec<(usize, usize)> {
        let mut ranges: Vec<(usize, usize)> = Vec::new();
        for slot in (0..SLOTS).filter(|slot| self.has_slot(*slot)) {
            match ranges.last_mut() {
                Some((_, last)) if *last + 1 == slot => *last = slot,
                _ => ranges.push((slot, slot)),
            }
        }
        ranges
    }

    fn has_slot(&self, slot: usize) -> bool {
        self.0[slot / 64] & 1 << (slot % 64) != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_read_back_across_words() {
        let (ranges, mut slots) =
            ([(0, 0), (5, 63), (65, 300), (16_320, 16_383)], Slots::default());
        ranges.iter().for_each(|(first, last)| slots.add(*first..=*last));
        assert_eq!(slots.ranges(), ranges);
    }
}
