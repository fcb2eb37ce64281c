//! What reads, writes and reloads return.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use seawall_l1::InputTrust;
use seawall_l1::{AnyValue, Dependencies};

/// A [`Lookup`] before its value has been given its type.
#[derive(Clone)]
pub(crate) struct Answer {
    pub(crate) value: Option<AnyValue>,
    pub(crate) source: Source,
    pub(crate) stale: bool,
    pub(crate) is_unchecked: bool,
    pub(crate) age: Duration,
    /// What its loader made it from.
    pub(crate) inputs: InputTrust,
    pub(crate) dependencies: Dependencies,
}

/// A read's answer, and where it came from.
pub struct Lookup<V> {
    pub(crate) value: Option<Arc<V>>,
    pub(crate) source: Source,
    pub(crate) stale: bool,
    pub(crate) is_unchecked: bool,
    pub(crate) age: Duration,
}

impl<V> Lookup<V> {
    /// The value, or `None` if the origin has no such row.
    pub fn value(&self) -> Option<&Arc<V>> {
        self.value.as_ref()
    }

    /// The value, as [`get`](crate::Keyspace::get) returns it.
    pub fn into_value(self) -> Option<Arc<V>> {
        self.value
    }

    /// Where the answer came from.
    pub fn source(&self) -> Source {
        self.source
    }

    /// Whether the value is past its lifetime, stands in for a load that failed or was slow, or
    /// was made by its loader from such a value or from a fallback.
    pub fn is_stale(&self) -> bool {
        self.stale
    }

    /// Whether the change log could not vouch for the answer, so that it may be older than a write which
    /// had returned on another instance. That is so while Redis is away or takes no writes, and for 2 s
    /// after its failover or restart. It holds for a loaded value too, since loads are shared.
    pub fn is_unchecked(&self) -> bool {
        self.is_unchecked
    }

    /// The time since the value's loader returned, on whichever instance, as for an `Age` header.
    /// It is zero for the read that waited for the load, a fallback and the filter's answer.
    pub fn age(&self) -> Duration {
        self.age
    }
}

impl<V> Clone for Lookup<V> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), ..*self }
    }
}

impl<V> fmt::Debug for Lookup<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lookup")
            .field("found", &self.value.is_some())
            .field("source", &self.source)
            .field("stale", &self.stale)
            .field("unchecked", &self.is_unchecked)
            .field("age", &self.age)
            .finish()
    }
}

/// Where an answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// This process.
    L1,
    /// Redis.
    L2,
    /// A load, which other reads may have shared.
    Origin,
    /// The Bloom filter, which knows that there is no such row.
    Filter,
    /// The keyspace's `fallback`.
    Fallback,
}

/// How far a write has got. Either way, this instance no longer serves the old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Delivery {
    /// The old value is gone from Redis, and the write is in the change log. Unless the client is
    /// [`Eventual`](crate::Consistency::Eventual), no other instance serves that value any more.
    Confirmed,
    /// Redis did not confirm every step. The write is replayed for as long as the process lives.
    Queued,
}

/// What a [`reloader`](crate::KeyspaceBuilder::reloader) found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reload<V> {
    /// The old value is still right, and begins a new life.
    Unchanged,
    /// The row has changed.
    Changed(V),
    /// The row is gone.
    Absent,
}
