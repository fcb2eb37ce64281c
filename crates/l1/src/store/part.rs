//! One moka cache, which evicts the entry that was read longest ago.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64};

use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;

use super::admission::Admission;
use super::tally::Tally;
use crate::KeyHasher;
use crate::entry::{KeyId, Stored};

/// moka has one limit, on weight. To hold both the limit on entries and that on bytes, each entry
/// weighs its bytes, and at least `bytes / entries`.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    capacity: u64,
    least: u32,
}

impl Scale {
    pub(super) fn new(entries: u64, bytes: u64) -> Self {
        let least = u32::try_from(bytes / entries).unwrap_or(u32::MAX).max(1);
        Self { capacity: bytes.min(entries.saturating_mul(least.into())), least }
    }

    fn weigh(self, bytes: u32) -> u32 {
        bytes.max(self.least)
    }
}

pub(super) struct Part {
    cache: Cache<KeyId, Stored, KeyHasher>,
    scale: Scale,
    /// moka's own figure lags behind.
    weight: Arc<AtomicI64>,
    /// Until its first entry, reads need not ask moka.
    is_used: AtomicBool,
    /// Its weight includes entries that a clear has yet to free.
    is_clearing: AtomicBool,
    admission: Mutex<Admission>,
    tally: Arc<Tally>,
}

impl Part {
    pub(super) fn new(scale: Scale, tally: &Arc<Tally>, hasher: &KeyHasher) -> Self {
        let weight = Arc::<AtomicI64>::default();
        let (own_weight, own_tally) = (Arc::clone(&weight), Arc::clone(tally));
        let cache = Cache::builder()
            .max_capacity(scale.capacity)
            .eviction_policy(EvictionPolicy::lru())
            .weigher(move |_: &KeyId, stored: &Stored| scale.weigh(stored.entry.bytes))
            .eviction_listener(move |_, stored, cause| {
                own_weight.fetch_sub(scale.weigh(stored.entry.bytes).into(), Relaxed);
                own_tally.removed(stored.entry.bytes);
                if cause == RemovalCause::Size {
                    own_tally.evicted();
                }
            })
            .build_with_hasher(hasher.clone());
        Self {
            cache,
            scale,
            weight,
            is_used: AtomicBool::new(false),
            is_clearing: AtomicBool::new(false),
            admission: Mutex::default(),
            tally: Arc::clone(tally),
        }
    }

    #[inline]
    pub(super) fn get(&self, key: &[u8]) -> Option<Stored> {
        if self.is_used.load(SeqCst) { self.cache.get(key) } else { None }
    }

    pub(super) fn contains(&self, key: &[u8]) -> bool {
        self.is_used.load(SeqCst) && self.cache.contains_key(key)
    }

    /// Whether it takes in an entry of this size for a key that it does not have.
    pub(super) fn admits(&self, hash: u64, bytes: u32) -> bool {
        let weight = self.weight.load(Relaxed) + i64::from(self.scale.weigh(bytes));
        weight.max(0).cast_unsigned() <= self.scale.capacity
            || self.is_clearing.load(Relaxed)
            || self.admission.lock().admits(hash, self.len())
    }

    pub(super) fn insert(&self, key: &[u8], stored: Stored) {
        if !self.is_used.load(SeqCst) {
            self.is_used.store(true, SeqCst);
        }
        self.weight.fetch_add(self.scale.weigh(stored.entry.bytes).into(), Relaxed);
        self.tally.added(stored.entry.bytes);
        self.cache.insert(KeyId::from_slice(key), stored);
    }

    pub(super) fn remove(&self, key: &[u8]) -> Option<Stored> {
        if self.is_used.load(SeqCst) { self.cache.remove(key) } else { None }
    }

    pub(super) fn clear(&self) {
        self.cache.invalidate_all();
        self.is_clearing.store(true, Relaxed);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Arc<KeyId>, Stored)> {
        self.cache.iter()
    }

    pub(super) fn flush(&self) {
        let was_clearing = self.is_clearing.load(Relaxed);
        self.cache.run_pending_tasks();
        self.is_clearing.fetch_and(!was_clearing, Relaxed);
    }

    pub(super) fn len(&self) -> u64 {
        self.cache.entry_count()
    }
}
