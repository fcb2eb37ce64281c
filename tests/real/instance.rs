//! One instance of a service that caches the origin's rows, and what the scenarios ask of it.

use std::ops::Deref;

use seawall::{Client, ClientBuilder, Delivery, Error, Keyspace, KeyspaceBuilder, Source};
pub(crate) use seawall_tests::PATIENCE;
use seawall_tests::{Deployment, Origin, Row, Server, eventually};
use tokio::task::JoinHandle;

/// Redis keys of the namespace `shop`. A new cluster has each on a different shard.
pub(crate) const BUS: &str = "shop:#bus";
pub(crate) const TAG_LOG: &str = "shop:#tags";
pub(crate) const RECORD: &str = "shop:#record:{shop:row}";

pub(crate) type Settings = KeyspaceBuilder<u64, Row>;

/// The Redis key of a row's entry.
pub(crate) fn entry(id: u64) -> String {
    format!("shop:row:{id}")
}

/// Waits until the row's entry has a body and no lease, and returns its bytes.
pub(crate) async fn stored(server: &Server, id: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    eventually("the entry is stored", PATIENCE, async || {
        bytes = server.command(["GETRANGE", &entry(id), "0", "-1"]).await.bytes();
        bytes.len() > 16 && bytes[10..16] == [0; 6]
    })
    .await;
    bytes
}

pub(crate) async fn connect(namespace: &str, url: &str) -> Client {
    let client = Client::builder(namespace).redis(url).require_redis(true);
    let client = client.connect_timeout(PATIENCE).command_timeout(PATIENCE);
    client.shutdown_timeout(PATIENCE).build().await.unwrap()
}

#[derive(Clone)]
pub(crate) struct Instance {
    pub(crate) client: Client,
    pub(crate) rows: Keyspace<u64, Row>,
    pub(crate) origin: Origin,
}

impl Instance {
    pub(crate) async fn start(url: &str, origin: &Origin) -> Self {
        Self::with(url, origin, |rows| rows).await
    }

    pub(crate) async fn with(
        url: &str,
        origin: &Origin,
        settings: impl FnOnce(Settings) -> Settings,
    ) -> Self {
        Self::on(connect("shop", url).await, origin, settings)
    }

    pub(crate) fn on(
        client: Client,
        origin: &Origin,
        settings: impl FnOnce(Settings) -> Settings,
    ) -> Self {
        let rows = client.keyspace("row").loader(origin.loader());
        let rows = settings(rows.load_timeout(PATIENCE).max_wait(PATIENCE)).build().unwrap();
        Self { client, rows, origin: origin.clone() }
    }

    pub(crate) async fn without_redis(
        origin: &Origin,
        settings: impl FnOnce(Settings) -> Settings,
    ) -> Self {
        Self::on(Client::builder("shop").build().await.unwrap(), origin, settings)
    }

    pub(crate) async fn build(client: ClientBuilder, origin: &Origin) -> Self {
        Self::on(client.build().await.unwrap(), origin, |rows| rows)
    }

    /// Every hit of this one is Redis's.
    pub(crate) async fn without_l1(client: ClientBuilder, origin: &Origin) -> Self {
        Self::on(client.build().await.unwrap(), origin, |rows| rows.l1_capacity(0))
    }

    /// The version that a read gets, or `None` for "no such row".
    pub(crate) async fn version(&self, id: u64) -> Option<u64> {
        let row = self.get(&id).await.unwrap()?;
        assert_eq!(row.id, id, "another key's value");
        Some(row.version)
    }

    pub(crate) async fn source(&self, id: u64) -> Source {
        self.lookup(&id).await.unwrap().source()
    }

    /// Reads in a task of its own.
    pub(crate) fn begin(&self, id: u64) -> JoinHandle<Option<u64>> {
        let instance = self.clone();
        tokio::spawn(async move { instance.version(id).await })
    }

    /// Waits until L1 has this many entries. A load fills L1 after its commit.
    pub(crate) async fn holds(&self, entries: u64) {
        eventually("L1 is filled", PATIENCE, async || self.stats().l1_entries == entries).await;
    }

    /// Runs another instance's write, and waits for its notice.
    pub(crate) async fn hears(&self, write: impl Future<Output = Result<Delivery, Error>>) {
        let notices = || self.client.health().notices;
        let before = notices();
        assert_eq!(write.await.unwrap(), Delivery::Confirmed);
        eventually("the notice arrives", PATIENCE, async || notices() > before).await;
    }

    /// Waits until the subscription is live again after its `gaps`th gap.
    pub(crate) async fn resubscribes(&self, gaps: u64) {
        eventually("the subscription is back", PATIENCE, async || {
            let health = self.client.health();
            health.gaps >= gaps && health.is_healthy()
        })
        .await;
    }

    /// Waits until it has new connections in place of those that were cut.
    pub(crate) async fn reconnects(&self) {
        let write = || self.client.invalidate_tag("unused");
        let is_confirmed = async || write().await.unwrap() == Delivery::Confirmed;
        eventually("a write gets through", PATIENCE, is_confirmed).await;
        self.becomes_healthy().await;
    }

    /// Reads the row until it comes from this level.
    pub(crate) async fn hits(&self, id: u64, level: Source) {
        let description = format!("row {id} comes from {level:?}");
        eventually(&description, PATIENCE, async || self.source(id).await == level).await;
    }

    pub(crate) async fn is_current(&self, id: u64) -> bool {
        self.rows.get(&id).await.unwrap().as_deref().copied() == self.origin.row(id)
    }

    pub(crate) async fn catches_up(&self, id: u64) {
        let description = format!("the write of row {id} is seen");
        eventually(&description, PATIENCE, async || self.is_current(id).await).await;
    }

    pub(crate) async fn write(&self, id: u64) -> Delivery {
        self.origin.bump(id);
        self.rows.invalidate(&id).await.unwrap()
    }

    /// Caches the row, cuts its primary's replica off, and then writes it.
    pub(crate) async fn write_unreplicated(&self, id: u64, deployment: &Deployment) {
        self.hits(id, Source::L2).await;
        let primary = deployment.owner_of(entry(id)).await;
        deployment.wait_for_replication(&primary).await;
        let replica = deployment.replica_of(&primary).await;
        replica.command(["CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong"]).await;
        replica.command(["CLIENT", "KILL", "TYPE", "master"]).await;
        assert_eq!(self.write(id).await, Delivery::Confirmed);
        assert_eq!(replica.keys(&entry(id)).await.len(), 1);
    }

    pub(crate) fn reaches(&self, server: &Server) -> bool {
        let address = server.address().to_string();
        self.client.health().nodes.iter().any(|node| node.reachable && node.address == address)
    }

    pub(crate) async fn becomes_healthy(&self) {
        let healthy = async || self.client.health().is_healthy();
        eventually("the client is healthy", PATIENCE, healthy).await;
    }

    /// Shows that a write is confirmed, and that its notice is what takes it out of `other`'s L1.
    pub(crate) async fn notifies(&self, other: &Instance, id: u64) {
        self.becomes_healthy().await;
        other.becomes_healthy().await;
        other.hits(id, Source::L1).await;
        let heard = other.client.health().notices;
        assert_eq!(self.write(id).await, Delivery::Confirmed);
        let arrived = async || other.client.health().notices > heard;
        eventually("the notice arrives", PATIENCE, arrived).await;
        other.catches_up(id).await;
    }

    /// Shuts down, which waits for the commits and releases that are under way.
    pub(crate) async fn stop(&self) {
        assert_eq!(self.client.shutdown().await.unconfirmed_writes, 0);
    }
}

impl Deref for Instance {
    type Target = Keyspace<u64, Row>;

    fn deref(&self) -> &Self::Target {
        &self.rows
    }
}
