//! The names that entries in the process depend on, as a Bloom filter.
//!
//! A change of any other name cannot void an entry, so no hit has to test its dependencies again.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::names::Name;

/// A list grows from 16 KiB to 8 MiB, and is allocated with its first name.
const FEWEST_WORDS: usize = 1 << 11;
const MOST_WORDS: usize = 1 << 20;
const GROWTH: usize = 8;
/// In a full list, about one unrelated change in 2,000 looks like a related one.
const NAMES_PER_WORD: usize = 2;

/// The mirror's lock orders all access: names are added under its shared side, and looked up under its
/// exclusive side.
pub(crate) struct Watchlist {
    words: OnceLock<Box<[AtomicU64]>>,
    length: usize,
    names: AtomicUsize,
    began_at: u64,
}

impl Watchlist {
    /// An empty list, which begins at this serial number of the mirror.
    pub(crate) fn new(began_at: u64) -> Self {
        Self { words: OnceLock::new(), length: FEWEST_WORDS, names: AtomicUsize::new(0), began_at }
    }

    /// The names of an entry that was last tested before this must be added.
    pub(crate) fn began_at(&self) -> u64 {
        self.began_at
    }

    pub(crate) fn add(&self, name: Name) {
        let words =
            self.words.get_or_init(|| (0..self.length).map(|_| AtomicU64::new(0)).collect());
        let (place, bits) = self.bits_of(name);
        if words[place].load(Relaxed) & bits != bits {
            words[place].fetch_or(bits, Relaxed);
            self.names.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn may_have(&self, name: Name) -> bool {
        let (place, bits) = self.bits_of(name);
        self.words.get().is_some_and(|words| words[place].load(Relaxed) & bits == bits)
    }

    /// No name is ever taken out, so a full list starts afresh, and larger. Says whether it has.
    pub(crate) fn renew_if_full(&mut self, serial: u64) -> bool {
        let is_full = self.names.load(Relaxed) > self.length * NAMES_PER_WORD;
        if is_full {
            *self = Self { length: MOST_WORDS.min(self.length * GROWTH), ..Self::new(serial) };
        }
        is_full
    }

    /// The word of a name, and its four bits there.
    fn bits_of(&self, name: Name) -> (usize, u64) {
        let hash = name.scope.0.rotate_left(17) ^ name.hash;
        let bits =
            [40, 46, 52, 58].into_iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63));
        (hash as usize & (self.length - 1), bits)
    }
}
