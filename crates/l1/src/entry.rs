use std::sync::Arc;
use std::time::Duration;

use seawall_policy::{Life, Moment};
use smallvec::SmallVec;

use crate::Tags;

/// A key in its written form. Short ones need no allocation.
pub type KeyId = SmallVec<[u8; 16]>;

/// What one load found.
pub struct Entry<V> {
    /// `None` if the origin has no such row.
    pub value: Option<Arc<V>>,
    /// Its deadlines.
    pub life: Life,
    /// The tags that invalidate it.
    pub tags: Tags,
    /// The size of its key and its encoded value.
    pub bytes: u32,
}

impl<V> Clone for Entry<V> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), tags: self.tags.clone(), ..*self }
    }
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
pub struct Held<V> {
    /// The entry.
    pub entry: Entry<V>,
    /// The end of `l1_ttl`.
    pub trusted_until: Moment,
    /// Whether the subscription has been live ever since the entry was checked.
    pub verified: bool,
}

impl<V> Held<V> {
    /// Until when the entry answers a read with nothing more to do.
    #[inline]
    pub fn hit_until(&self) -> Moment {
        match self.verified {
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
    /// How often notices may have been missed.
    pub(crate) gaps: u32,
    /// The number of the latest tag invalidation.
    pub(crate) tags: u64,
}

pub(crate) struct Stored<V> {
    pub(crate) entry: Entry<V>,
    pub(crate) snapshot: Snapshot,
    /// When the entry was last known to be true.
    pub(crate) checked_at: Moment,
}

impl<V> Clone for Stored<V> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), ..*self }
    }
}

/// What a full level does with the entry of a key that it does not have.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenFull {
    /// It takes the entry if the key looks likely to be read again.
    Choose,
    MakeRoom,
}
