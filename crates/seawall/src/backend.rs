//! What stands behind the process: Redis, a bus, or nothing.
//!
//! This is the only module that imports `seawall-l2-redis`. Code that needs the store asks
//! [`Backend::l2`] for it.

use std::sync::Arc;

#[cfg_attr(
    not(feature = "__follower"),
    expect(unreachable_pub, reason = "a follower writes it")
)]
pub use seawall_l2_redis::Report;
#[cfg(feature = "__follower")]
pub use seawall_l2_redis::SlotClaim;
use seawall_l2_redis::transport::ConnectError;
pub(crate) use seawall_l2_redis::transport::{
    ConnectSettings, EntrySizes, Failure as CallFailure, Fault, Network, NodeHealth, Observer,
    Provided, Provider, ReadOptions, Slots,
};
pub(crate) use seawall_l2_redis::{
    Allotment, Appended, Beat, Begun, Body, Build, Caller, Claim, Content, Depends, Flaw,
    FollowerNotes, KeyNames, L2, LEASE, Lease, LeaseReply, LeaseUpdate, ListCheck, ListMark,
    LiveFilter, Log, LogState, Override, RECORD_MAX_AGE, Raw, Record, Requirement, Role, Seen,
    Stamp, StoreTerms, StoredOverrides, SweepStep, Voids, escape, is_plain, slot_tag,
};

use crate::bus::BusLink;
use crate::{Error, ErrorKind};

#[derive(Clone)]
pub(crate) enum Backend {
    /// The process is the whole fleet.
    Alone,
    Bus(Arc<BusLink>),
    Redis(L2),
}

impl Backend {
    /// Connects as `instance` to the namespace with this escaped name.
    pub(crate) async fn connect(
        namespace: &str,
        instance: u64,
        settings: ConnectSettings,
        observer: Arc<dyn Observer>,
    ) -> Result<Self, Error> {
        let connected = L2::connect(namespace, instance, settings, observer).await;
        connected.map(Self::Redis).map_err(|error| {
            let kind = match error {
                ConnectError::Invalid(_) => ErrorKind::Config,
                ConnectError::Refused(_) => ErrorKind::RedisRefused,
                ConnectError::Unreachable(_) => ErrorKind::RedisUnavailable,
            };
            Error::new(kind, error.to_string())
        })
    }

    /// The store that the instances share.
    pub(crate) fn l2(&self) -> Option<&L2> {
        match self {
            Self::Alone | Self::Bus(_) => None,
            Self::Redis(l2) => Some(l2),
        }
    }

    pub(crate) fn bus(&self) -> Option<&Arc<BusLink>> {
        if let Self::Bus(bus) = self { Some(bus) } else { None }
    }

    /// Whether there are no other instances.
    pub(crate) fn is_alone(&self) -> bool {
        matches!(self, Self::Alone)
    }

    /// The state of each server.
    pub(crate) fn nodes(&self) -> Vec<NodeHealth> {
        self.l2().map(|l2| l2.redis().health()).unwrap_or_default()
    }

    /// Whether every server answers.
    pub(crate) fn is_reachable(&self) -> bool {
        self.nodes().iter().all(|node| node.reachable)
            && self.bus().is_none_or(|it| it.problem().is_none())
    }

    /// Whether every server answers and takes writes.
    pub(crate) fn is_writable(&self) -> bool {
        self.is_reachable() && self.nodes().iter().all(|node| node.writable)
    }

    /// Ends every connection.
    pub(crate) fn close(&self) {
        if let Self::Redis(l2) = self {
            l2.redis().close();
        }
    }
}

/// The error of a call that cannot do without Redis.
pub(crate) fn redis_error(fault: Fault) -> Error {
    let is_refusal = matches!(fault, Fault::Refused(_));
    let kind = if is_refusal { ErrorKind::RedisRefused } else { ErrorKind::RedisUnavailable };
    Error::new(kind, fault.to_string())
}
