//! The keys that are being looked up in Redis, by reads that have no flight.
//!
//! A lookup shares nothing, so all that it needs is to know whether its key was touched meanwhile. Keys are
//! told apart by their hashes: two that have the same one only cost each other a fill.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use foldhash::fast::FixedState;

/// With 32 shards, about a million lookups of a keyspace can run.
const MOST_PER_SHARD: usize = 32_768;
/// An empty table keeps room for so many.
const ROOM_KEPT: usize = 1024;

/// What has become of a lookup's key.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Standing {
    Untouched,
    /// The flight with this number has begun, and nothing else has happened.
    Followed(u64),
    Void,
}

/// One shard's lookups. A key has at most one.
#[derive(Default)]
pub(crate) struct Lookups(HashMap<u64, Standing, FixedState>);

impl Lookups {
    /// False if the key has one already, or there is no room.
    pub(crate) fn begin(&mut self, hash: u64) -> bool {
        let has_room = self.0.len() < MOST_PER_SHARD;
        let Some(Entry::Vacant(free)) = has_room.then(|| self.0.entry(hash)) else { return false };
        free.insert(Standing::Untouched);
        true
    }

    pub(crate) fn note_flight(&mut self, hash: u64, number: u64) {
        if let Some(standing) = self.0.get_mut(&hash) {
            *standing = match standing {
                Standing::Untouched => Standing::Followed(number),
                _ => Standing::Void,
            };
        }
    }

    pub(crate) fn void(&mut self, hash: u64) {
        self.0.get_mut(&hash).into_iter().for_each(|standing| *standing = Standing::Void);
    }

    pub(crate) fn end(&mut self, hash: u64) -> Standing {
        let standing = self.0.remove(&hash).unwrap_or(Standing::Void);
        if self.0.is_empty() {
            self.0.shrink_to(ROOM_KEPT);
        }
        standing
    }
}
