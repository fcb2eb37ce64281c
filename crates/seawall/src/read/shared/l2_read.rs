//! What became of asking Redis about one key.

use seawall_l1::Entry;

use super::entry_key::EntryKey;
use crate::backend::{Body, Depends, Seen};

pub(in crate::read) type LookupResult = Result<L2Read, LookupError>;

/// What Redis had for a key.
pub(in crate::read) struct L2Read {
    /// The entry, if it is valid, and its stored form.
    pub(in crate::read) found: Option<(Entry, Body)>,
    /// Another load holds the lease.
    pub(in crate::read) leased: bool,
    pub(in crate::read) seen: Seen,
    /// The key holds a fresh entry of another version, so all this is about its side entry.
    pub(in crate::read) side: Option<EntryKey>,
}

/// Why a read has no word from Redis.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::read) enum LookupError {
    /// Redis failed, or the keyspace's generation is not known.
    Failed,
    /// Redis may hold a value that this instance has invalidated, until the journal is replayed.
    Withheld,
}

impl L2Read {
    pub(super) fn depends(&self) -> Option<&Depends> {
        self.found.as_ref()?.1.depends.as_ref()
    }
}
