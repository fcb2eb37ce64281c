//! The entries themselves, in moka.
//!
//! moka only decides what is evicted. Deadlines live in the entry, so that they follow the client's
//! clock, and a periodic sweep frees what has passed them. Absences have a part of their own, so a
//! flood of unknown keys cannot push out one value.
//!
//! A part that holds both limits has to round small entries up, and so is full before either limit
//! is reached. Values are therefore only counted, until they first reach the limit on bytes. From
//! then on they go to a part that weighs them, and each takes the room of counted ones.

mod admission;
mod part;
mod tally;

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::part::{Part, Scale};
use self::tally::Tally;
use crate::KeyHasher;
use crate::entry::{KeyId, Stored, WhenFull};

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
pub(crate) struct Store<V> {
    counted: Part<V>,
    weighed: OnceLock<Part<V>>,
    /// The counted keys that have yet to make room for weighed ones.
    leaving: Mutex<Vec<Arc<KeyId>>>,
    absences: Part<V>,
    entries: u64,
    bytes: u64,
    tally: Arc<Tally>,
    hasher: KeyHasher,
}

impl<V: Send + Sync + 'static> Store<V> {
    /// `None` if either limit is zero.
    pub(crate) fn new(entries: u64, bytes: u64, hasher: KeyHasher) -> Option<Self> {
        let tally = Arc::new(Tally::new(ALWAYS_SHORTCUT_BYTES.max(bytes / SHORTCUT_DIVISOR)));
        let share = |limit: u64| limit.div_ceil(ABSENT_DIVISOR);
        (entries > 0 && bytes > 0).then(|| Self {
            counted: Part::new(Scale::counting(entries), &tally, &hasher),
            weighed: OnceLock::new(),
            leaving: Mutex::default(),
            absences: Part::new(Scale::weighing(share(entries), share(bytes)), &tally, &hasher),
            entries,
            bytes,
            tally,
            hasher,
        })
    }

    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Option<Stored<V>> {
        let weighed = self.weighed.get().and_then(|weighed| weighed.get(key));
        weighed.or_else(|| self.counted.get(key)).or_else(|| self.absences.get(key))
    }

    /// Returns false if nothing has changed: the key had no entry, and was turned away.
    pub(crate) fn insert(&self, key: &[u8], stored: Stored<V>, when_full: WhenFull) -> bool {
        let bytes = stored.entry.bytes;
        let own = match stored.entry.value {
            _ if u64::from(bytes) > self.bytes => {
                self.remove(key);
                return true;
            }
            Some(_) => self.room_for(key, bytes.into()),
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
    pub(crate) fn sweep(&self, useless: impl Fn(&Stored<V>) -> bool) {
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

    /// The part for a value of this size.
    fn room_for(&self, key: &[u8], bytes: u64) -> &Part<V> {
        if self.weighed.get().is_none() && self.tally.bytes() + bytes <= self.bytes {
            return &self.counted;
        }
        let replaced = self.parts().filter(|part| part.contains(key));
        let replaced =
            replaced.filter_map(|part| part.get(key)).find(|it| it.entry.value.is_some());
        let growth = bytes.saturating_sub(replaced.map_or(0, |it| it.entry.bytes.into()));
        let weighed = self.weighed.get_or_init(|| {
            *self.leaving.lock() = self.counted.iter().map(|(key, _)| key).collect();
            Part::new(Scale::weighing(self.entries, self.bytes), &self.tally, &self.hasher)
        });
        let (mut leaving, mut freed) = (self.leaving.lock(), 0);
        while freed < growth
            && let Some(key) = leaving.pop()
        {
            if let Some(evicted) = self.counted.remove(&key) {
                freed += u64::from(evicted.entry.bytes);
                self.tally.evicted();
            }
        }
        weighed
    }

    fn parts(&self) -> impl Iterator<Item = &Part<V>> {
        [&self.counted, &self.absences].into_iter().chain(self.weighed.get())
    }
}
