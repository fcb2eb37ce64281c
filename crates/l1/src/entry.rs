use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use seawall_policy::{Life, Moment};
use smallvec::SmallVec;

use crate::Dependencies;

/// A key in its written form. Short ones need no allocation.
pub type KeyId = SmallVec<[u8; 16]>;

/// A value of the keyspace's own type. Only a hit needs to know that type, so all other code is
/// compiled once, and not again for each keyspace of a program.
pub type AnyValue = Arc<dyn Any + Send + Sync>;

/// What one load found.
#[derive(Clone)]
pub struct Entry {
    /// `None` if the origin has no such row.
    pub value: Option<AnyValue>,
    /// Its deadlines.
    pub life: Life,
    /// What invalidates it, besides its key.
    pub dependencies: Dependencies,
    /// The size of its key, its encoded value and its dependencies.
    pub bytes: u32,
    /// What its loader made it from.
    pub inputs: InputTrust,
}

/// How far a value's inputs can be trusted. It is the worst of all that went into it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum InputTrust {
    /// Nothing that was invalidated before its load began.
    #[default]
    Checked,
    /// A cached value that the change log could not vouch for.
    Unchecked,
    /// A stale value, or a fallback.
    Degraded,
}

/// What answered a read that had nothing more to do.
pub struct Hit<V> {
    /// `None` if the origin has no such row.
    pub value: Option<Arc<V>>,
    pub(crate) loaded_at: Moment,
    pub(crate) read_at: Moment,
}

impl<V> Hit<V> {
    /// The time since its load.
    pub fn age(&self) -> Duration {
        self.read_at.since(self.loaded_at)
    }
}

/// An entry that is not known to be invalid, and how far it can be trusted.
pub struct Held {
    /// The entry.
    pub entry: Entry,
    /// The end of `l1_ttl`.
    pub trusted_until: Moment,
    /// Whether the process has applied every change since the entry was checked.
    pub verified: bool,
}

impl Held {
    /// Until when the entry answers a read with nothing more to do.
    #[inline]
    pub fn hit_until(&self) -> Moment {
        match self.verified && self.entry.inputs == InputTrust::Checked {
            true => self.trusted_until.min(self.entry.life.refresh_at),
            false => Moment::PAST,
        }
    }
}

/// How many of each event that voids entries had happened when a flight began.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Snapshot {
    /// How often the keyspace had been cleared.
    pub(crate) clears: u32,
    /// How often changes may have been missed.
    pub(crate) gaps: u32,
    /// The serial number of the mirror's latest change.
    pub(crate) serial: u64,
}

pub(crate) struct Stored {
    pub(crate) entry: Entry,
    pub(crate) snapshot: Snapshot,
    /// When the entry was last known to be true.
    pub(crate) checked_at: Moment,
}

/// What a full level does with the entry of a key that it does not have.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenFull {
    /// It keeps the entry only for a short while, unless that is read.
    TryOut,
    Keep,
}
