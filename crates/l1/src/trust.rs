//! What all keyspaces of a client share: until when their entries are hits, and the mirror.

use std::sync::atomic::Ordering::SeqCst;

use seawall_policy::Moment;

use crate::KeyHasher;
use crate::mirror::Mirror;
use crate::sync::AtomicU64;

/// The client-wide grounds for trusting an entry.
pub struct Trust {
    trusted_until: AtomicU64,
    latest_flight: AtomicU64,
    mirror: Mirror,
}

impl Trust {
    /// Starts as trusted until the given moment: `NEVER` for a process on its own.
    pub fn new(trusted_until: Moment, hasher: KeyHasher) -> Self {
        Self {
            trusted_until: AtomicU64::new(trusted_until.0),
            latest_flight: AtomicU64::new(0),
            mirror: Mirror::new(hasher),
        }
    }

    /// Until that moment, no write anywhere returns before this process has applied it.
    pub fn set_trusted_until(&self, moment: Moment) {
        self.trusted_until.store(moment.0, SeqCst);
    }

    /// Until when entries are hits.
    #[inline]
    pub fn trusted_until(&self) -> Moment {
        Moment(self.trusted_until.load(SeqCst))
    }

    /// What has changed, and when.
    #[inline]
    pub fn mirror(&self) -> &Mirror {
        &self.mirror
    }

    /// The number of the latest flight to begin, in any keyspace.
    pub fn latest_flight(&self) -> u64 {
        self.latest_flight.load(SeqCst)
    }

    pub(crate) fn next_flight(&self) -> u64 {
        self.latest_flight.fetch_add(1, SeqCst) + 1
    }
}
