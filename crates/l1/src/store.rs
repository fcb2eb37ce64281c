//! The entries themselves, in moka.
//!
//! moka only decides what is evicted. Deadlines live in the entry, so that they follow the client's
//! clock, and a periodic sweep frees what has passed them. Absences have a part of their own, so a
//! flood of unknown keys cannot push out one value.

mod admission;
mod part;
mod tally;

use std::hash::BuildHasher;
use std::sync::Arc;

use self::part::{Part, Scale};
use self::tally::Tally;
use crate::KeyHasher;
use crate::entry::{Stored, WhenFull};

/// Absences get this fraction of the values' limits, on top of them.
const ABSENT_DIVISOR: u64 = 10;
/// moka evicts after every 64 insertions, which with large values is too late. It is also made to,
/// each time that this fraction of the limit on bytes has been inserted.
const FLUSH_DIVISOR: u64 = 64;
/// The fraction of the limit on bytes that may have left the store, and still be held by shortcuts.
const LINGERING_DIVISOR: u64 = 8;
/// Letting go of shortcuts visits every thread's table, which a few large values must not bring
/// about. So an entry gets none if it is above both this fraction of the limit and this size.
const SHORTCUT_DIVISOR: u64 = 1024;
const ALWAYS_SHORTCUT_BYTES: u64 = 4 << 10;

/// How full a level is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Values and absences held.
    pub entries: u64,
    /// Their size as encoded, keys included.
    pub bytes: u64,
    /// Entries dropped or turned away for lack of room, so far.
    pub evictions: u64,
}

/// Changes to one key must not overlap, or it could end up in two parts.
pub(crate) struct Store {
    values: Part,
    absences: Part,
    bytes: u64,
    tally: Arc<Tally>,
    hasher: KeyHasher,
}

impl Store {
    /// `None` if either limit is zero.
    pub(crate) fn new(entries: u64, bytes: u64, hasher: KeyHasher) -> Option<Self> {
        let tally = Arc::new(Tally::new(ALWAYS_SHORTCUT_BYTES.max(bytes / SHORTCUT_DIVISOR)));
        let share = |limit: u64| limit.div_ceil(ABSENT_DIVISOR);
        (entries > 0 && bytes > 0).then(|| Self {
            values: Part::new(Scale::new(entries, bytes), &tally, &hasher),
            absences: Part::new(Scale::new(share(entries), share(bytes)), &tally, &hasher),
            bytes,
            tally,
            hasher,
        })
    }

    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Option<Stored> {
        self.values.get(key).or_else(|| self.absences.get(key))
    }

    /// Returns false if nothing has changed: the key had no entry, and was turned away.
    pub(crate) fn insert(&self, key: &[u8], stored: Stored, when_full: WhenFull) -> bool {
        let bytes = stored.entry.bytes;
        let own = match stored.entry.value {
            _ if u64::from(bytes) > self.bytes => {
                self.remove(key);
                return true;
            }
            Some(_) => &self.values,
            None => &self.absences,
        };
        match self.parts().find(|part| part.contains(key)) {
            Some(holder) if std::ptr::eq(holder, own) => {}
            Some(other) => drop(other.remove(key)),
            None if when_full == WhenFull::MakeRoom => {}
            None if own.admits(self.hasher.hash_one(key), bytes) => {}
            None => {
                self.tally.evicted();
                return false;
            }
        }
        own.insert(key, stored);
        if self.tally.has_added_another(self.bytes / FLUSH_DIVISOR) {
            self.flush();
        }
        true
    }

    pub(crate) fn remove(&self, key: &[u8]) {
        self.parts().for_each(|part| drop(part.remove(key)));
    }

    /// Frees every entry, in constant time for the caller.
    pub(crate) fn clear(&self) {
        self.parts().for_each(Part::clear);
    }

    /// Frees the entries that are of no more use. One that is replaced meanwhile may go too.
    pub(crate) fn sweep(&self, mut useless: impl FnMut(&Stored) -> bool) {
        for part in self.parts() {
            let dead = part.iter().filter(|(_, stored)| useless(stored));
            dead.for_each(|(key, _)| drop(part.remove(&key)));
        }
    }

    /// Lets moka finish its evictions, which it otherwise does only under traffic.
    pub(crate) fn flush(&self) {
        self.parts().for_each(Part::flush);
    }

    /// Whether an entry of this size may have shortcuts.
    #[inline]
    pub(crate) fn allows_shortcut(&self, bytes: u32) -> bool {
        self.tally.may_linger(bytes)
    }

    /// Whether an entry was evicted since the last call.
    pub(crate) fn take_has_evicted(&self) -> bool {
        self.tally.take_has_evicted()
    }

    /// True for one caller, each time that so much has left that shortcuts must let go of it.
    pub(crate) fn take_has_removed_much(&self) -> bool {
        self.tally.has_lingering_grown_by(self.bytes / LINGERING_DIVISOR)
    }

    pub(crate) fn usage(&self) -> Usage {
        self.flush();
        let entries = self.parts().map(Part::len).sum();
        Usage { entries, bytes: self.tally.bytes(), evictions: self.tally.evictions() }
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        [&self.values, &self.absences].into_iter()
    }
}
