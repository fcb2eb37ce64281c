//! One simulated deployment, on a thread and a clock of its own.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use seawall::Client;
use seawall_checker::plan::NAMESPACE;
use seawall_checker::time::Time;
use tokio::time::timeout;

use crate::network::{Counts, Executed, Link, Shard, World};
use crate::redis::Cluster;

/// Clients always have a timer running, so a script that hangs would otherwise run for ever.
const LONGEST: Duration = Duration::from_secs(3600);
/// Futures are large in a debug build.
const STACK_BYTES: usize = 16 << 20;

/// How Redis is deployed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    /// One server.
    Single,
    /// A Cluster of so many primaries, each with a replica.
    Shards(usize),
}

/// A model deployment of Redis, and the links to it. Clones share it.
#[derive(Clone)]
pub struct Simulation {
    world: Arc<World>,
    rng: Arc<Mutex<Rng>>,
}

impl Simulation {
    /// Runs a script on paused time, which jumps to the next timer whenever every task waits.
    ///
    /// It runs on a new thread, so that nothing which an earlier run left in thread-local storage
    /// can change it. To repeat exactly, a script takes its randomness from `fastrand`, makes its
    /// `select!`s `biased`, and does without `watch` channels, which wake their tasks at random.
    ///
    /// # Panics
    /// If the script does, if it takes more than a simulated hour, or if there are no shards.
    pub fn run<T: Send>(
        seed: u64,
        topology: Topology,
        script: impl AsyncFnOnce(&Self) -> T + Send,
    ) -> T {
        assert_ne!(topology, Topology::Shards(0), "a cluster needs a shard");
        let simulate = move || {
            let mut rng = Rng::with_seed(seed);
            seawall::seed_thread(rng.u64(..));
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_time().start_paused(true).build().expect("a runtime");
            runtime.block_on(async move {
                let cluster = match topology {
                    Topology::Single => Cluster::new(1, false),
                    Topology::Shards(shards) => Cluster::new(shards, true),
                };
                let world = Arc::new(World::new(cluster));
                let simulation = Self { world, rng: Arc::new(Mutex::new(rng)) };
                timeout(LONGEST, script(&simulation)).await.expect("it ends in a simulated hour")
            })
        };
        thread::scope(|scope| {
            let thread =
                thread::Builder::new().name(format!("seed {seed}")).stack_size(STACK_BYTES);
            let thread = thread.spawn_scoped(scope, simulate).expect("a thread starts");
            thread.join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    /// A new link, for one client.
    pub fn link(&self) -> Link {
        Link::new(self.world.clone(), self.rng.lock().fork())
    }

    /// A client with the default settings, on a link of its own.
    pub async fn client(&self) -> Client {
        self.link().client().build().await.expect("the default settings are valid")
    }

    /// A client on the simulation's clock that has L1 alone.
    pub async fn client_without_redis(&self) -> Client {
        let client = Client::builder(NAMESPACE).simulated(Arc::new(self.link()));
        client.build().await.expect("the default settings are valid")
    }

    /// The single server, or each shard.
    pub fn shards(&self) -> Vec<Shard> {
        let count = self.world.with_cluster(|cluster| cluster.shards());
        (0..count).map(|number| Shard::new(self.world.clone(), number)).collect()
    }

    /// The shard that owns a Redis key, such as `soak:user:7`.
    pub fn shard_of(&self, key: impl AsRef<[u8]>) -> Shard {
        let number = self.world.with_cluster(|cluster| cluster.shard_of(key.as_ref()));
        Shard::new(self.world.clone(), number)
    }

    /// What all servers have run since the last call.
    pub fn take_counts(&self) -> Counts {
        self.world.take_counts()
    }

    /// The commands that all servers have run since the last call. The first call starts the log.
    pub fn take_log(&self) -> Vec<Executed> {
        self.world.take_log()
    }

    pub(crate) fn now(&self) -> Time {
        self.world.now()
    }
}
