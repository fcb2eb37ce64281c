//! The entries themselves, in moka.
//!
//! moka is the concurrent map, and [`queues`] decides what is evicted. Deadlines live in the entry, so that they
//! follow the client's clock, and a periodic sweep frees what has passed them. Absences have a part of their own,
//! so a flood of unknown keys cannot push out one value.

mod node;
mod part;
mod queues;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use self::node::Node;
use self::part::{Part, Watcher};
use crate::KeyHasher;
use crate::entry::{Stored, WhenFull};
use crate::versions::Versions;

/// Absences get this fraction of the values' limits, on top of them.
const ABSENT_DIVISOR: u64 = 10;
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
    /// Entries dropped for lack of room, so far.
    pub evictions: u64,
}

/// Changes to one key must not overlap, or it could end up in two parts.
pub(crate) struct Store {
    values: Part,
    absences: Part,
    bytes: u64,
    versions: Arc<Versions>,
    /// The size of the removed entries that shortcuts may still hold.
    lingering_bytes: AtomicU64,
}

impl Store {
    /// `None` if either limit is zero.
    pub(crate) fn new(
        entries: u64,
        bytes: u64,
        versions: Arc<Versions>,
        hasher: &KeyHasher,
    ) -> Option<Self> {
        let share = |limit: u64| limit.div_ceil(ABSENT_DIVISOR);
        (entries > 0 && bytes > 0).then(|| Self {
            values: Part::new(entries, bytes, hasher),
            absences: Part::new(share(entries), share(bytes), hasher),
            bytes,
            versions,
            lingering_bytes: AtomicU64::new(0),
        })
    }

    /// It counts as a read of the entry.
    #[inline]
    pub(crate) fn get(&self, hash: u64, key: &[u8]) -> Option<Arc<Node>> {
        self.values.get(hash, key).or_else(|| self.absences.get(hash, key))
    }

    pub(crate) fn insert(&self, hash: u64, key: &[u8], stored: Stored, when_full: WhenFull) {
        let (own, other) = match stored.entry.value {
            Some(_) => (&self.values, &self.absences),
            None => (&self.absences, &self.values),
        };
        other.remove(hash, self);
        own.insert((hash, key), stored, when_full, self);
    }

    pub(crate) fn remove(&self, hash: u64) {
        self.parts().for_each(|part| part.remove(hash, self));
    }

    pub(crate) fn clear(&self) {
        self.parts().for_each(Part::clear);
    }

    /// Frees the entries that are of no more use. One that is replaced meanwhile may go too.
    pub(crate) fn sweep(&self, mut useless: impl FnMut(&Stored) -> bool) {
        for part in self.parts() {
            part.iter()
                .filter(|node| useless(&node.stored))
                .for_each(|node| part.remove(node.hash(), self));
        }
    }

    /// Lets moka free the entries that have left, which it otherwise does only under traffic.
    pub(crate) fn flush(&self) {
        self.parts().for_each(Part::flush);
    }

    /// Whether an entry of this size may have shortcuts.
    #[inline]
    pub(crate) fn allows_shortcut(&self, bytes: u32) -> bool {
        u64::from(bytes) <= ALWAYS_SHORTCUT_BYTES.max(self.bytes / SHORTCUT_DIVISOR)
    }

    /// True for one caller, each time that so much has left that shortcuts must let go of it.
    pub(crate) fn take_has_removed_much(&self) -> bool {
        let most = self.bytes / LINGERING_DIVISOR;
        self.lingering_bytes.load(Relaxed) > most && self.lingering_bytes.swap(0, Relaxed) > most
    }

    pub(crate) fn usage(&self) -> Usage {
        let [values, absences] = [&self.values, &self.absences].map(Part::usage);
        Usage {
            entries: values.entries + absences.entries,
            bytes: values.bytes + absences.bytes,
            evictions: values.evictions + absences.evictions,
        }
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        [&self.values, &self.absences].into_iter()
    }
}

impl Watcher for Store {
    fn void_shortcuts(&self, hash: u64) {
        self.versions.raise_key(hash);
    }

    fn removed(&self, bytes: u32) {
        if self.allows_shortcut(bytes) {
            self.lingering_bytes.fetch_add(bytes.into(), Relaxed);
        }
    }
}
