//! The servers of a deployment, and which of them owns a key.
//!
//! Shard `n` has the servers `2n` and `2n + 1`, of which one is its primary. Outside a cluster
//! there is one shard, whose second server is never used.

use std::time::Duration;

use bytes::Bytes;
use seawall_l2_redis::transport::slot_of;

use super::reply::number;
use super::{Reply, Server, Snapshot};

const SLOTS: usize = 16384;
const PORT: u16 = 6379;

pub(crate) struct Cluster {
    enabled: bool,
    servers: Vec<Server>,
    /// The last id that a server has taken.
    ids: u64,
}

impl Cluster {
    /// With `enabled` false, it is one server that is no Cluster node.
    pub(crate) fn new(shards: usize, enabled: bool) -> Self {
        let ids = 2 * shards as u64;
        let mut servers =
            Vec::from_iter((1..=ids).map(|id| Server::start(id, Snapshot::default())));
        servers.iter_mut().skip(1).step_by(2).for_each(Server::demote);
        Self { enabled, servers, ids }
    }

    pub(crate) fn url(&self) -> String {
        let scheme = if self.enabled { "redis-cluster" } else { "redis" };
        let seeds = (0..self.shards()).map(|shard| format!("{}:{PORT}", host_of(2 * shard)));
        format!("{scheme}://{}", Vec::from_iter(seeds).join(","))
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.enabled
    }

    pub(crate) fn shards(&self) -> usize {
        self.servers.len() / 2
    }

    pub(crate) fn shard_of(&self, key: &[u8]) -> usize {
        usize::from(slot_of(key)) * self.shards() / SLOTS
    }

    pub(crate) fn primary(&self, shard: usize) -> usize {
        2 * shard + usize::from(self.servers[2 * shard].is_replica())
    }

    pub(crate) fn server(&mut self, number: usize) -> &mut Server {
        &mut self.servers[number]
    }

    /// Replaces a server's process by a new one in the same role.
    pub(crate) fn restart(&mut self, number: usize, keys: Snapshot) {
        self.ids += 1;
        let old = std::mem::replace(&mut self.servers[number], Server::start(self.ids, keys));
        if old.is_replica() {
            self.servers[number].demote();
        }
    }

    pub(crate) fn fail_over(&mut self, shard: usize, keys: Snapshot) {
        let old = self.primary(shard);
        self.ids += 1;
        self.servers[old].demote();
        self.servers[old ^ 1].promote(self.ids, keys);
    }

    /// Runs a command on a server. Returns its reply, and each channel and message that it published.
    pub(crate) fn run(
        &mut self,
        number: usize,
        unix_time: Duration,
        name: &str,
        args: &[Bytes],
    ) -> (Reply, Vec<(Bytes, Bytes)>) {
        let reply = match (name, args) {
            ("HELLO", _) => self.hello(number),
            ("CLUSTER", _) if !self.enabled => {
                Reply::Error("ERR This instance has cluster support disabled".to_owned())
            }
            ("CLUSTER", [what]) if what == "INFO" => Reply::text("cluster_state:ok\r\n"),
            ("CLUSTER", [what]) if what == "SLOTS" => self.slots(),
            _ => match self.misrouted(number, keys_of(name, args)) {
                Some(error) => Reply::Error(error),
                None => self.servers[number].run(unix_time, name, args),
            },
        };
        (reply, self.servers[number].take_published())
    }

    fn misrouted(&self, number: usize, keys: &[Bytes]) -> Option<String> {
        let (first, others) = keys.split_first().filter(|_| self.enabled)?;
        let (slot, owner) = (slot_of(first), self.primary(self.shard_of(first)));
        if others.iter().any(|key| slot_of(key) != slot) {
            return Some("CROSSSLOT Keys in request don't hash to the same slot".to_owned());
        }
        (owner != number).then(|| format!("MOVED {slot} {}:{PORT}", host_of(owner)))
    }

    fn hello(&self, number: usize) -> Reply {
        let mode = if self.enabled { "cluster" } else { "standalone" };
        let role = if self.servers[number].is_replica() { "replica" } else { "master" };
        Reply::Array(["mode", mode, "role", role].map(Reply::text).into())
    }

    fn slots(&self) -> Reply {
        let first = |shard: usize| (shard * SLOTS).div_ceil(self.shards());
        let node = |it| Reply::Array(vec![Reply::text(host_of(it)), Reply::Int(PORT.into())]);
        let range = |shard| {
            let (start, end) = (Reply::count(first(shard)), Reply::count(first(shard + 1) - 1));
            Reply::Array(vec![start, end, node(self.primary(shard)), node(self.primary(shard) ^ 1)])
        };
        Reply::Array((0..self.shards()).map(range).collect())
    }
}

fn keys_of<'a>(name: &str, args: &'a [Bytes]) -> &'a [Bytes] {
    match (name, args) {
        ("PING" | "TIME" | "INFO" | "PUBLISH" | "FLUSHALL", _) | (_, []) => &[],
        ("EVAL" | "EVALSHA", [_, count, words @ ..]) => {
            number(count).ok().and_then(|count| words.get(..count)).unwrap_or_default()
        }
        ("DEL" | "MGET", _) => args,
        _ => &args[..1],
    }
}

/// A name that no resolver answers, so that nothing can reach a real host by it.
fn host_of(server: usize) -> String {
    format!("redis-{server}.invalid")
}

/// The server at a host, with or without its port.
pub(crate) fn server_of(address: &str) -> Option<usize> {
    address.strip_prefix("redis-")?.split_once(".invalid")?.0.parse().ok()
}
