use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use crate::engine::KeyspaceEngine;
use crate::extras::{OnProgress, warm};
use crate::key::AnyKey;
use crate::read::Launcher;
use crate::{Error, Key, WarmProgress};

const CONCURRENCY: usize = 8;

/// A warm-up that runs when it is awaited. Dropping it stops it; the loads under way finish.
#[must_use = "a warm-up does nothing until it is awaited"]
pub struct Warm<'a, K: Key, V: Send + Sync + 'static> {
    launcher: Arc<Launcher>,
    keys: BoxStream<'a, AnyKey>,
    concurrency: usize,
    on_progress: OnProgress<'a>,
    types: PhantomData<fn() -> (K, V)>,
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
    pub(super) fn new(engine: &KeyspaceEngine, keys: BoxStream<'a, AnyKey>) -> Self {
        let (launcher, on_progress) = (Arc::clone(engine.launcher()), Box::new(drop));
        Self { launcher, keys, concurrency: CONCURRENCY, on_progress, types: PhantomData }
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
}

impl<'a, K: Key + Clone, V: Send + Sync + 'static> IntoFuture for Warm<'a, K, V> {
    type Output = WarmSummary<K>;
    type IntoFuture = BoxFuture<'a, WarmSummary<K>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { launcher, keys, concurrency, on_progress, .. } = self;
        Box::pin(async move {
            let (progress, failures) = warm(&launcher, keys, concurrency, on_progress).await;
            let failures =
                failures.into_iter().map(|(key, error)| (key.typed::<K>().clone(), error));
            WarmSummary { progress, failures: failures.collect() }
        })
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
        let keyspace = &self.launcher.context().name;
        f.debug_struct("Warm").field("keyspace", keyspace).finish_non_exhaustive()
    }
}
