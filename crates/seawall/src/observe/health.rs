use std::time::Duration;

use serde::Serialize;

use crate::{Mode, OverrideHealth};

/// The state of a client just now. Reads are answered in every state but `closed`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// The client was shut down, or the tokio runtime that built it is not running any more. Its
    /// calls fail with [`Closed`](crate::ErrorKind::Closed).
    pub closed: bool,
    /// Redis's primaries. Empty for a client without Redis.
    pub nodes: Vec<NodeHealth>,
    /// Why the change log cannot vouch for answers, if it cannot. Meanwhile those from the cache are
    /// [unchecked](crate::Lookup::is_unchecked).
    pub log_problem: Option<String>,
    /// Why other instances' invalidations may be going unheard, if they may. Meanwhile each read asks
    /// the change log first. For a client with a bus, it is why that is down.
    pub subscription_problem: Option<String>,
    /// The instance for which a write has waited longest in the last minute, if that was 100 ms or more.
    pub held_up: Option<HeldUp>,
    /// Writes that wait to be replayed.
    pub queued_writes: usize,
    /// About how much of `journal_max_bytes` is in use.
    pub journal_bytes: u64,
    /// How often a keyspace was cleared because its writes did not fit in the journal, so far.
    pub journal_overflows: u64,
    /// Other instances' notices that were heard, so far.
    pub notices: u64,
    /// Messages on the bus that were not notices of this release, so far.
    pub unreadable_notices: u64,
    /// How often changes may have been missed for good, so far. L1 is then checked against Redis.
    pub gaps: u64,
    /// The keyspaces, by name.
    pub keyspaces: Vec<KeyspaceHealth>,
    /// The keyspaces that this client has invalidated although no instance has ever built them, as their
    /// names are written in Redis. Such a name is probably misspelt. At most 32 are listed.
    pub unknown_keyspaces: Vec<String>,
    /// The configuration's sections that nothing has been built from, such as `keyspaces.ordres`. They do
    /// not make the client unhealthy, since several services may share one file.
    pub unused_sections: Vec<String>,
    /// Those who follow a database's log for this namespace, by slot. Only a client that has built
    /// a keyspace asks for them.
    pub followers: Vec<FollowerHealth>,
}

impl Health {
    /// Whether the client is open, every node answers and takes writes, the change log vouches, the
    /// subscription is live, no write is queued or went to an unknown keyspace, no breaker is open and no
    /// follower has a problem.
    pub fn is_healthy(&self) -> bool {
        !self.closed
            && self.nodes.iter().all(|node| node.reachable && node.problem.is_none())
            && self.log_problem.is_none()
            && self.subscription_problem.is_none()
            && self.queued_writes == 0
            && self.unknown_keyspaces.is_empty()
            && self.keyspaces.iter().all(|keyspace| keyspace.breaker == BreakerState::Closed)
            && self.followers.iter().all(|follower| follower.problem.is_none())
    }
}

/// A write's wait for another instance, which was slow, frozen, cut off or killed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HeldUp {
    /// That instance's id, as `seawall status` shows it.
    pub instance: String,
    /// How long the write waited.
    pub waited: Duration,
}

/// A process that turns a database's log into invalidations, as it last reported to Redis.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FollowerHealth {
    /// Its replication slot.
    pub slot: String,
    /// Every commit that is older than this has been invalidated. It is up to about 3 s while all
    /// is well, and keeps growing when the follower is stuck, dead or cannot be heard from.
    pub heartbeat_age: Duration,
    /// How long its latest commit took to be invalidated.
    pub lag: Duration,
    /// How much of its log the database keeps for the slot.
    pub retained_wal_bytes: u64,
    /// How often it has cleared a keyspace or the tags, so far.
    pub clears: u64,
    /// That it is late, or why it cannot follow one of its tables.
    pub problem: Option<String>,
}

/// One Redis server, as its latest round trips show it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct NodeHealth {
    /// Its host and port, or its socket.
    pub address: String,
    /// Whether commands are being sent to it.
    pub reachable: bool,
    /// Whether it takes invalidations. One that goes on refusing them is not read either.
    pub writable: bool,
    /// How long its latest heartbeat took.
    pub round_trip: Option<Duration>,
    /// Why it is not reachable, or else why it takes no writes or `credentials` cannot be renewed.
    pub problem: Option<String>,
}

/// The state of one keyspace.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct KeyspaceHealth {
    /// Its name.
    pub name: String,
    /// Whether it caches.
    pub mode: Mode,
    /// Its origin guard's breaker.
    pub breaker: BreakerState,
    /// Loaders running under its origin guard.
    pub running_loads: usize,
    /// Loads waiting for that guard.
    pub waiting_loads: usize,
    /// How many loaders that guard lets run just now, after the fleet's budget and `target_latency`.
    pub load_limit: usize,
    /// That guard's part of `fleet_concurrent_loads`, if it has that setting.
    pub fleet: Option<FleetShare>,
    /// The partitions whose own breaker is not closed. They do not make the client unhealthy.
    pub open_partitions: usize,
    /// Its Bloom filter, if it has the `bloom` setting.
    pub filter: Option<FilterState>,
    /// What `seawall override` has imposed on it just now.
    pub overrides: Vec<OverrideHealth>,
}

/// One instance's part of a budget of loads for the whole fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FleetShare {
    /// How many loaders it may run at once.
    pub share: usize,
    /// How many instances it last counted, itself included. Zero while it has not checked in.
    pub members: usize,
}

/// The state of an origin's circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BreakerState {
    /// Loads go through.
    Closed,
    /// Loads are refused.
    Open,
    /// One load may test the origin.
    HalfOpen,
}

/// Whether a Bloom filter rejects unknown keys, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FilterState {
    /// It is complete, and rejects.
    Ready,
    /// It has not been built, or not since Redis was flushed or a write could not reach it.
    NotBuilt,
    /// Its bitmap was evicted or deleted.
    Lost,
    /// Redis has restarted or failed over since it was built.
    ServerChanged,
    /// It is older than `bloom_max_age`.
    TooOld,
    /// Its Redis node does not answer.
    Unreachable,
}
