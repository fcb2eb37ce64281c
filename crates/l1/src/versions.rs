//! The counts of what has changed in a level. They void its shortcuts, entries and flights, so that
//! a writer need not visit any.

use std::sync::atomic::Ordering::SeqCst;

use seawall_policy::Moment;

use crate::sync::{AtomicU32, AtomicU64, Mutex};

const STRIPES: usize = 1024;

pub(crate) struct Versions {
    /// A key's version is its stripe plus `changes`. Each is raised after the change that it
    /// stands for and read before the entry, so a copy of an older entry has an older version.
    stripes: Box<[AtomicU64; STRIPES]>,
    changes: AtomicU64,
    clears: AtomicU32,
    gaps: AtomicU32,
    /// The entries from this count of gaps were known to be true at this moment.
    vouched: Mutex<(u32, Moment)>,
}

impl Versions {
    pub(crate) fn new() -> Self {
        Self {
            stripes: Box::new(std::array::from_fn(|_| AtomicU64::new(0))),
            changes: AtomicU64::new(0),
            clears: AtomicU32::new(0),
            gaps: AtomicU32::new(0),
            vouched: Mutex::new((0, Moment::PAST)),
        }
    }

    /// The version of the key with this hash.
    #[inline]
    pub(crate) fn of_key(&self, hash: u64) -> u64 {
        self.stripe(hash).load(SeqCst) + self.changes.load(SeqCst)
    }

    pub(crate) fn raise_key(&self, hash: u64) {
        self.stripe(hash).fetch_add(1, SeqCst);
    }

    pub(crate) fn raise_all_keys(&self) {
        self.changes.fetch_add(1, SeqCst);
    }

    /// How often the level has been cleared.
    #[inline]
    pub(crate) fn clears(&self) -> u32 {
        self.clears.load(SeqCst)
    }

    pub(crate) fn count_clear(&self) {
        self.clears.fetch_add(1, SeqCst);
        self.raise_all_keys();
    }

    /// How often changes may have been missed.
    #[inline]
    pub(crate) fn gaps(&self) -> u32 {
        self.gaps.load(SeqCst)
    }

    pub(crate) fn count_gap(&self) {
        self.gaps.fetch_add(1, SeqCst);
        self.raise_all_keys();
    }

    /// The entries since the last gap were true at that moment.
    pub(crate) fn vouch(&self, checked_at: Moment) {
        *self.vouched.lock() = (self.gaps(), checked_at);
    }

    /// When the entries from this count of gaps were last vouched for, unless later ones have been.
    pub(crate) fn vouched_at(&self, gaps: u32) -> Option<Moment> {
        let (vouched_gaps, checked_at) = *self.vouched.lock();
        (vouched_gaps == gaps).then_some(checked_at)
    }

    #[inline]
    fn stripe(&self, hash: u64) -> &AtomicU64 {
        &self.stripes[(hash >> 32) as usize % STRIPES]
    }
}
