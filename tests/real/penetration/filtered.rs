//! The checks that every case makes of an instance with a Bloom filter.

use std::ops::Range;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, future};
use seawall::{Delivery, Error, FilterState};
use seawall_tests::{Hold, Origin, OriginError, eventually};
use tokio::task::JoinHandle;

use crate::instance::{Instance, Settings};
use crate::penetration::{PATIENCE, unknown_ids};

/// A filter with so much room that no id in these tests is a false positive.
pub(crate) fn filtered(rows: Settings) -> Settings {
    rows.bloom(10_000, 0.000_001)
}

pub(crate) fn listing(origin: &Origin) -> BoxStream<'static, Result<u64, OriginError>> {
    stream::iter(origin.ids()).map(Ok).boxed()
}

pub(crate) trait FilterChecks {
    async fn filter_reaches(&self, state: FilterState);
    async fn rebuild(&self);
    async fn rebuild_halfway(&self) -> Halfway;
    async fn create(&self, ids: Range<u64>);
    async fn finds(&self, ids: impl IntoIterator<Item = u64>);
    async fn rejections(&self, ids: &[u64]) -> usize;
    async fn rejects_unknown_ids(&self);
    async fn rejects_nothing(&self);
}

impl FilterChecks for Instance {
    async fn filter_reaches(&self, state: FilterState) {
        let reached = async || self.client.health().keyspaces[0].filter == Some(state);
        eventually(&format!("the filter is {state:?}"), PATIENCE, reached).await;
    }

    async fn rebuild(&self) {
        self.rows.rebuild_bloom(|| listing(&self.origin)).await.unwrap();
    }

    /// Starts a rebuild, and returns once it has listed half of the rows that existed by then.
    async fn rebuild_halfway(&self) -> Halfway {
        let (rows, origin, pause) = (self.rows.clone(), self.origin.clone(), Origin::new());
        let (hold, pause) = (pause.hold_next_load(), pause.load(0));
        let keys = move || {
            let mut first = origin.ids();
            let second = first.split_off(first.len() / 2);
            let pause = stream::once(pause).filter_map(|_| future::ready(None));
            stream::iter(first).chain(pause).chain(stream::iter(second)).map(Ok::<_, OriginError>)
        };
        let build = tokio::spawn(async move { rows.rebuild_bloom(keys).await });
        hold.held().await;
        Halfway { hold, build }
    }

    /// Creates rows as a service does: the commit, then the invalidation.
    async fn create(&self, ids: Range<u64>) {
        let ids = Vec::from_iter(ids.map(|id| self.origin.bump(id).id));
        assert_eq!(self.rows.invalidate_many(&ids).await.unwrap(), Delivery::Confirmed);
    }

    /// The audit would cover up for one refused key, so it must have had nothing to do.
    async fn finds(&self, ids: impl IntoIterator<Item = u64>) {
        let ids = Vec::from_iter(ids);
        for (id, row) in ids.iter().zip(self.rows.get_many(&ids).await) {
            assert_eq!(row.unwrap().map(|row| row.id), Some(*id));
        }
        assert_eq!(self.rows.stats().filter_misses, 0);
    }

    /// How many of these ids, which must all be absent, the filter answers.
    async fn rejections(&self, ids: &[u64]) -> usize {
        let before = self.rows.stats().reads.filter;
        assert!(self.rows.get_many(ids).await.into_iter().all(|row| row.unwrap().is_none()));
        (self.rows.stats().reads.filter - before) as usize
    }

    async fn rejects_unknown_ids(&self) {
        assert_eq!(self.rejections(&unknown_ids(1, 10)).await, 10);
    }

    async fn rejects_nothing(&self) {
        assert_eq!(self.rejections(&unknown_ids(2, 10)).await, 0);
    }
}

pub(crate) struct Halfway {
    hold: Hold,
    pub(crate) build: JoinHandle<Result<u64, Error>>,
}

impl Halfway {
    pub(crate) async fn finish(self) -> Result<u64, Error> {
        self.hold.release();
        self.build.await.unwrap()
    }
}

/// Checks the filter in Redis. A running instance would not, as its copy learns keys from notices.
pub(crate) async fn a_newcomer_finds(url: &str, origin: &Origin, ids: Range<u64>) -> Instance {
    let newcomer = Instance::with(url, origin, filtered).await;
    newcomer.finds(ids).await;
    newcomer
}
