//! Forming the batches that go to the loader.

use parking_lot::Mutex;
use seawall_resilience::deadline_after;
use tokio::sync::Notify;
use tokio::time::timeout_at;

use super::Job;
use crate::keyspace::Core;
use crate::stats::Trigger;
use crate::{Key, Value};

/// The jobs that wait for `batch_window` to pass. The task of the first one takes them all.
pub(crate) struct Gathering<K: Key, V: Value> {
    jobs: Mutex<Vec<Job<K, V>>>,
    full: Notify,
}

impl<K: Key, V: Value> Default for Gathering<K, V> {
    fn default() -> Self {
        Self { jobs: Mutex::default(), full: Notify::new() }
    }
}

/// A job holds its keyspace, so one left in the gathering would keep it alive for ever.
struct Host<'a, K: Key, V: Value>(Option<&'a Gathering<K, V>>);

impl<K: Key, V: Value> Host<'_, K, V> {
    fn close(&mut self) -> Vec<Job<K, V>> {
        self.0
            .take()
            .map(|gathering| std::mem::take(&mut *gathering.jobs.lock()))
            .unwrap_or_default()
    }
}

impl<K: Key, V: Value> Drop for Host<'_, K, V> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<K: Key + Clone, V: Value> Core<K, V> {
    /// How many keys one loader call takes.
    pub(crate) fn batch_size(&self) -> usize {
        if self.functions.batch_loader.is_some() { self.settings.max_batch_size } else { 1 }
    }

    /// The batches that this task is to load. Another task may take some of the jobs.
    pub(super) async fn gather(&self, jobs: Vec<Job<K, V>>) -> Vec<Vec<Job<K, V>>> {
        let alone = |job: &Job<K, V>| job.loader.is_some() || job.trigger == Trigger::Audit;
        let (alone, mut together): (Vec<_>, Vec<_>) = jobs.into_iter().partition(alone);
        // A nested load keeps to itself: in a batch, it could end up waiting for its own loader.
        let waits = |job: &Job<K, V>| job.lineage.is_none() && job.trigger != Trigger::Warm;
        if !self.settings.batch_window.is_zero()
            && !together.is_empty()
            && together.iter().all(waits)
        {
            together = self.wait_for_company(together).await;
        }

        let mut batches: Vec<_> = alone.into_iter().map(|job| vec![job]).collect();
        let mut together = together.into_iter();
        while together.len() > 0 {
            batches.push(together.by_ref().take(self.batch_size()).collect());
        }
        batches
    }

    async fn wait_for_company(&self, jobs: Vec<Job<K, V>>) -> Vec<Job<K, V>> {
        let full = self.gathering.full.notified();
        let first = {
            let mut gathered = self.gathering.jobs.lock();
            let first = gathered.is_empty();
            gathered.extend(jobs);
            if gathered.len() >= self.batch_size() {
                self.gathering.full.notify_waiters();
            }
            first
        };
        if !first {
            return Vec::new();
        }
        let mut host = Host(Some(&self.gathering));
        let _ = timeout_at(deadline_after(self.settings.batch_window), full).await;
        host.close()
    }
}
