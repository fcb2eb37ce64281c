//! The Redis level of seawall, and the only user of fred.
//!
//! [`transport`] gets a command to the right server and knows nothing of caches. [`L2`] is the
//! protocol on top of it: entries and their leases, keyspace records, the tag log, the Bloom filter
//! and the bus. Neither knows a value's type or when to load one.
//!
//! This crate is a part of `seawall` and has no stable interface of its own.

mod bus;
mod entry;
mod filter;
mod lease;
mod names;
mod peek;
mod record;
mod reply;
mod scripts;
mod tags;
pub mod transport;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;

pub use entry::{Body, Content, LEASE, Raw, Stamp, Tagged};
pub use filter::{Begun, Build, Flaw, LiveFilter};
pub use lease::{Claim, Lease, Settlement};
pub use names::{Shelf, escape, is_plain, tag_for_slot};
pub use peek::PeekedRecord;
pub use record::{RECORD_MAX_AGE, Record, Want};
pub use tags::TagMark;
use transport::{ConnectError, ConnectSettings, Fault, Observer, Redis};

/// One instance's view of a namespace in Redis.
#[derive(Clone)]
pub struct L2 {
    redis: Redis,
    channel: String,
    beats: String,
    tag_log: Bytes,
    tag_lag_ms: Arc<AtomicU64>,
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
        match l2.probe().await {
            Err(Fault::Refused(why)) => Err(ConnectError::Refused(format!(
                "this Redis user must be allowed to run scripts, and to use the keys and the \
                 channels `{namespace}:*`: {why}"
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
        Ok(Self {
            redis: Redis::connect(settings, observer).await?,
            channel: format!("{namespace}:#bus"),
            beats: format!("{namespace}:#beat:{instance:x}"),
            tag_log: format!("{namespace}:#tags").into(),
            tag_lag_ms: Arc::default(),
        })
    }

    /// The connections underneath.
    pub fn redis(&self) -> &Redis {
        &self.redis
    }

    /// Whether the node of this Redis key answers.
    pub fn reaches(&self, name: &[u8]) -> bool {
        self.redis.reachable(name)
    }
}
