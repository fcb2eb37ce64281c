//! A running service for outsiders to work on.

use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::stream;
use seawall::{Client, Codec, Keyspace, KeyspaceBuilder, Source};
use seawall_tests::{Deployment, Origin, OriginError, Row, eventually};

use crate::PATIENCE;

pub(crate) async fn client(url: &str) -> Client {
    let timeout = Duration::from_secs(5);
    let client = Client::builder("shop").redis(url).connect_timeout(timeout);
    client.command_timeout(timeout).build().await.unwrap()
}

/// A keyspace without L1, so that every hit is Redis's.
pub(crate) fn keyspace(client: &Client, name: &str, origin: &Origin) -> KeyspaceBuilder<u64, Row> {
    client.keyspace(name).l1_capacity(0).loader(origin.loader())
}

/// Reads the row until its current version comes from this level.
pub(crate) async fn hits(rows: &Keyspace<u64, Row>, origin: &Origin, id: u64, level: Source) {
    eventually(&format!("row {id} is current in {level:?}"), PATIENCE, async || {
        let found = rows.lookup(&id).await.unwrap();
        found.source() == level && found.into_value().as_deref().copied() == origin.row(id)
    })
    .await;
}

/// Two instances whose keyspace `row` has a Bloom filter and hot copies.
pub(crate) struct Service<'a> {
    deployment: &'a Deployment,
    pub(crate) origin: Origin,
    pub(crate) client: Client,
    without_l1: Keyspace<u64, Row>,
    with_l1: Keyspace<u64, Row>,
}

impl<'a> Service<'a> {
    pub(crate) async fn start(deployment: &'a Deployment) -> Self {
        let origin = Origin::with_rows(1..=9);
        let rows = |client| keyspace(client, "row", &origin).codec(Codec::Json).bloom(1000, 1e-6);
        let (first, second) = (client(&deployment.url()).await, client(&deployment.url()).await);
        let without_l1 = rows(&first).hot_copies(3).hot_threshold(1).build().unwrap();
        let with_l1 = rows(&second).l1_capacity(100).build().unwrap();
        let keys = || stream::iter((1..=9).map(Ok::<_, OriginError>));
        without_l1.rebuild_bloom(keys).await.unwrap();
        Self { deployment, origin, client: first, without_l1, with_l1 }
    }

    /// Caches a row in L1 and in Redis.
    pub(crate) async fn holds(&self, id: u64) {
        hits(&self.with_l1, &self.origin, id, Source::L1).await;
        hits(&self.without_l1, &self.origin, id, Source::L2).await;
    }

    /// Shows that `invalidate` reaches the entry, its hot copies, L1 and the filter.
    pub(crate) async fn obeys(&self, invalidate: impl AsyncFn(u64)) {
        self.holds(1).await;
        self.make_lasting_copies().await;
        self.origin.bump(1);
        invalidate(1).await;
        assert!(self.deployment.keys("shop:row:1").await.is_empty());
        self.holds(1).await;
        let reads = try_join_all((0..256).map(|_| self.without_l1.get(&1))).await.unwrap();
        assert!(reads.iter().all(|row| row.as_deref().copied() == self.origin.row(1)));

        hits(&self.without_l1, &self.origin, 77, Source::Filter).await;
        self.origin.bump(77);
        invalidate(77).await;
        self.holds(77).await;
        // Otherwise the audit has added the row, which it does once a second.
        assert_eq!(self.with_l1.stats().filter_misses + self.without_l1.stats().filter_misses, 0);
    }

    /// Gives row 1 three copies that never expire.
    async fn make_lasting_copies(&self) {
        let keep = "if redis.call('STRLEN', KEYS[1]) <= 16 then return 0 end
                    redis.call('PERSIST', KEYS[1]) return 1";
        eventually("the hot row has its copies", PATIENCE, async || {
            // Reads are sampled, so a trickle would never count.
            try_join_all((0..256).map(|_| self.without_l1.get(&1))).await.unwrap();
            let mut kept = 0;
            for copy in self.deployment.keys("shop:row:1#*").await {
                let script = seawall_tests::words!["EVAL", keep, "1", copy];
                kept += self.deployment.command_for(&copy, script).await.integer();
            }
            kept == 3
        })
        .await;
    }
}
