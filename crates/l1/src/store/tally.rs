//! What has entered and left the store.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

#[derive(Default)]
pub(super) struct Tally {
    added: Bytes,
    removed: AtomicU64,
    /// The removed entries that a shortcut may still hold, which are those up to `largest_lingering`.
    lingering: Bytes,
    largest_lingering: u64,
    evictions: AtomicU64,
    has_evicted: AtomicBool,
}

/// A running total.
#[derive(Default)]
struct Bytes {
    total: AtomicU64,
    at_last_step: AtomicU64,
}

impl Bytes {
    fn has_stepped(&self, step: u64) -> bool {
        let (last, total) = (self.at_last_step.load(Relaxed), self.total.load(Relaxed));
        total.saturating_sub(last) > step
            && self.at_last_step.compare_exchange(last, total, Relaxed, Relaxed).is_ok()
    }
}

impl Tally {
    pub(super) fn new(largest_lingering: u64) -> Self {
        Self { largest_lingering, ..Self::default() }
    }

    #[inline]
    pub(super) fn may_linger(&self, bytes: u32) -> bool {
        u64::from(bytes) <= self.largest_lingering
    }

    pub(super) fn added(&self, bytes: u32) {
        self.added.total.fetch_add(bytes.into(), Relaxed);
    }

    pub(super) fn removed(&self, bytes: u32) {
        self.removed.fetch_add(bytes.into(), Relaxed);
        if self.may_linger(bytes) {
            self.lingering.total.fetch_add(bytes.into(), Relaxed);
        }
    }

    pub(super) fn evicted(&self) {
        self.evictions.fetch_add(1, Relaxed);
        self.has_evicted.store(true, Relaxed);
    }

    pub(super) fn bytes(&self) -> u64 {
        let removed = self.removed.load(Relaxed);
        self.added.total.load(Relaxed).saturating_sub(removed)
    }

    pub(super) fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }

    /// True for one caller, each time that so many more bytes have entered.
    pub(super) fn has_added_another(&self, bytes: u64) -> bool {
        self.added.has_stepped(bytes)
    }

    /// True for one caller, each time that so many more bytes have left that may linger.
    pub(super) fn has_lingering_grown_by(&self, bytes: u64) -> bool {
        self.lingering.has_stepped(bytes)
    }

    /// Whether an entry was evicted since the last call.
    pub(super) fn take_has_evicted(&self) -> bool {
        self.has_evicted.swap(false, Relaxed)
    }
}
