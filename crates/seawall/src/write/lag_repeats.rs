//! Writes that were queued while their `replica_lag` may not have been known.
//!
//! A writer learns the readers' lag from Redis. If its first write to a scope meets an outage, only
//! the replay finds out that the write has to be repeated, or repeated later than was thought.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use seawall_invalidation::{Journal, Scope};
use tokio::time::Instant;

/// When each scope had its last such write, by the lag that was known then. It has at most one entry
/// for each lag that the scope's readers have declared during one outage.
#[derive(Default)]
pub(super) struct LagRepeats(Mutex<BTreeMap<Scope, BTreeMap<Duration, Instant>>>);

impl LagRepeats {
    /// To be called once the write is in the journal.
    pub(super) fn note(&self, scope: &Scope, known_lag: Duration) {
        self.0.lock().entry(scope.clone()).or_default().insert(known_lag, Instant::now());
    }

    /// The time of the last write that reckoned with a shorter lag than this.
    pub(super) fn latest_with_shorter_lag(&self, scope: &Scope, lag: Duration) -> Option<Instant> {
        self.0.lock().get(scope)?.range(..lag).map(|(_, written)| *written).max()
    }

    /// To be called between rounds of the replay.
    pub(super) fn forget_if_replayed(&self, journal: &Journal) {
        self.0.lock().retain(|_, _| journal.depth() > 0);
    }
}
