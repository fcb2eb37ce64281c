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

/// Several short convoys keep Redis and this process busy at once, where one long one takes turns.
const LONGEST: usize = 32;

/// Takes the convoy's jobs even if its task never runs, for they hold their keyspace.
struct Driver<K: Key, V: Value>(Option<Arc<Core<K, V>>>);

impl<K: Key, V: Value> Driver<K, V> {
    fn leave(&mut self) -> Vec<Job<K, V>> {
        self.0.take().map(|core| std::mem::take(&mut *core.convoy.lock())).unwrap_or_default()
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
        let first = convoy.is_empty();
        convoy.append(&mut jobs);
        let full = (convoy.len() >= LONGEST).then(|| std::mem::take(&mut *convoy));
        drop(convoy);

        if let Some(jobs) = full {
            self.hub.runtime.spawn(Arc::clone(self).drive(jobs));
        } else if first {
            let (core, mut driver) = (Arc::clone(self), Driver(Some(Arc::clone(self))));
            self.hub.runtime.spawn(async move {
                yield_now().await;
                let jobs = driver.leave();
                if !jobs.is_empty() {
                    core.drive(jobs).await;
                }
            });
        }
    }

    async fn drive(self: Arc<Self>, mut jobs: Vec<Job<K, V>>) {
        self.locate(&mut jobs).await;
        for job in self.look(jobs).await {
            self.fetch_apart(vec![job]);
        }
    }
}
