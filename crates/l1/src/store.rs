//! The entries themselves, in moka.
//!
//! moka only decides what stays. Deadlines live in the entry, so that they follow the client's
//! clock, and a periodic sweep frees what has passed them. Absences have a cache of their own, so a
//! flood of unknown keys cannot push out one value.
//!
//! A moka cache that weighs its entries gets a frequency sketch a quarter as large, which costs two
//! points of hit ratio. Values are therefore only counted, until they first reach the limit on
//! bytes. From then on they go to a cache that weighs them, and each takes the room of counted ones.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use moka::notification::RemovalCause;
use parking_lot::Mutex;

use crate::KeyHasher;
use crate::entry::{KeyId, Stored};

/// Absences get this fraction of the values' limits, on top of them.
const ABSENT_DIVISOR: u64 = 10;

type Cache<V> = moka::sync::Cache<KeyId, Stored<V>, KeyHasher>;
type Builder<V> = moka::sync::CacheBuilder<KeyId, Stored<V>, moka::sync::Cache<KeyId, Stored<V>>>;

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

impl Tally {
    fn bytes(&self) -> u64 {
        let removed = self.removed_bytes.load(Relaxed);
        self.added_bytes.load(Relaxed).saturating_sub(removed)
    }
}

/// Changes to one key must not overlap, or it could end up in two caches.
pub(crate) struct Store<V> {
    counted: Cache<V>,
    weighed: OnceLock<Cache<V>>,
    /// The counted keys that have yet to make room for weighed ones.
    leaving: Mutex<Vec<Arc<KeyId>>>,
    absences: Cache<V>,
    entries: u64,
    bytes: u64,
    tally: Arc<Tally>,
    hasher: KeyHasher,
}

impl<V: Send + Sync + 'static> Store<V> {
    /// `None` if either limit is zero.
    pub(crate) fn new(entries: u64, bytes: u64, hasher: KeyHasher) -> Option<Self> {
        let tally = Arc::default();
        let share = |limit: u64| limit.div_ceil(ABSENT_DIVISOR);
        (entries > 0 && bytes > 0).then(|| Self {
            counted: build(Builder::new(entries), &tally, &hasher),
            weighed: OnceLock::new(),
            leaving: Mutex::default(),
            absences: build(weighing(share(entries), share(bytes)), &tally, &hasher),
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

    pub(crate) fn insert(&self, key: &[u8], stored: Stored<V>) {
        let bytes = u64::from(stored.entry.bytes);
        let own = match stored.entry.value {
            _ if bytes > self.bytes => return self.remove(key),
            Some(_) => self.room_for(key, bytes),
            None => &self.absences,
        };
        self.tally.added_bytes.fetch_add(bytes, Relaxed);
        let others = self.caches().filter(|other| !std::ptr::eq(*other, own));
        others.for_each(|other| other.invalidate(key));
        own.insert(KeyId::from_slice(key), stored);
    }

    pub(crate) fn remove(&self, key: &[u8]) {
        self.caches().for_each(|cache| cache.invalidate(key));
    }

    /// Frees every entry, in constant time for the caller.
    pub(crate) fn clear(&self) {
        self.caches().for_each(Cache::invalidate_all);
    }

    /// Frees the entries that are of no more use. One that is replaced meanwhile may go too.
    pub(crate) fn sweep(&self, useless: impl Fn(&Stored<V>) -> bool) {
        for cache in self.caches() {
            let dead = cache.iter().filter(|(_, stored)| useless(stored));
            dead.for_each(|(key, _)| cache.invalidate(&*key));
        }
    }

    /// Lets moka finish its evictions, which it otherwise does only under traffic.
    pub(crate) fn flush(&self) {
        self.caches().for_each(Cache::run_pending_tasks);
    }

    pub(crate) fn usage(&self) -> Usage {
        self.flush();
        Usage {
            entries: self.caches().map(Cache::entry_count).sum(),
            bytes: self.tally.bytes(),
            evictions: self.tally.evictions.load(Relaxed),
        }
    }

    /// The cache for a value of this size.
    fn room_for(&self, key: &[u8], bytes: u64) -> &Cache<V> {
        if self.weighed.get().is_none() && self.tally.bytes() + bytes <= self.bytes {
            return &self.counted;
        }
        let replaced = self.caches().filter(|cache| cache.contains_key(key));
        let replaced =
            replaced.filter_map(|cache| cache.get(key)).find(|it| it.entry.value.is_some());
        let growth = bytes.saturating_sub(replaced.map_or(0, |it| it.entry.bytes.into()));
        let weighed = self.weighed.get_or_init(|| {
            *self.leaving.lock() = self.counted.iter().map(|(key, _)| key).collect();
            build(weighing(self.entries, self.bytes), &self.tally, &self.hasher)
        });
        let (mut leaving, mut freed) = (self.leaving.lock(), 0);
        while freed < growth
            && let Some(key) = leaving.pop()
        {
            if let Some(evicted) = self.counted.remove(&*key) {
                freed += u64::from(evicted.entry.bytes);
                self.tally.evictions.fetch_add(1, Relaxed);
            }
        }
        weighed
    }

    fn caches(&self) -> impl Iterator<Item = &Cache<V>> {
        [&self.counted, &self.absences].into_iter().chain(self.weighed.get())
    }
}

/// moka has one limit, on weight. Weighing each entry at least `bytes / entries` makes it hold
/// both of ours.
fn weighing<V: Send + Sync + 'static>(entries: u64, bytes: u64) -> Builder<V> {
    let least = u32::try_from(bytes / entries).unwrap_or(u32::MAX).max(1);
    Builder::new(bytes.min(entries.saturating_mul(least.into())))
        .weigher(move |_: &KeyId, stored: &Stored<V>| stored.entry.bytes.max(least))
}

fn build<V: Send + Sync + 'static>(
    builder: Builder<V>,
    tally: &Arc<Tally>,
    hasher: &KeyHasher,
) -> Cache<V> {
    let tally = Arc::clone(tally);
    builder
        .eviction_listener(move |_, stored, cause| {
            tally.removed_bytes.fetch_add(stored.entry.bytes.into(), Relaxed);
            tally.evictions.fetch_add((cause == RemovalCause::Size).into(), Relaxed);
        })
        .build_with_hasher(hasher.clone())
}
