//! What a level holds, and whether each entry still counts. It knows nothing of flights and shortcuts.

use std::sync::Arc;

use seawall_policy::Moment;

use crate::KeyHasher;
use crate::entry::{AnyValue, Entry, Held, InputTrust, Snapshot, Stored, WhenFull};
use crate::front::{Validity, Version};
use crate::store::Store;
use crate::terms::{CurrentTerms, Terms};
use crate::trust::Trust;
use crate::versions::Versions;

/// A read that found no fresh, trusted entry.
pub struct Miss {
    /// What the level has instead.
    pub held: Option<Held>,
    /// The key's hash.
    pub hash: u64,
    /// It is among the [share](Terms::picked_share) of reads that are misses whatever the level
    /// has, so that its caller can do more with it than with a hit.
    pub picked: bool,
    /// The process had applied every write that had returned before the read began.
    pub is_current: bool,
    version: u64,
    watched_serial: u64,
}

pub(crate) struct Contents {
    /// `None` if the level stores nothing.
    store: Option<Store>,
    versions: Arc<Versions>,
    trust: Arc<Trust>,
    terms: CurrentTerms,
}

impl Contents {
    pub(crate) fn new(
        (entries, bytes): (u64, u64),
        first_terms: Terms,
        trust: Arc<Trust>,
        hasher: &KeyHasher,
    ) -> Self {
        let (terms, versions) = (CurrentTerms::default(), Arc::new(Versions::new()));
        terms.set(first_terms);
        Self {
            store: Store::new(entries, bytes, Arc::clone(&versions), hasher),
            versions,
            trust,
            terms,
        }
    }

    pub(crate) fn store(&self) -> Option<&Store> {
        self.store.as_ref()
    }

    pub(crate) fn versions(&self) -> &Versions {
        &self.versions
    }

    #[inline(always)]
    pub(crate) fn trust(&self) -> &Trust {
        &self.trust
    }

    #[inline]
    pub(crate) fn terms(&self) -> &CurrentTerms {
        &self.terms
    }

    pub(crate) fn set_terms(&self, terms: Terms) {
        self.terms.set(terms);
        self.versions.raise_all_keys();
    }

    pub(crate) fn has_changed_since(&self, miss: &Miss) -> bool {
        self.versions.of_key(miss.hash) != miss.version
            || miss.watched_serial != self.trust.mirror().watched_serial()
    }

    #[inline(always)]
    pub(crate) fn is_unchanged(&self, hash: u64, version: Version) -> bool {
        version.is_current(self.versions.of_key(hash), || self.trust.mirror().watched_serial())
    }

    /// The terms of a shortcut to an entry that was found with these versions, if it may have one.
    #[inline]
    pub(crate) fn validity(&self, versions: &Miss, held: &Held) -> Option<Validity> {
        let serial = (!held.entry.dependencies.is_empty()).then_some(versions.watched_serial);
        let version = Version::new(versions.version, serial);
        let is_allowed = self.store.as_ref()?.allows_shortcut(held.entry.bytes);
        is_allowed.then(|| Validity { until: held.hit_until(), version })
    }

    /// The caller holds the key's shard.
    pub(crate) fn replace(&self, hash: u64, key: &[u8], stored: Option<(Stored, WhenFull)>) {
        let Some(store) = &self.store else { return };
        match stored {
            Some((stored, when_full)) => store.insert(hash, key, stored, when_full),
            None => store.remove(hash),
        }
        self.versions.raise_key(hash);
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let (clears, gaps) = (self.versions.clears(), self.versions.gaps());
        Snapshot { clears, gaps, serial: self.trust.mirror().serial() }
    }

    /// Removes the key's entry if it holds this very value. The caller holds the key's shard.
    pub(crate) fn remove_value(&self, hash: u64, key: &[u8], value: Option<&AnyValue>) {
        if let Some((store, value)) = self.store.as_ref().zip(value)
            && let Some(held) =
                store.get(hash, key).and_then(|node| node.stored.entry.value.clone())
            && Arc::ptr_eq(&held, value)
        {
            store.remove(hash);
        }
        self.versions.raise_key(hash);
    }

    /// Frees expired and void entries, and returns when the first of the others expires.
    pub(crate) fn sweep(&self, now: Moment) -> Option<Moment> {
        let mut first_end = None;
        self.store.as_ref()?.sweep(|stored| {
            let is_of_use = self.is_of_use(stored, now);
            if is_of_use {
                let end = self.end_of(&stored.entry);
                first_end = Some(first_end.map_or(end, |first| end.min(first)));
            }
            !is_of_use
        });
        first_end
    }

    #[inline]
    pub(crate) fn look(&self, hash: u64, key: &[u8], now: Moment, is_current: bool) -> Miss {
        let (version, watched_serial) =
            (self.versions.of_key(hash), self.trust.mirror().watched_serial());
        let node = self.store.as_ref().and_then(|store| store.get(hash, key));
        let held = node
            .as_ref()
            .map(|node| &node.stored)
            .filter(|stored| self.is_of_use(stored, now))
            .map(|stored| Held {
                verified: is_current
                    && stored.snapshot.gaps == self.versions.gaps()
                    && stored.entry.inputs != InputTrust::Unchecked,
                trusted_until: self.trusted_until(stored, now),
                entry: Entry { life: self.terms.life_of(&stored.entry), ..stored.entry.clone() },
            });
        Miss { held, hash, picked: false, is_current, version, watched_serial }
    }

    #[inline]
    fn trusted_until(&self, stored: &Stored, now: Moment) -> Moment {
        let own = self.terms.trusted_until(stored.checked_at);
        if now < own {
            return own;
        }
        let vouched_at = self.versions.vouched_at(stored.snapshot.gaps);
        vouched_at.map_or(own, |at| own.max(self.terms.trusted_until(at)))
    }

    #[inline]
    fn is_of_use(&self, Stored { entry, snapshot, .. }: &Stored, now: Moment) -> bool {
        now < self.end_of(entry)
            && snapshot.clears == self.versions.clears()
            && self.trust.mirror().entry_stands(&entry.dependencies, snapshot.serial)
    }

    /// When the entry is of no more use, even as a stale value.
    #[inline]
    fn end_of(&self, entry: &Entry) -> Moment {
        let fresh_until = self.terms.life_of(entry).fresh_until;
        if entry.value.is_some() { self.terms.stale_until(fresh_until) } else { fresh_until }
    }
}
