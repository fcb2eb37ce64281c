//! One instance of a service.

use std::time::Duration;

use seawall::{Client, ClientBuilder, Delivery, ErrorKind, Keyspace, Source};
use seawall_tests::{Deployment, Origin, Row, Server, eventually};

use crate::{PATIENCE, entry};

/// Timeouts that a busy machine does not reach.
pub(crate) fn patient(url: impl Into<String>) -> ClientBuilder {
    let timeout = Duration::from_secs(5);
    Client::builder("shop").redis(url).connect_timeout(timeout).command_timeout(timeout)
}

/// Timeouts for a test that has to wait some out.
pub(crate) fn brisk(url: impl Into<String>) -> ClientBuilder {
    let timeout = Duration::from_millis(1500);
    patient(url).connect_timeout(timeout).command_timeout(timeout)
}

/// The client would start degraded on an outage, so a failure shows that it saw none.
pub(crate) async fn assert_refused(client: ClientBuilder, cause: &str) {
    let error = client.build().await.expect_err(cause);
    assert_eq!(error.kind(), ErrorKind::RedisRefused, "{error}");
    assert!(error.to_string().contains(cause), "expected {cause}: {error}");
    assert!(!format!("{error:?}").contains("secret"), "{error:?}");
}

pub(crate) struct Instance {
    pub(crate) client: Client,
    pub(crate) rows: Keyspace<u64, Row>,
    pub(crate) origin: Origin,
}

impl Instance {
    pub(crate) async fn start(client: ClientBuilder, origin: &Origin) -> Self {
        Self::with_l1_capacity(client, origin, 1000).await
    }

    /// Every hit of this one is Redis's.
    pub(crate) async fn without_l1(client: ClientBuilder, origin: &Origin) -> Self {
        Self::with_l1_capacity(client, origin, 0).await
    }

    async fn with_l1_capacity(client: ClientBuilder, origin: &Origin, entries: u64) -> Self {
        let client = client.build().await.unwrap();
        let rows = client.keyspace("row").l1_capacity(entries).loader(origin.loader());
        Self { rows: rows.build().unwrap(), client, origin: origin.clone() }
    }

    pub(crate) async fn source(&self, id: u64) -> Source {
        self.rows.lookup(&id).await.unwrap().source()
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
}
