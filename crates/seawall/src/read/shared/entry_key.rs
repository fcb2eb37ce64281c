//! Where a key's entry is in Redis, and what it must match.
//!
//! During a rolling deploy two schema versions, shapes or codecs want the same Redis key. The one that finds
//! a fresh entry of the other there leaves it, and uses a *side entry*. That is tied to the very
//! entry that it stands beside, by its checksum. A write deletes that entry, after which no reader
//! accepts the side entry, so no writer needs to know of it.

use std::sync::Arc;

use crate::backend::{KeyNames, Stamp};
use bytes::Bytes;
use seawall_invalidation::Checkpoint;
use seawall_l1::Name;
use seawall_policy::Moment;

#[derive(Clone)]
pub(in crate::read) struct EntryKey {
    primary: Bytes,
    key: Name,
    stamp: Stamp,
    /// Taken before the journal was asked about the key.
    checkpoint: Checkpoint,
    side: Option<Arc<Side>>,
}

struct Side {
    name: Bytes,
    identity: Bytes,
    /// When the other version's entry stops being fresh.
    until: Moment,
}

impl EntryKey {
    pub(super) fn new(primary: Bytes, key: Name, stamp: Stamp, checkpoint: Checkpoint) -> Self {
        Self { primary, key, stamp, checkpoint, side: None }
    }

    /// The side entry of the other version's entry that has this stamp and fingerprint.
    pub(super) fn beside(&self, other: Stamp, fingerprint: &[u8], until: Moment) -> Self {
        let name = KeyNames::side_entry(&self.primary, self.stamp, other);
        let identity = [&self.primary[..], fingerprint].concat().into();
        Self { side: Some(Arc::new(Side { name, identity, until })), ..self.clone() }
    }

    /// The Redis key to read, and to take the lease of.
    pub(in crate::read) fn name(&self) -> &Bytes {
        self.side.as_ref().map_or(&self.primary, |side| &side.name)
    }

    /// What the entry's checksum ties it to.
    pub(in crate::read) fn identity(&self) -> &Bytes {
        self.side.as_ref().map_or(&self.primary, |side| &side.identity)
    }

    /// The Redis key that a write deletes.
    pub(super) fn primary(&self) -> &Bytes {
        &self.primary
    }

    /// The key as the mirror knows it.
    pub(in crate::read) fn key(&self) -> Name {
        self.key
    }

    /// For a side entry, when it stops being of use.
    pub(in crate::read) fn side_until(&self) -> Option<Moment> {
        self.side.as_ref().map(|side| side.until)
    }

    pub(in crate::read) fn stamp(&self) -> Stamp {
        self.stamp
    }

    pub(super) fn checkpoint(&self) -> Checkpoint {
        self.checkpoint
    }
}
