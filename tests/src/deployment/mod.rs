//! A whole Redis deployment, of any topology, behind one interface.

mod builder;
mod cluster;
mod every_topology;
mod proxied;
mod resharding;
mod sentinel;
mod servers;

use std::sync::Arc;

pub use self::builder::DeploymentBuilder;
use self::cluster::Cluster;
pub use self::proxied::Proxied;
pub use self::resharding::Migration;
use self::sentinel::Sentinels;
use self::servers::{Servers, Settings};
use crate::wait::Wait;
use crate::{Reply, Server};

/// The shape of a [`Deployment`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// One server.
    Single,
    /// A primary, a replica and three sentinels, which know the primary as `mymaster` and take it
    /// for dead after 1 s.
    Sentinel,
    /// Three primaries, which take a node for dead after 2 s and keep serving their own slots when
    /// another's are down. It takes 2 s to start, a delay fixed in the server.
    Cluster,
}

/// Real servers in one of the three topologies, all killed on drop.
///
/// ```
/// # use seawall_tests::{Deployment, Topology};
/// # #[tokio::main] async fn main() {
/// let deployment = Deployment::start(Topology::Sentinel).await;
/// deployment.command_for("greeting", ["SET", "greeting", "hello"]).await;
/// let owner = deployment.owner_of("greeting").await;
/// assert_eq!(owner.keys("*").await, [b"greeting"]);
/// # }
/// ```
#[derive(Debug)]
pub struct Deployment {
    servers: Arc<Servers>,
    coordination: Coordination,
}

/// What decides which servers are primaries.
#[derive(Debug)]
enum Coordination {
    Single,
    Sentinel(Sentinels),
    Cluster(Cluster),
}

/// The cluster slot of a Redis key.
pub fn slot_of(key: impl AsRef<[u8]>) -> u16 {
    redis_protocol::redis_keyslot(key.as_ref())
}

impl Deployment {
    /// Starts a deployment with default settings, and waits until it is ready.
    pub async fn start(topology: Topology) -> Self {
        Self::builder(topology).start().await
    }

    /// Chooses settings first.
    pub fn builder(topology: Topology) -> DeploymentBuilder {
        DeploymentBuilder::new(topology)
    }

    async fn form(topology: Topology, settings: Settings) -> Self {
        let servers = Arc::new(Servers::new(settings));
        let coordination = match topology {
            Topology::Single => {
                servers.start(|server| server).await;
                Coordination::Single
            }
            Topology::Sentinel => Coordination::Sentinel(Sentinels::start(servers.clone()).await),
            Topology::Cluster => Coordination::Cluster(Cluster::start(servers.clone()).await),
        };
        Self { servers, coordination }
    }

    /// The topology.
    pub fn topology(&self) -> Topology {
        match self.coordination {
            Coordination::Single => Topology::Single,
            Coordination::Sentinel(_) => Topology::Sentinel,
            Coordination::Cluster(_) => Topology::Cluster,
        }
    }

    /// `redis://h:p`, `redis-sentinel://h:p,h:p,h:p/mymaster` or `redis-cluster://h:p,h:p,h:p`.
    ///
    /// TLS makes `redis` into `rediss`. The servers' password comes before the hosts, and the
    /// sentinels' in `?sentinelPassword=`.
    pub fn url(&self) -> String {
        let hosts = |servers: &[Server]| {
            servers.iter().map(|server| server.address().to_string()).collect::<Vec<_>>().join(",")
        };
        let servers = self.servers();
        match self.topology() {
            Topology::Single => servers[0].url(),
            Topology::Cluster => servers[0].url_with("-cluster", &hosts(&servers)),
            Topology::Sentinel => {
                let base = servers[0].url_with("-sentinel", &hosts(self.sentinels()));
                let password = self.sentinels()[0].encoded_password();
                let query = password.map(|password| format!("?sentinelPassword={password}"));
                format!("{base}/{}{}", sentinel::SERVICE, query.unwrap_or_default())
            }
        }
    }

    /// Every server that holds data, primary or replica, running or not, oldest first.
    pub fn servers(&self) -> Vec<Server> {
        self.servers.all()
    }

    /// The sentinels, in the order of the URL. Other topologies have none.
    pub fn sentinels(&self) -> &[Server] {
        match &self.coordination {
            Coordination::Sentinel(sentinels) => sentinels.all(),
            Coordination::Single | Coordination::Cluster(_) => &[],
        }
    }

    /// The primaries, as the deployment sees them now, in the order of [`servers`](Self::servers).
    /// One that is down is listed until it is replaced.
    pub async fn primaries(&self) -> Vec<Server> {
        match &self.coordination {
            Coordination::Single => self.servers(),
            Coordination::Sentinel(sentinels) => vec![sentinels.primary().await],
            Coordination::Cluster(cluster) => cluster.primaries().await,
        }
    }

    /// The primary that owns a Redis key.
    pub async fn owner_of(&self, key: impl AsRef<[u8]>) -> Server {
        match self.topology() {
            Topology::Cluster => self.owner_of_slot(slot_of(key)).await,
            Topology::Single | Topology::Sentinel => self.primaries().await.remove(0),
        }
    }

    /// Runs a command, as [`Server::command`] does, on the owner of `key`.
    pub async fn command_for(
        &self,
        key: impl AsRef<[u8]>,
        words: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Reply {
        self.owner_of(key).await.command(words).await
    }

    /// Runs a command, such as `["SCRIPT", "FLUSH"]`, on every running primary.
    pub async fn command_on_primaries(
        &self,
        words: impl IntoIterator<Item: AsRef<[u8]>> + Clone,
    ) -> Vec<Reply> {
        let mut replies = Vec::new();
        for primary in self.primaries().await {
            if primary.is_running() {
                replies.push(primary.command(words.clone()).await);
            }
        }
        replies
    }

    /// The keys on the running primaries that match a glob, such as `"*"`, in order.
    pub async fn keys(&self, pattern: &str) -> Vec<Vec<u8>> {
        let replies = self.command_on_primaries(["KEYS", pattern]).await;
        let mut keys: Vec<_> =
            replies.iter().flat_map(Reply::array).map(|key| key.bytes()).collect();
        keys.sort();
        keys
    }

    /// Runs `FLUSHALL` on every running primary.
    pub async fn flush_all(&self) {
        self.command_on_primaries(["FLUSHALL"]).await;
    }

    /// The running replica of `primary`, once it has one that is in touch with it.
    pub async fn replica_of(&self, primary: &Server) -> Server {
        self.servers.replica_of(primary).await
    }

    /// Waits until the replica of `primary` has every write made so far. Replication is
    /// asynchronous, so without this a failover may lose the latest.
    pub async fn wait_for_replication(&self, primary: &Server) {
        let offset = |field: Option<String>| -> u64 {
            field.and_then(|offset| offset.parse().ok()).expect("INFO has the offset")
        };
        let replica = self.replica_of(primary).await;
        let written = offset(primary.info("master_repl_offset").await);
        let wait = Wait::until("the replica catches up");
        while offset(replica.info("slave_repl_offset").await) < written {
            wait.pause().await;
        }
    }

    /// Replaces a running primary by its replica, with `SENTINEL FAILOVER` or `CLUSTER FAILOVER`,
    /// and returns the new primary. Under Sentinel the old one goes on taking writes for about
    /// ten seconds.
    pub async fn failover(&self, primary: &Server) -> Server {
        match &self.coordination {
            Coordination::Single => panic!("a single server cannot fail over"),
            Coordination::Sentinel(sentinels) => sentinels.order_failover().await,
            Coordination::Cluster(_) => {
                assert!(
                    self.servers.settings().replicas,
                    "a cluster needs `replicas()` to fail over"
                );
                self.replica_of(primary).await.command(["CLUSTER", "FAILOVER"]).await;
            }
        }
        self.wait_for_failover(primary).await
    }

    /// Waits until a primary that was killed or frozen has been replaced, in the view of every
    /// running sentinel or node, and returns the new primary.
    pub async fn wait_for_failover(&self, old: &Server) -> Server {
        match &self.coordination {
            Coordination::Single => panic!("a single server cannot fail over"),
            Coordination::Sentinel(sentinels) => sentinels.successor(old).await,
            Coordination::Cluster(cluster) => cluster.successor(old).await,
        }
    }
}

/// These need [`Topology::Cluster`]. Those that change it need every node running.
impl Deployment {
    /// The primary that owns a slot. During a [`Migration`] that is still the source.
    pub async fn owner_of_slot(&self, slot: u16) -> Server {
        self.cluster().owner_of_slot(slot).await
    }

    /// Moves the lowest `slots` slots of `from`, and their keys, with `redis-cli --cluster reshard`.
    /// Each slot takes several milliseconds.
    pub async fn reshard(&self, from: &Server, to: &Server, slots: usize) {
        resharding::reshard(self.cluster(), from, to, slots).await;
    }

    /// Marks a [slot](crate::slot_of) as moving to the primary `to`, and leaves it so. Its owner
    /// answers `ASK` for the keys that it does not have.
    pub async fn begin_migration(&self, slot: u16, to: &Server) -> Migration<'_> {
        Migration::begin(self.cluster(), slot, to).await
    }

    /// Adds a primary with no slots. [`reshard`](Self::reshard) or a migration gives it some.
    pub async fn add_node(&self) -> Server {
        self.cluster().add_node().await
    }

    /// Reshards a node's slots to another primary, has the cluster forget it, and kills it. It
    /// must have no replica. Moving a third of all slots is slow, so prefer a node that was added.
    pub async fn remove_node(&self, node: &Server) {
        let members = self.cluster().settled_members().await;
        let member = members.iter().find(|member| member.is(node)).expect("a member");
        let slots = member.slots.iter().map(|run| run.len()).sum();
        if slots > 0 {
            let heir = self.primaries().await.into_iter().find(|primary| primary != node);
            self.reshard(node, &heir.expect("another primary"), slots).await;
        }
        self.cluster().forget_node(node, &member.id).await;
    }

    fn cluster(&self) -> &Cluster {
        match &self.coordination {
            Coordination::Cluster(cluster) => cluster,
            _ => panic!("only a cluster has slots and nodes"),
        }
    }
}
