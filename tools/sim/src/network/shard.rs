//! A handle on one primary.

use std::sync::Arc;

use bytes::Bytes;

use super::world::{Process, World};
use crate::redis::{Condition, Reply, Server, Snapshot};

/// The single server, or the primary of one shard, whichever server that is at the time.
#[derive(Clone)]
pub struct Shard {
    world: Arc<World>,
    number: usize,
}

impl Shard {
    pub(crate) fn new(world: Arc<World>, number: usize) -> Self {
        Self { world, number }
    }

    /// Its place among the shards, from 0.
    pub fn number(&self) -> usize {
        self.number
    }

    /// Stops the process. It accepts connections, and runs what they sent when it thaws.
    pub fn freeze(&self) {
        self.world.set_process(self.primary(), Process::Frozen);
    }

    /// Holds up whatever may write, as `CLIENT PAUSE WRITE` does.
    pub fn pause_writes(&self) {
        self.world.set_process(self.primary(), Process::WritesPaused);
    }

    /// Ends a [`freeze`](Self::freeze) or a [write pause](Self::pause_writes).
    pub fn thaw(&self) {
        self.world.set_process(self.primary(), Process::Running);
    }

    /// Has it refuse some writes, or take them again.
    pub fn set_condition(&self, condition: Condition) {
        self.with_server(|server| server.set_condition(condition));
    }

    /// Ends the process. Its connections are reset, and new ones refused.
    pub fn kill(&self) {
        self.world.set_process(self.primary(), Process::Dead);
    }

    /// Its keys as they are now. After a [`kill`](Self::kill), that is a complete append-only file.
    pub fn snapshot(&self) -> Snapshot {
        self.with_server(|server| server.snapshot())
    }

    /// Kills the process, and starts a new one with these keys. `Snapshot::default()` is none.
    pub fn restart(&self, keys: Snapshot) {
        let server = self.primary();
        self.kill();
        self.world.with_cluster(|cluster| cluster.restart(server, keys));
        self.world.set_process(server, Process::Running);
    }

    /// Promotes the replica, which has these keys. The old primary runs again, as a replica.
    ///
    /// # Panics
    /// On a single server.
    pub fn fail_over(&self, keys: Snapshot) {
        let old = self.primary();
        assert!(self.world.with_cluster(|it| it.is_enabled()), "only a shard has a replica");
        self.world.with_cluster(|cluster| cluster.fail_over(self.number, keys));
        self.world.set_process(old, Process::Running);
    }

    /// Goes back to these keys with no other sign, as in a failover that a proxy hides.
    pub fn roll_back(&self, keys: Snapshot) {
        let primary = self.primary();
        self.world.with_cluster(|cluster| cluster.server(primary).roll_back(keys));
    }

    /// Deletes every key.
    pub fn flush(&self) {
        self.command("FLUSHALL", &[]);
    }

    /// Deletes one key, as Redis does when it is short of memory.
    pub fn evict(&self, key: &Bytes) {
        self.command("DEL", std::slice::from_ref(key));
    }

    /// The names of its keys, in order.
    pub fn keys(&self) -> Vec<Bytes> {
        self.with_server(|server| server.keys(self.world.unix_time()))
    }

    /// Runs a command at once, whatever the state of the process. It is not counted.
    pub fn command(&self, name: &str, args: &[Bytes]) -> Reply {
        self.world.run(self.primary(), name, args)
    }

    pub(crate) fn primary(&self) -> usize {
        self.world.with_cluster(|cluster| cluster.primary(self.number))
    }

    fn with_server<T>(&self, work: impl FnOnce(&mut Server) -> T) -> T {
        let server = self.primary();
        self.world.with_cluster(|cluster| work(cluster.server(server)))
    }
}
