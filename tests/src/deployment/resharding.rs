//! Moving a cluster's slots, and changing its members.

use std::process::Stdio;

use super::Deployment;
use super::cluster::{introduce, node_id};
use crate::admin::ADMIN;
use crate::{Server, words};

/// These need [`Topology::Cluster`](super::Topology::Cluster), with every node running.
impl Deployment {
    /// Moves the lowest `slots` slots of `from`, and their keys, with `redis-cli --cluster reshard`.
    /// Each slot takes several milliseconds.
    pub async fn reshard(&self, from: &Server, to: &Server, slots: usize) {
        self.settled_members().await;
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
        self.settled_members().await;
    }

    /// Marks a [slot](crate::slot_of) as moving to the primary `to`, and leaves it so. Its owner
    /// answers `ASK` for the keys that it does not have.
    pub async fn begin_migration(&self, slot: u16, to: &Server) -> Migration<'_> {
        let from = self.owner_of_slot(slot).await;
        let slot = slot.to_string();
        to.command(["CLUSTER", "SETSLOT", &slot, "IMPORTING", &node_id(&from).await]).await;
        from.command(["CLUSTER", "SETSLOT", &slot, "MIGRATING", &node_id(to).await]).await;
        Migration { deployment: self, slot, from, to: to.clone() }
    }

    /// Adds a primary with no slots. [`reshard`](Self::reshard) or a migration gives it some.
    pub async fn add_node(&self) -> Server {
        let others = self.servers();
        let node = self.start_node().await;
        introduce(&node, &others).await;
        self.settled_members().await;
        node
    }

    /// Reshards a node's slots to another primary, has the cluster forget it, and kills it. It
    /// must have no replica. Moving a third of all slots is slow, so prefer a node that was added.
    pub async fn remove_node(&self, node: &Server) {
        let members = self.settled_members().await;
        let member = members.iter().find(|member| member.is(node)).expect("a member");
        let slots = member.slots.iter().map(|run| run.len()).sum();
        if slots > 0 {
            let heir = self.primaries().await.into_iter().find(|primary| primary != node);
            self.reshard(node, &heir.expect("another primary"), slots).await;
        }
        node.kill();
        self.servers.lock().retain(|server| server != node);
        for server in self.servers() {
            // Newer servers pass the word on, so this one may have forgotten the node already.
            if let Err(error) = server.try_command(["CLUSTER", "FORGET", &member.id]).await {
                assert!(error.to_string().contains("Unknown node"), "cannot forget: {error}");
            }
        }
        self.settled_members().await;
    }
}

/// A slot held between two primaries, from [`Deployment::begin_migration`]. Dropping it leaves the
/// slot as it is.
#[derive(Debug)]
pub struct Migration<'a> {
    deployment: &'a Deployment,
    slot: String,
    from: Server,
    to: Server,
}

impl Migration<'_> {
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
        self.deployment.settled_members().await;
    }
}
