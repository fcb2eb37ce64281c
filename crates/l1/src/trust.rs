//! What all keyspaces of a client share: whether the subscription is live, and which tags were
//! invalidated when.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use seawall_policy::Moment;
use smallvec::SmallVec;

use crate::KeyHasher;
use crate::sync::{AtomicU64, RwLock};

/// The log remembers between this many tags and twice as many.
const TAGS_PER_GENERATION: usize = 32_768;

/// An entry's tags, as hashes. Two tags with one hash invalidate each other, which is harmless.
#[derive(Clone, Debug, Default)]
pub struct Tags(Option<Arc<Hashes>>);

#[derive(Debug)]
struct Hashes {
    hashes: SmallVec<[u64; 2]>,
    /// The latest invalidation that the stored entry is known to have outlived.
    checked: AtomicU64,
}

impl Tags {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

#[derive(Default)]
struct TagLog {
    young: HashMap<u64, u64>,
    old: HashMap<u64, u64>,
    /// The latest invalidation in `old`.
    old_until: u64,
    /// Invalidations up to here are forgotten, so a tagged entry from before them is void.
    floor: u64,
}

/// The client-wide grounds for trusting an entry.
pub struct Trust {
    live_until: AtomicU64,
    latest_tag: AtomicU64,
    latest_flight: AtomicU64,
    log: RwLock<TagLog>,
    hasher: KeyHasher,
}

impl Trust {
    /// Starts with the subscription live until the given moment: `NEVER` for a process on its own.
    pub fn new(live_until: Moment, hasher: KeyHasher) -> Self {
        Self {
            live_until: AtomicU64::new(live_until.0),
            latest_tag: AtomicU64::new(0),
            latest_flight: AtomicU64::new(0),
            log: RwLock::default(),
            hasher,
        }
    }

    /// Records how long the subscription counts as live. After a gap, every level must be
    /// [unverified](crate::L1::unverify) first.
    pub fn set_live_until(&self, moment: Moment) {
        self.live_until.store(moment.0, SeqCst);
    }

    /// How long the subscription counts as live.
    #[inline]
    pub fn live_until(&self) -> Moment {
        Moment(self.live_until.load(SeqCst))
    }

    /// The form in which an entry carries these tags.
    pub fn tags(&self, names: &[Arc<str>]) -> Tags {
        let hashes = || names.iter().map(|name| self.hasher.hash_one(name)).collect();
        let new = || Arc::new(Hashes { hashes: hashes(), checked: AtomicU64::new(0) });
        Tags((!names.is_empty()).then(new))
    }

    /// Voids every entry and flight, so far, that carries one of these tags.
    pub fn invalidate_tags(&self, names: &[Arc<str>]) {
        let mut log = self.log.write();
        let number = self.latest_tag() + 1;
        for name in names {
            if log.young.len() >= TAGS_PER_GENERATION {
                log.old = std::mem::take(&mut log.young);
                log.floor = log.floor.max(log.old_until);
                log.old_until = number;
            }
            log.young.insert(self.hasher.hash_one(name), number);
        }
        self.latest_tag.store(number, SeqCst);
    }

    /// Voids every entry and flight, so far, that carries any tag.
    pub fn invalidate_all_tags(&self) {
        let mut log = self.log.write();
        *log = TagLog { floor: self.latest_tag() + 1, ..TagLog::default() };
        self.latest_tag.store(log.floor, SeqCst);
    }

    /// The number of the latest flight to begin, in any keyspace.
    pub fn latest_flight(&self) -> u64 {
        self.latest_flight.load(SeqCst)
    }

    pub(crate) fn next_flight(&self) -> u64 {
        self.latest_flight.fetch_add(1, SeqCst) + 1
    }

    #[inline]
    pub(crate) fn latest_tag(&self) -> u64 {
        self.latest_tag.load(SeqCst)
    }

    /// Whether none of the tags was invalidated after invalidation number `since`.
    #[inline]
    pub(crate) fn tags_stand(&self, tags: &Tags, since: u64) -> bool {
        let Some(tags) = tags.0.as_deref().filter(|_| since != self.latest_tag()) else {
            return true;
        };
        let log = self.log.read();
        let latest = |tag| log.young.get(tag).or_else(|| log.old.get(tag));
        since >= log.floor && tags.hashes.iter().filter_map(latest).all(|number| *number <= since)
    }

    /// As [`tags_stand`](Self::tags_stand), for a stored entry. Each check goes on from the last, so
    /// an entry that is read or swept now and then never gets older than the log.
    #[inline]
    pub(crate) fn entry_tags_stand(&self, tags: &Tags, loaded_after: u64) -> bool {
        let Some(own) = &tags.0 else { return true };
        let (latest, since) = (self.latest_tag(), loaded_after.max(own.checked.load(SeqCst)));
        let stand = self.tags_stand(tags, since);
        if stand && since < latest {
            own.checked.store(latest, SeqCst);
        }
        stand
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_invalidation_still_voids_older_entries() {
        let trust = Trust::new(Moment::NEVER, KeyHasher::random());
        let (first, other) = (trust.tags(&["first".into()]), trust.tags(&["other".into()]));
        trust.invalidate_tags(&["first".into()]);
        assert!(!trust.tags_stand(&first, 0));
        assert!(trust.tags_stand(&other, 0));
        for n in 0..3 * TAGS_PER_GENERATION {
            trust.invalidate_tags(&[n.to_string().into()]);
            if n % 10_000 == 0 {
                assert!(trust.entry_tags_stand(&other, 0));
            }
        }
        assert!(!trust.tags_stand(&first, 0));
        assert!(trust.tags_stand(&first, trust.latest_tag() - 1));
        assert!(trust.tags_stand(&Tags::default(), 0));
        assert!(trust.entry_tags_stand(&other, 0) && !trust.entry_tags_stand(&first, 0));
        let log = trust.log.read();
        assert!(log.young.len() + log.old.len() <= 2 * TAGS_PER_GENERATION);
    }
}
