//! Warm-up. A key whose lease another instance holds is left to it, which is how several
//! instances that warm the same keys share the work.

use std::fmt;
use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use seawall_policy::Purpose;

use crate::read::{Outcome, Refresher};
use crate::{Error, Key, Source};

const MAX_FAILURES_LISTED: usize = 1000;
const CONCURRENCY: usize = 8;

type OnProgress<'a> = Box<dyn FnMut(WarmProgress) + Send + 'a>;

/// A warm-up that runs when it is awaited. Dropping it stops it; the loads under way finish.
#[must_use = "a warm-up does nothing until it is awaited"]
pub struct Warm<'a, K: Key, V: Send + Sync + 'static> {
    refresher: Arc<Refresher<K, V>>,
    keys: BoxStream<'a, K>,
    concurrency: usize,
    on_progress: OnProgress<'a>,
}

/// How many keys a warm-up has dealt with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WarmProgress {
    /// Keys that were loaded, whether or not they exist.
    pub loaded: u64,
    /// Keys that were fresh, rejected by the filter, or being loaded by another instance.
    pub skipped: u64,
    /// Keys that were refused, or whose load failed.
    pub failed: u64,
}

/// How a warm-up ended. Its `Debug` output leaves the keys out.
#[derive(Clone)]
#[non_exhaustive]
pub struct WarmSummary<K> {
    /// The final counts.
    pub progress: WarmProgress,
    /// The first 1,000 keys that failed, and why.
    pub failures: Vec<(K, Error)>,
}

impl<'a, K: Key + Clone, V: Send + Sync + 'static> Warm<'a, K, V> {
    pub(crate) fn new(refresher: Arc<Refresher<K, V>>, keys: BoxStream<'a, K>) -> Self {
        Self { refresher, keys, concurrency: CONCURRENCY, on_progress: Box::new(drop) }
    }

    /// How many loads, or batches, are under way at once: 8 by default, and at least 1. The origin
    /// guard's limits hold as well.
    pub fn concurrency(mut self, loads: usize) -> Self {
        self.concurrency = loads.max(1);
        self
    }

    /// Reports the counts so far after each load or batch.
    pub fn on_progress(mut self, report: impl FnMut(WarmProgress) + Send + 'a) -> Self {
        self.on_progress = Box::new(report);
        self
    }

    async fn run(self) -> WarmSummary<K> {
        let Self { refresher, keys, concurrency, mut on_progress } = self;
        let mut summary = WarmSummary { progress: WarmProgress::default(), failures: Vec::new() };
        let batches = keys.ready_chunks(refresher.context().batch_size().min(10_000));
        let mut done =
            batches.map(|keys| warm(Arc::clone(&refresher), keys)).buffer_unordered(concurrency);
        while let Some(outcomes) = done.next().await {
            for (key, outcome) in outcomes {
                summary.count(key, outcome);
            }
            on_progress(summary.progress);
        }
        summary
    }
}

impl<K> WarmSummary<K> {
    fn count<V>(&mut self, key: K, outcome: Outcome<V>) {
        match outcome {
            Outcome::Answer(found) if found.source == Source::Origin => self.progress.loaded += 1,
            Outcome::Answer(_) | Outcome::Passed | Outcome::Declined(_) => {
                self.progress.skipped += 1
            }
            Outcome::Failed(error) => {
                self.progress.failed += 1;
                if self.failures.len() < MAX_FAILURES_LISTED {
                    self.failures.push((key, error));
                }
            }
        }
    }
}

async fn warm<K: Key + Clone, V: Send + Sync + 'static>(
    refresher: Arc<Refresher<K, V>>,
    keys: Vec<K>,
) -> Vec<(K, Outcome<V>)> {
    let (mut done, mut admitted) = (Vec::new(), Vec::new());
    for key in keys {
        match refresher.context().validate(&key) {
            Ok(_) if refresher.is_bypassed() => done.push((key, Outcome::Passed)),
            Ok(id) => admitted.push((key, id)),
            Err(error) => done.push((key, Outcome::Failed(error))),
        }
    }
    let outcomes = join_all(refresher.load(admitted.clone(), Purpose::Warm)).await;
    done.extend(admitted.into_iter().map(|(key, _)| key).zip(outcomes));
    done
}

impl<'a, K: Key + Clone, V: Send + Sync + 'static> IntoFuture for Warm<'a, K, V> {
    type Output = WarmSummary<K>;
    type IntoFuture = BoxFuture<'a, WarmSummary<K>>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}

impl<K> fmt::Debug for WarmSummary<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errors: Vec<_> = self.failures.iter().map(|(_, error)| error).collect();
        let mut debug = f.debug_struct("WarmSummary");
        debug.field("progress", &self.progress).field("failures", &errors).finish()
    }
}

impl<K: Key, V: Send + Sync + 'static> fmt::Debug for Warm<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Warm")
            .field("keyspace", &self.refresher.context().name)
            .finish_non_exhaustive()
    }
}
