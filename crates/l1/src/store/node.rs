//! One stored entry, with what the eviction needs to know of it.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use crate::entry::{KeyId, Stored};

/// Which queue has an entry.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Small,
    Main,
    Gone,
}

pub(crate) struct Node {
    pub(crate) stored: Stored,
    pub(super) key: KeyId,
    hash: u64,
    weight: u32,
    /// How often its part had been cleared when it came.
    pub(super) clears: u16,
    reads: AtomicU8,
    /// It changes only under its part's lock.
    place: AtomicU8,
}

impl Node {
    const MOST_READS: u8 = 3;

    pub(super) fn new((hash, key): (u64, &[u8]), stored: Stored, weight: u32, clears: u16) -> Self {
        let (key, place) = (KeyId::from_slice(key), AtomicU8::new(Place::Gone as u8));
        Self { stored, key, hash, weight, clears, reads: AtomicU8::new(0), place }
    }

    pub(super) fn hash(&self) -> u64 {
        self.hash
    }

    pub(super) fn weight(&self) -> u64 {
        self.weight.into()
    }

    /// Two readers at once may count as one.
    #[inline]
    pub(super) fn count_read(&self) {
        let reads = self.reads.load(Relaxed);
        if reads < Self::MOST_READS {
            self.reads.store(reads + 1, Relaxed);
        }
    }

    /// Takes up to so many from its count of reads, and says whether it had any. A read through a shortcut is not
    /// counted, so `watch` is told when none is left.
    pub(super) fn take_reads(&self, most: u8, watch: &dyn Fn(u64)) -> bool {
        let reads = self.reads.load(Relaxed);
        self.reads.store(reads.saturating_sub(most), Relaxed);
        if (1..=most).contains(&reads) {
            watch(self.hash);
        }
        reads > 0
    }

    pub(super) fn place(&self) -> Place {
        [Place::Small, Place::Main, Place::Gone][usize::from(self.place.load(Relaxed))]
    }

    pub(super) fn set_place(&self, place: Place) {
        self.place.store(place as u8, Relaxed);
    }
}
