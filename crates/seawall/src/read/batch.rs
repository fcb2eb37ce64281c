//! Stage 4: forming the batches that go to the loader.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use seawall_policy::Purpose;
use seawall_resilience::deadline_after;
use tokio::sync::Notify;
use tokio::time::timeout_at;

use super::leader::Leader;

pub(super) struct Batcher {
    /// The flights that wait for `batch_window` to pass. The task of the first one takes them all.
    waiting: Mutex<Vec<Leader>>,
    full: Notify,
}

/// Takes the waiting flights. If its task is dropped it ends them, since no other task would.
struct Collector<'a>(Option<&'a Mutex<Vec<Leader>>>);

impl Collector<'_> {
    fn take(&mut self) -> Vec<Leader> {
        self.0.take().map(|waiting| std::mem::take(&mut *waiting.lock())).unwrap_or_default()
    }
}

impl Drop for Collector<'_> {
    fn drop(&mut self) {
        self.take();
    }
}

impl Batcher {
    pub(super) fn new() -> Self {
        Self { waiting: Mutex::default(), full: Notify::new() }
    }

    /// The batches that this task is to load. Another task may take some of the flights.
    /// No batch mixes partitions.
    pub(super) async fn form(
        &self,
        mut leaders: Vec<Leader>,
        (size, window): (usize, Duration),
        partition_of: impl Fn(&Leader) -> Option<u64>,
    ) -> Vec<Vec<Leader>> {
        let alone = |it: &mut Leader| it.request.loader.is_some() || it.request.is_optional();
        let mut batches: Vec<_> = leaders.extract_if(.., alone).map(|it| vec![it]).collect();
        // A nested load keeps to itself: in a batch, it could end up waiting for its own loader.
        let waits = |it: &Leader| it.request.chain.is_none() && it.request.purpose != Purpose::Warm;
        if !window.is_zero() && !leaders.is_empty() && leaders.iter().all(waits) {
            leaders = self.wait_for_more(leaders, size, window).await;
        }
        // Where each partition's batch with room is.
        let mut filling = BTreeMap::<_, usize>::new();
        for leader in leaders {
            let partition = partition_of(&leader);
            match filling.get(&partition).filter(|place| batches[**place].len() < size) {
                Some(&place) => batches[place].push(leader),
                None => {
                    filling.insert(partition, batches.len());
                    batches.push(vec![leader]);
                }
            }
        }
        batches
    }

    async fn wait_for_more(
        &self,
        leaders: Vec<Leader>,
        size: usize,
        window: Duration,
    ) -> Vec<Leader> {
        let full = self.full.notified();
        {
            let mut waiting = self.waiting.lock();
            let first = waiting.is_empty();
            waiting.extend(leaders);
            if waiting.len() >= size {
                self.full.notify_waiters();
            }
            if !first {
                return Vec::new();
            }
        }
        let mut collector = Collector(Some(&self.waiting));
        let _ = timeout_at(deadline_after(window), full).await;
        collector.take()
    }
}
