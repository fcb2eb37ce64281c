//! The table of running flights, at most one per key.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use foldhash::quality::RandomState;

use crate::entry::{KeyId, Snapshot};
use crate::sync::{AtomicBool, Mutex, MutexGuard};

const SHARDS: usize = 32;
/// With 32 shards, about 130,000 keys of a keyspace can be in flight.
const FLIGHTS_PER_SHARD: usize = 4096;

/// One attempt to get a key's value, shared by all who want it meanwhile.
pub struct Flight<P> {
    /// What the leader and the waiters tell each other.
    pub payload: P,
    pub(crate) key: KeyId,
    pub(crate) hash: u64,
    pub(crate) snapshot: Snapshot,
    invalidated: AtomicBool,
}

impl<P> Flight<P> {
    /// The key that it is for.
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// A hash of the key, fixed for the life of the level.
    pub fn key_hash(&self) -> u64 {
        self.hash
    }

    pub(crate) fn is_invalidated(&self) -> bool {
        self.invalidated.load(SeqCst)
    }
}

pub(crate) struct Shard<P>(HashMap<KeyId, Arc<Flight<P>>, RandomState>);

impl<P> Shard<P> {
    pub(crate) fn get(&self, key: &[u8]) -> Option<&Arc<Flight<P>>> {
        self.0.get(key)
    }

    /// Starts the key's flight in place of any other. `None` if the table is full.
    pub(crate) fn open(
        &mut self,
        key: &[u8],
        hash: u64,
        snapshot: Snapshot,
        payload: P,
    ) -> Option<Arc<Flight<P>>> {
        self.invalidate(key);
        if self.0.len() >= FLIGHTS_PER_SHARD {
            return None;
        }
        let (key, invalidated) = (KeyId::from_slice(key), AtomicBool::new(false));
        let flight = Arc::new(Flight { payload, key, hash, snapshot, invalidated });
        self.0.insert(flight.key.clone(), Arc::clone(&flight));
        Some(flight)
    }

    /// The key's flight goes on for those who wait on it, but nobody joins it and it fills nothing.
    pub(crate) fn invalidate(&mut self, key: &[u8]) {
        if let Some(flight) = self.0.remove(key) {
            flight.invalidated.store(true, SeqCst);
        }
    }

    pub(crate) fn is_current(&self, flight: &Flight<P>) -> bool {
        self.get(&flight.key).is_some_and(|current| std::ptr::eq(&**current, flight))
    }

    pub(crate) fn finish(&mut self, flight: &Flight<P>) {
        if self.is_current(flight) {
            self.0.remove(&flight.key);
        }
    }
}

pub(crate) struct Flights<P>([Mutex<Shard<P>>; SHARDS]);

impl<P> Flights<P> {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| Mutex::new(Shard(HashMap::default()))))
    }

    pub(crate) fn lock(&self, hash: u64) -> MutexGuard<'_, Shard<P>> {
        self.0[hash as usize % SHARDS].lock()
    }
}
