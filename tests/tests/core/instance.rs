//! One instance of a service that caches the origin's rows, and what the scenarios ask of it.

use std::ops::Deref;
use std::time::Duration;

use seawall::{Client, Delivery, Error, Keyspace, KeyspaceBuilder, Source};
use seawall_tests::{Origin, Row, Server, eventually};
use tokio::task::JoinHandle;

/// Every timeout and deadline that is not a test's subject.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
pub(crate) const BUS: &str = "app:#bus";

pub(crate) type Settings = KeyspaceBuilder<u64, Row>;

/// The Redis key of a row's entry.
pub(crate) fn entry(id: u64) -> String {
    format!("app:row:{id}")
}

/// Waits until the row's entry has a body and no lease, and returns its bytes.
pub(crate) async fn stored(server: &Server, id: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    eventually("the entry is stored", PATIENCE, async || {
        bytes = server.command(["GETRANGE", &entry(id), "0", "-1"]).await.bytes();
        bytes.len() > 16 && bytes[2..16] == [0; 14]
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
    rows: Keyspace<u64, Row>,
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
        Self::on(connect("app", url).await, origin, settings)
    }

    pub(crate) fn on(
        client: Client,
        origin: &Origin,
        settings: impl FnOnce(Settings) -> Settings,
    ) -> Self {
        let rows = client.keyspace("row").loader(origin.loader());
        let rows = settings(rows.load_timeout(PATIENCE).max_wait(PATIENCE)).build().unwrap();
        Self { client, rows }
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
