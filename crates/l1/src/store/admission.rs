//! Which new keys a full cache takes in.
//!
//! A key is taken in when it comes back after it was turned away. Keys that are read once, as in a
//! scan, then push out nothing, and cost no insertion. moka's own filter compares a new key with the
//! oldest entry instead, so one entry that was once popular can keep all new ones out.
//!
//! Some traffic reads a key several times in a row, and turning it away then only costs a miss. While
//! many keys come back that soon, nearly all are taken in at first sight.

use std::collections::HashMap;

use foldhash::fast::FixedState;

/// One in this many keys is taken in at first sight whatever the traffic. A working set whose keys
/// come back too seldom to be remembered then still replaces one that is not read any more.
const TAKEN_DIVISOR: u32 = 64;
/// One in this many is turned away whatever the traffic, to see whether it comes back.
const TURNED_AWAY_DIVISOR: u32 = 16;
/// A key comes back soon if it does within so many misses.
const SOON: u32 = 64;
/// The share of keys that come back soon, above which keys are taken in at first sight. Keys that are
/// drawn independently stay below 0.04, and real traces are above 0.08.
const SOON_SHARE: f32 = 0.06;
/// The weight of one key in the moving average of that share.
const KEY_WEIGHT: f32 = 1.0 / 128.0;
const FEWEST_PER_GENERATION: usize = 16;

#[derive(Default)]
pub(super) struct Admission {
    /// By their hashes, the keys that were turned away last, and the count of misses then. The two
    /// generations together hold at most as many as the cache has entries.
    young: HashMap<u32, u32, FixedState>,
    old: HashMap<u32, u32, FixedState>,
    misses: u32,
    first_sights: u32,
    soon_share: f32,
}

impl Admission {
    pub(super) fn admits(&mut self, hash: u64, entries: u64) -> bool {
        let hash = hash as u32;
        self.misses = self.misses.wrapping_add(1);
        if let Some(then) = self.young.remove(&hash).or_else(|| self.old.remove(&hash)) {
            if self.misses.wrapping_sub(then) < SOON {
                self.soon_share += KEY_WEIGHT;
            }
            return true;
        }
        self.first_sights = self.first_sights.wrapping_add(1);
        let admits = match self.soon_share > SOON_SHARE {
            true => !self.first_sights.is_multiple_of(TURNED_AWAY_DIVISOR),
            false => self.first_sights.is_multiple_of(TAKEN_DIVISOR),
        };
        if !admits {
            self.turn_away(hash, entries);
        }
        admits
    }

    fn turn_away(&mut self, hash: u32, entries: u64) {
        if self.young.len() >= FEWEST_PER_GENERATION.max(entries as usize / 2) {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.insert(hash, self.misses);
        self.soon_share *= 1.0 - KEY_WEIGHT;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_is_mostly_kept_out_and_remembered_only_up_to_the_bound() {
        let mut admission = Admission::default();
        let admitted = (0..64_000).filter(|key| admission.admits(*key, 1_000)).count();
        assert_eq!(admitted, 1_000);
        assert!(admission.young.len() + admission.old.len() <= 1_000);
        assert!((63_620..63_660).all(|key| admission.admits(key, 1_000)));
    }

    #[test]
    fn keys_that_are_read_in_a_row_are_taken_at_first_sight_until_a_scan_begins() {
        let mut admission = Admission::default();
        let mut misses_twice = |key| !admission.admits(key, 1_000) && admission.admits(key, 1_000);
        assert!((0..1_600).filter(|key| misses_twice(*key)).count() < 120);
        assert!((2_000..102_000).filter(|key| admission.admits(*key, 1_000)).count() < 7_000);
    }
}
