//! The entries themselves, in moka.
//!
//! moka only decides what stays. Deadlines live in the entry, so that they follow the client's
//! clock, and a periodic sweep frees what has passed them. Absences have a cache of their own, so a
//! flood of unknown keys cannot push out one value.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::quality::RandomState;
use moka::notification::RemovalCause;

use crate::entry::{KeyId, Stored};

/// Absences get this fraction of the values' limits, on top of them.
const ABSENT_DIVISOR: u64 = 10;

type Cache<V> = moka::sync::Cache<KeyId, Stored<V>, RandomState>;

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

#[derive(Default)]
struct Tally {
    added_bytes: AtomicU64,
    removed_bytes: AtomicU64,
    evictions: AtomicU64,
}

pub(crate) struct Store<V> {
    values: Cache<V>,
    absences: Cache<V>,
    tally: Arc<Tally>,
}

impl<V: Send + Sync + 'static> Store<V> {
    /// `None` if either limit is zero.
    pub(crate) fn new(entries: u64, bytes: u64) -> Option<Self> {
        let tally = Arc::default();
        let share = |limit: u64| limit.div_ceil(ABSENT_DIVISOR);
        (entries > 0 && bytes > 0).then(|| Self {
            values: cache(entries, bytes, &tally),
            absences: cache(share(entries), share(bytes), &tally),
            tally,
        })
    }

    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Option<Stored<V>> {
        self.values.get(key).or_else(|| self.absences.get(key))
    }

    pub(crate) fn insert(&self, key: &[u8], stored: Stored<V>) {
        let (own, other) = match stored.entry.value {
            Some(_) => (&self.values, &self.absences),
            None => (&self.absences, &self.values),
        };
        self.tally.added_bytes.fetch_add(stored.entry.bytes.into(), Relaxed);
        other.invalidate(key);
        own.insert(KeyId::from_slice(key), stored);
    }

    pub(crate) fn remove(&self, key: &[u8]) {
        self.values.invalidate(key);
        self.absences.invalidate(key);
    }

    /// Frees every entry, in constant time for the caller.
    pub(crate) fn clear(&self) {
        self.values.invalidate_all();
        self.absences.invalidate_all();
    }

    /// Frees the entries that are of no more use. One that is replaced meanwhile may go too.
    pub(crate) fn sweep(&self, useless: impl Fn(&Stored<V>) -> bool) {
        for cache in [&self.values, &self.absences] {
            let dead = cache.iter().filter(|(_, stored)| useless(stored));
            dead.for_each(|(key, _)| cache.invalidate(&*key));
        }
    }

    /// Lets moka finish its evictions, which it otherwise does only under traffic.
    pub(crate) fn settle(&self) {
        self.values.run_pending_tasks();
        self.absences.run_pending_tasks();
    }

    pub(crate) fn usage(&self) -> Usage {
        self.settle();
        let removed = self.tally.removed_bytes.load(Relaxed);
        Usage {
            entries: self.values.entry_count() + self.absences.entry_count(),
            bytes: self.tally.added_bytes.load(Relaxed).saturating_sub(removed),
            evictions: self.tally.evictions.load(Relaxed),
        }
    }
}

/// moka has one limit, on weight. Weighing each entry at least `bytes / entries` makes it hold
/// both of ours.
fn cache<V: Send + Sync + 'static>(entries: u64, bytes: u64, tally: &Arc<Tally>) -> Cache<V> {
    let least = u32::try_from(bytes / entries).unwrap_or(u32::MAX).max(1);
    let tally = Arc::clone(tally);
    moka::sync::Cache::builder()
        .max_capacity(bytes.min(entries.saturating_mul(least.into())))
        .weigher(move |_: &KeyId, stored: &Stored<V>| stored.entry.bytes.max(least))
        .eviction_listener(move |_, stored, cause| {
            tally.removed_bytes.fetch_add(stored.entry.bytes.into(), Relaxed);
            tally.evictions.fetch_add((cause == RemovalCause::Size).into(), Relaxed);
        })
        .build_with_hasher(RandomState::default())
}
