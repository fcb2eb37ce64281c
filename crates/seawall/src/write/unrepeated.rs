//! Writes that were queued while no `replica_lag` was known for them.
//!
//! A writer learns the readers' lag from Redis. If its first write to a scope meets an outage, only
//! the replay finds out that the write has to be repeated.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use seawall_invalidation::{Journal, Scope};
use tokio::time::Instant;

/// When each scope had its last such write. It has at most one entry for each keyspace.
#[derive(Default)]
pub(super) struct Unrepeated(Mutex<BTreeMap<Scope, Instant>>);

impl Unrepeated {
    /// To be called once the write is in the journal.
    pub(super) fn note(&self, scope: &Scope) {
        self.0.lock().insert(scope.clone(), Instant::now());
    }

    pub(super) fn last_in(&self, scope: &Scope) -> Option<Instant> {
        self.0.lock().get(scope).copied()
    }

    /// To be called between rounds of the replay.
    pub(super) fn forget_if_replayed(&self, journal: &Journal) {
        self.0.lock().retain(|_, _| journal.depth() > 0);
    }
}
