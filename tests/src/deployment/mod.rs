//! A whole Redis deployment, of any topology, behind one interface.

mod builder;
mod cluster;
mod resharding;
mod sentinel;

use parking_lot::Mutex;

pub use self::builder::DeploymentBuilder;
pub use self::resharding::Migration;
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
    settings: DeploymentBuilder,
    servers: Mutex<Vec<Server>>,
    sentinels: Vec<Server>,
    /// A cluster's primaries with their replicas. A failover swaps the roles within a pair.
    pairs: Vec<[Server; 2]>,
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

    /// The topology.
    pub fn topology(&self) -> Topology {
        self.settings.topology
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
                let base = servers[0].url_with("-sentinel", &hosts(&self.sentinels));
                let password = self.sentinels[0].encoded_password();
                let query = password.map(|password| format!("?sentinelPassword={password}"));
                format!("{base}/{}{}", sentinel::SERVICE, query.unwrap_or_default())
            }
        }
    }

    /// Every server that holds data, primary or replica, running or not, oldest first.
    pub fn servers(&self) -> Vec<Server> {
        self.servers.lock().clone()
    }

    /// The sentinels, in the order of the URL. Other topologies have none.
    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// The primaries, as the deployment sees them now, in the order of [`servers`](Self::servers).
    /// One that is down is listed until it is replaced.
    pub async fn primaries(&self) -> Vec<Server> {
        match self.topology() {
            Topology::Single => self.servers(),
            Topology::Sentinel => vec![self.sentinel_primary().await],
            Topology::Cluster => self.cluster_primaries().await,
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
        let following = format!("master_port:{}", primary.port());
        let wait = Wait::until("the primary has a replica");
        loop {
            for server in self.servers() {
                if server.replication_says(&following).await
                    && server.replication_says("master_link_status:up").await
                {
                    return server;
                }
            }
            wait.pause().await;
        }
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
        match self.topology() {
            Topology::Single => panic!("a single server cannot fail over"),
            Topology::Sentinel => self.order_sentinel_failover().await,
            Topology::Cluster => {
                assert!(self.settings.replicas, "a cluster needs `replicas()` to fail over");
                self.replica_of(primary).await.command(["CLUSTER", "FAILOVER"]).await;
            }
        }
        self.wait_for_failover(primary).await
    }

    /// Waits until a primary that was killed or frozen has been replaced, in the view of every
    /// running sentinel or node, and returns the new primary.
    pub async fn wait_for_failover(&self, old: &Server) -> Server {
        match self.topology() {
            Topology::Single => panic!("a single server cannot fail over"),
            Topology::Sentinel => self.sentinel_successor(old).await,
            Topology::Cluster => self.cluster_successor(old).await,
        }
    }
}

/// Makes three tests of one body: `name::single`, `name::sentinel` and `name::cluster`. Each gets
/// a [`Deployment`] of its own, on a runtime with two worker threads.
///
/// ```
/// use seawall_tests::{Deployment, on_every_topology};
///
/// async fn starts_empty(deployment: Deployment) {
///     assert!(deployment.keys("*").await.is_empty());
/// }
/// on_every_topology!(starts_empty);
///
/// // The function may also stand inside, where rustfmt does not reach.
/// on_every_topology! {
///     async fn has_a_primary(deployment: Deployment) {
///         assert!(!deployment.primaries().await.is_empty());
///     }
/// }
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! on_every_topology {
    ($($(#[$meta:meta])* async fn $name:ident($deployment:ident: $type:ty) $body:block)+) => {$(
        $(#[$meta])*
        async fn $name($deployment: $type) $body
        $crate::on_every_topology!($name);
    )+};
    ($($(#[$meta:meta])* async fn $name:ident($deployment:ident) $body:block)+) => {
        $crate::on_every_topology! {
            $($(#[$meta])* async fn $name($deployment: $crate::Deployment) $body)+
        }
    };
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            $crate::on_every_topology!(@test $name, single, Single);
            $crate::on_every_topology!(@test $name, sentinel, Sentinel);
            $crate::on_every_topology!(@test $name, cluster, Cluster);
        }
    )+};
    (@test $name:ident, $test:ident, $topology:ident) => {
        #[::tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $test() {
            super::$name($crate::Deployment::start($crate::Topology::$topology).await).await;
        }
    };
}
