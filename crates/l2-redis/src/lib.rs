//! The Redis level of seawall, and the only user of fred.
//!
//! [`transport`] gets a command to the right server and knows nothing of caches. [`L2`] is the
//! protocol on top of it: entries and their leases, keyspace records, the change log, the Bloom filter
//! and the bus. Neither knows a value's type or when to load one.
//!
//! This crate is a part of `seawall` and has no stable interface of its own.

mod cache;
mod fleet;
mod reply;
mod scripts;
pub mod transport;

use std::sync::Arc;

pub use cache::{
    Appended, Beat, Begun, Body, Build, Caller, ChangeLists, Content, Depends, Entries, Filters,
    Flaw, KeyNames, LEASE, Lease, LeaseReply, LeaseUpdate, ListCheck, ListMark, LiveFilter, Log,
    LogState, PeekedRecord, RECORD_MAX_AGE, Raw, Record, Records, RedisPubSub, Requirement, Role,
    Seen, Stamp, StoreTerms, SweepStep, Vanished, Voids, Watermarks, escape, is_plain, slot_tag,
};
pub use fleet::{
    Allotment, Claim, FollowerNotes, Followers, Memberships, Override, Overrides, Report,
    SlotClaim, Status, Statuses, StoredOverrides,
};
use transport::{Command, ConnectError, ConnectSettings, Fault, Observer, Redis};

/// One instance's view of a namespace in Redis.
#[derive(Clone)]
pub struct L2(Arc<Parts>);

struct Parts {
    redis: Redis,
    entries: Entries,
    records: Records,
    log: Log,
    change_lists: ChangeLists,
    filters: Filters,
    bus: RedisPubSub,
    watermarks: Watermarks,
    followers: Followers,
    memberships: Memberships,
    overrides: Overrides,
    statuses: Statuses,
}

impl L2 {
    /// Connects as `instance` to the namespace with this escaped name.
    pub async fn connect(
        namespace: &str,
        instance: u64,
        settings: ConnectSettings,
        observer: Arc<dyn Observer>,
    ) -> Result<Self, ConnectError> {
        let l2 = Self::connect_unprobed(namespace, instance, settings, observer).await?;
        if let Err(Fault::Refused(why)) = l2.pub_sub().probe().await {
            return Err(ConnectError::Refused(format!(
                "this Redis user must be allowed to run scripts, and to use the keys and the \
                 channels `{namespace}:*`: {why}"
            )));
        }
        let flags = Command::script(&scripts::FLAGS_PROBE, vec![l2.log().key().to_vec().into()]);
        match l2.redis().run(flags).await {
            Err(Fault::Refused(why)) => Err(ConnectError::Refused(format!(
                "the server cannot run a script that begins with `#!lua`, as Redis 7.0 and later and \
                 Valkey can: {why}"
            ))),
            _ => Ok(l2),
        }
    }

    /// As [`connect`](Self::connect), for a user who may be allowed only to read.
    pub async fn connect_unprobed(
        namespace: &str,
        instance: u64,
        settings: ConnectSettings,
        observer: Arc<dyn Observer>,
    ) -> Result<Self, ConnectError> {
        let settings = ConnectSettings { probe_prefix: format!("{namespace}:#probe:"), ..settings };
        let redis = Redis::connect(settings, observer).await?;
        Ok(Self(Arc::new(Parts {
            entries: Entries::new(redis.clone()),
            records: Records::new(redis.clone()),
            log: Log::new(redis.clone(), namespace, instance),
            change_lists: ChangeLists::new(redis.clone(), namespace),
            filters: Filters::new(redis.clone()),
            bus: RedisPubSub::new(redis.clone(), namespace, instance),
            watermarks: Watermarks::new(redis.clone(), namespace),
            memberships: Memberships::new(redis.clone(), namespace, instance),
            overrides: Overrides::new(redis.clone(), namespace),
            statuses: Statuses::new(redis.clone(), namespace, instance),
            followers: Followers::new(redis.clone(), namespace),
            redis,
        })))
    }

    /// Entries and their leases.
    pub fn entries(&self) -> &Entries {
        &self.0.entries
    }

    /// The keyspaces' records.
    pub fn records(&self) -> &Records {
        &self.0.records
    }

    /// The change log.
    pub fn log(&self) -> &Log {
        &self.0.log
    }

    /// The log's lists of changed tags and keys.
    pub fn change_lists(&self) -> &ChangeLists {
        &self.0.change_lists
    }

    /// The keyspaces' Bloom filters.
    pub fn filters(&self) -> &Filters {
        &self.0.filters
    }

    /// The channel for notices.
    pub fn pub_sub(&self) -> &RedisPubSub {
        &self.0.bus
    }

    /// What says how much of the log's work each server has.
    pub fn watermarks(&self) -> &Watermarks {
        &self.0.watermarks
    }

    /// The reports of those who follow a database's log.
    pub fn followers(&self) -> &Followers {
        &self.0.followers
    }

    /// Who shares each guard that has a budget for the fleet.
    pub fn memberships(&self) -> &Memberships {
        &self.0.memberships
    }

    /// The settings that an operator has imposed.
    pub fn overrides(&self) -> &Overrides {
        &self.0.overrides
    }

    /// What the instances say of themselves.
    pub fn statuses(&self) -> &Statuses {
        &self.0.statuses
    }

    /// The connections underneath.
    pub fn redis(&self) -> &Redis {
        &self.0.redis
    }

    /// Whether the node of this Redis key answers, and does not go on refusing writes.
    pub fn reaches(&self, name: &[u8]) -> bool {
        self.0.redis.reachable(name)
    }
}
