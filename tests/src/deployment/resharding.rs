//! Moving a cluster's slots.

use std::process::Stdio;

use super::cluster::{Cluster, node_id};
use crate::admin::ADMIN;
use crate::{Server, words};

pub(super) async fn reshard(cluster: &Cluster, from: &Server, to: &Server, slots: usize) {
    cluster.settled_members().await;
    let mut cli = from.unaimed_cli();
    cli.args(["--cluster", "reshard", &from.address().to_string(), "--cluster-yes"])
        .args(["--cluster-from", &node_id(from).await, "--cluster-to", &node_id(to).await])
        .args(["--cluster-slots", &slots.to_string()]);
    let output = cli.stdin(Stdio::null()).output().await.expect("redis-cli runs");
    assert!(
        output.status.success(),
        "the reshard failed:\n{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    cluster.settled_members().await;
}

/// A slot held between two primaries, from
/// [`Deployment::begin_migration`](super::Deployment::begin_migration). Dropping it leaves the slot
/// as it is.
#[derive(Debug)]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: String,
    from: Server,
    to: Server,
}

impl<'a> Migration<'a> {
    pub(super) async fn begin(cluster: &'a Cluster, slot: u16, to: &Server) -> Self {
        let from = cluster.owner_of_slot(slot).await;
        let slot = slot.to_string();
        to.command(["CLUSTER", "SETSLOT", &slot, "IMPORTING", &node_id(&from).await]).await;
        from.command(["CLUSTER", "SETSLOT", &slot, "MIGRATING", &node_id(to).await]).await;
        Self { cluster, slot, from, to: to.clone() }
    }

    /// Moves one key. A command for it and for a key left behind gets `TRYAGAIN`.
    pub async fn move_key(&self, key: impl AsRef<[u8]>) {
        let port = self.to.port().to_string();
        let migrate =
            words!["MIGRATE", "127.0.0.1", port, key, "0", "10000", "AUTH2", ADMIN, ADMIN];
        self.from.command(migrate).await;
    }

    /// Moves every key of the slot, which still belongs to the source.
    pub async fn move_keys(&self) {
        loop {
            let keys = self.from.command(["CLUSTER", "GETKEYSINSLOT", &self.slot, "100"]).await;
            let keys = keys.array();
            if keys.is_empty() {
                return;
            }
            for key in keys {
                self.move_key(key.bytes()).await;
            }
        }
    }

    /// Moves the remaining keys, hands the slot over, and waits until every node knows.
    pub async fn finish(self) {
        self.move_keys().await;
        let id = node_id(&self.to).await;
        for node in [&self.to, &self.from] {
            node.command(["CLUSTER", "SETSLOT", &self.slot, "NODE", &id]).await;
        }
        self.cluster.settled_members().await;
    }
}
