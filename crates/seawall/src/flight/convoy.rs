//! Single reads that miss L1 at the same moment look in Redis together.
//!
//! One task, one timer and one write to the socket for them all cost far less than one of each for
//! every read. Nobody waits for company: the convoy leaves as soon as the tasks that were ready to
//! run have had their turn. Only the look is shared, and a key that Redis lacks goes on alone.

use std::sync::Arc;

use tokio::task::yield_now;

use super::Job;
use crate::keyspace::Core;
use crate::{Key, Value};

/// Takes the convoy's jobs even if its task never runs, for they hold their keyspace.
struct Driver<K: Key, V: Value>(Option<Arc<Core<K, V>>>);

impl<K: Key, V: Value> Driver<K, V> {
    fn leave(&mut self) -> Option<(Vec<Job<K, V>>, Arc<Core<K, V>>)> {
        let core = self.0.take()?;
        let jobs = std::mem::take(&mut *core.convoy.lock());
        Some((jobs, core))
    }
}

impl<K: Key, V: Value> Drop for Driver<K, V> {
    fn drop(&mut self) {
        self.leave();
    }
}

impl<K: Key + Clone, V: Value> Core<K, V> {
    /// In a cluster, a frozen shard would hold up the reads of the others.
    pub(super) fn has_convoys(&self) -> bool {
        self.hub.l2.as_ref().is_some_and(|l2| !l2.redis().is_cluster())
    }

    pub(super) fn join_convoy(self: &Arc<Self>, mut jobs: Vec<Job<K, V>>) {
        let mut convoy = self.convoy.lock();
        if !convoy.is_empty() {
            return convoy.append(&mut jobs);
        }
        *convoy = jobs;
        drop(convoy);

        let mut driver = Driver(Some(Arc::clone(self)));
        self.hub.runtime.spawn(async move {
            yield_now().await;
            let Some((mut jobs, core)) = driver.leave() else { return };
            core.locate(&mut jobs).await;
            for job in core.look(jobs).await {
                core.fetch_apart(vec![job]);
            }
        });
    }
}
