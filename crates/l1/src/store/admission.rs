//! Which new keys a full cache takes in.
//!
//! A key is taken in when it comes back soon after it was turned away. Keys that are read once, as
//! in a scan, then push out nothing, and cost no insertion. moka's own filter compares a new key with
//! the oldest entry instead, so one entry that was once popular can keep all new ones out.

use std::collections::HashSet;

use foldhash::fast::FixedState;

/// One in this many keys is taken in at first sight. A working set whose keys come back too seldom
/// to be remembered then still replaces one that is not read any more.
const CHANCE_DIVISOR: u32 = 64;
const FEWEST_PER_GENERATION: usize = 16;

/// The hashes of the keys that were turned away last: at most as many as the cache has entries.
#[derive(Default)]
pub(super) struct Admission {
    young: HashSet<u32, FixedState>,
    old: HashSet<u32, FixedState>,
    turned_away: u32,
}

impl Admission {
    pub(super) fn admits(&mut self, hash: u64, entries: u64) -> bool {
        let hash = hash as u32;
        if self.young.remove(&hash) || self.old.remove(&hash) {
            return true;
        }
        self.turned_away = (self.turned_away + 1) % CHANCE_DIVISOR;
        if self.turned_away == 0 {
            return true;
        }
        if self.young.len() >= FEWEST_PER_GENERATION.max(entries as usize / 2) {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.insert(hash);
        false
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
        assert!((63_600..63_660).all(|key| admission.admits(key, 1_000) || key % 64 == 63));
    }
}
