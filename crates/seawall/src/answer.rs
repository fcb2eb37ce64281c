//! What reads, writes and reloads return.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use seawall_l1::AnyValue;

/// A [`Lookup`] before its value has been given its type.
#[derive(Clone)]
pub(crate) struct Answer {
    pub(crate) value: Option<AnyValue>,
    pub(crate) source: Source,
    pub(crate) stale: bool,
    pub(crate) age: Duration,
    /// What the flight that gave it made it from.
    pub(crate) inputs: InputTrust,
}

/// How far a value's inputs can be trusted. It is the worst of all that went into it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum InputTrust {
    /// Nothing that was invalidated before its load began.
    #[default]
    Checked,
    /// A cached value that Redis could not vouch for.
    Unchecked,
    /// A stale value, or a fallback.
    Degraded,
}

/// A read's answer, and where it came from.
pub struct Lookup<V> {
    pub(crate) value: Option<Arc<V>>,
    pub(crate) source: Source,
    pub(crate) stale: bool,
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

    /// Whether the value is past its lifetime, or stands in for a load that failed or was slow.
    pub fn is_stale(&self) -> bool {
        self.stale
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
    /// The old value is gone from Redis, and the other instances' notice is published.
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
