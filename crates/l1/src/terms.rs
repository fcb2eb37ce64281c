//! The settings of a level that can change while it runs.
//!
//! They are applied when an entry is taken from the store, so a change reaches the entries that are
//! there already. A hit in the front table reads none of them: a change voids its shortcuts.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use seawall_policy::{Life, Moment};

use crate::entry::Entry;

/// On what terms a level serves its entries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    /// How long after its last check an entry is trusted.
    pub trust_for: Duration,
    /// How long past its life a value is still of use.
    pub stale_window: Duration,
    /// A value that was given a longer life has this one.
    pub longest_life: Duration,
    /// The same for an absence.
    pub longest_absence: Duration,
    /// False makes every read a [`Miss`](crate::Miss), which still shows the entry.
    pub serves_hits: bool,
    /// The share of reads that are [picked](crate::Miss::picked), from 0 to 1.
    pub picked_share: f64,
}

impl Terms {
    /// Entries last as long as they say, and no read is picked.
    pub const UNLIMITED: Self = Self {
        trust_for: Duration::MAX,
        stale_window: Duration::ZERO,
        longest_life: Duration::MAX,
        longest_absence: Duration::MAX,
        serves_hits: true,
        picked_share: 0.0,
    };
}

/// Spans are in nanoseconds.
#[derive(Default)]
pub(crate) struct CurrentTerms {
    trust_for: AtomicU64,
    stale_window: AtomicU64,
    longest_life: AtomicU64,
    longest_absence: AtomicU64,
    serves_hits: AtomicBool,
    picked_share: AtomicU64,
}

impl CurrentTerms {
    pub(crate) fn set(&self, terms: Terms) {
        let nanos = |span| (Moment::PAST + span).0;
        self.trust_for.store(nanos(terms.trust_for), SeqCst);
        self.stale_window.store(nanos(terms.stale_window), SeqCst);
        self.longest_life.store(nanos(terms.longest_life), SeqCst);
        self.longest_absence.store(nanos(terms.longest_absence), SeqCst);
        self.serves_hits.store(terms.serves_hits, SeqCst);
        self.picked_share.store(terms.picked_share.to_bits(), SeqCst);
    }

    #[inline]
    pub(crate) fn life_of(&self, entry: &Entry) -> Life {
        let longest =
            if entry.value.is_some() { &self.longest_life } else { &self.longest_absence };
        entry.life.ending_by(after(entry.life.loaded_at, longest))
    }

    #[inline]
    pub(crate) fn trusted_until(&self, checked_at: Moment) -> Moment {
        after(checked_at, &self.trust_for)
    }

    #[inline]
    pub(crate) fn stale_until(&self, fresh_until: Moment) -> Moment {
        after(fresh_until, &self.stale_window)
    }

    #[inline]
    pub(crate) fn serves_hits(&self) -> bool {
        self.serves_hits.load(SeqCst)
    }

    pub(crate) fn picked_share(&self) -> f64 {
        f64::from_bits(self.picked_share.load(SeqCst))
    }
}

#[inline]
fn after(moment: Moment, nanos: &AtomicU64) -> Moment {
    Moment(moment.0.saturating_add(nanos.load(SeqCst)))
}
