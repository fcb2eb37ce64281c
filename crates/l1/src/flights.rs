//! The table of running flights.
//!
//! A key's newest flight is *current* until it ends or the key is invalidated: new reads join it,
//! and only it fills the level. Older ones stay listed while they run, so that a key which is
//! written all the time cannot start load after load.

use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use foldhash::quality::RandomState;
use smallvec::SmallVec;

use crate::entry::{Held, KeyId, Snapshot};
use crate::lookups::{Lookups, Standing};
use crate::sync::{AtomicBool, Mutex, MutexGuard};

const SHARDS: usize = 32;
/// With 32 shards, about 130,000 flights of a keyspace can run.
const FLIGHTS_PER_SHARD: usize = 4096;

/// One attempt to get a key's value, shared by all who want it meanwhile.
pub struct Flight<P> {
    /// What the leader and the waiters tell each other.
    pub payload: P,
    pub(crate) key: KeyId,
    pub(crate) hash: u64,
    pub(crate) snapshot: Snapshot,
    pub(crate) number: u64,
    /// What the level had for the key when the flight began.
    pub(crate) held: Option<Held>,
    invalidated: AtomicBool,
}

impl<P> Flight<P> {
    pub(crate) fn new(
        key: &[u8],
        hash: u64,
        snapshot: Snapshot,
        number: u64,
        held: Option<Held>,
        payload: P,
    ) -> Arc<Self> {
        let (key, invalidated) = (KeyId::from_slice(key), AtomicBool::new(false));
        Arc::new(Self { payload, key, hash, snapshot, number, held, invalidated })
    }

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

struct Running<P> {
    /// The oldest first.
    flights: SmallVec<[Arc<Flight<P>>; 1]>,
    last_is_current: bool,
}

pub(crate) struct Shard<P> {
    keys: HashMap<KeyId, Running<P>, RandomState>,
    flights: usize,
    lookups: Lookups,
}

impl<P> Shard<P> {
    pub(crate) fn current(&self, key: &[u8]) -> Option<&Arc<Flight<P>>> {
        self.keys.get(key).filter(|running| running.last_is_current)?.flights.last()
    }

    /// All of the key's flights, the oldest first.
    pub(crate) fn running(&self, key: &[u8]) -> &[Arc<Flight<P>>] {
        self.keys.get(key).map_or(&[], |running| &running.flights)
    }

    /// Starts the key's current flight. `None` if the table is full.
    pub(crate) fn open(&mut self, new: impl FnOnce() -> Arc<Flight<P>>) -> Option<Arc<Flight<P>>> {
        self.list(new, |running, flight| {
            running.flights.push(flight);
            running.last_is_current = true;
        })
    }

    /// As [`open`](Self::open), but the key's current flight stays the current one.
    pub(crate) fn open_beside(
        &mut self,
        new: impl FnOnce() -> Arc<Flight<P>>,
    ) -> Option<Arc<Flight<P>>> {
        self.list(new, |running, flight| running.flights.insert(0, flight))
    }

    fn list(
        &mut self,
        new: impl FnOnce() -> Arc<Flight<P>>,
        add: fn(&mut Running<P>, Arc<Flight<P>>),
    ) -> Option<Arc<Flight<P>>> {
        if self.flights >= FLIGHTS_PER_SHARD {
            return None;
        }
        let flight = new();
        self.lookups.note_flight(flight.hash, flight.number);
        let none = || Running { flights: SmallVec::new(), last_is_current: false };
        let running = self.keys.entry(flight.key.clone()).or_insert_with(none);
        add(running, Arc::clone(&flight));
        self.flights += 1;
        Some(flight)
    }

    /// The key's flights go on for the reads that began before them, and fill nothing.
    pub(crate) fn invalidate(&mut self, hash: u64, key: &[u8]) {
        self.void_lookup(hash);
        if let Some(running) = self.keys.get_mut(key) {
            running.last_is_current = false;
            running.flights.iter().for_each(|flight| flight.invalidated.store(true, SeqCst));
        }
    }

    /// A lookup of the key that is running will fill nothing.
    pub(crate) fn void_lookup(&mut self, hash: u64) {
        self.lookups.void(hash);
    }

    pub(crate) fn invalidate_one(&mut self, flight: &Flight<P>) {
        flight.invalidated.store(true, SeqCst);
        if self.is_current(flight) {
            self.keys.entry(flight.key.clone()).and_modify(|it| it.last_is_current = false);
        }
    }

    pub(crate) fn is_current(&self, flight: &Flight<P>) -> bool {
        self.current(&flight.key).is_some_and(|current| current.number == flight.number)
    }

    pub(crate) fn finish(&mut self, flight: &Flight<P>) {
        let Some((key, mut running)) = self.keys.remove_entry(&flight.key) else { return };
        if let Some(place) = running.flights.iter().position(|it| it.number == flight.number) {
            running.flights.remove(place);
            running.last_is_current &= place < running.flights.len();
            self.flights -= 1;
        }
        if !running.flights.is_empty() {
            self.keys.insert(key, running);
        }
    }
}

/// A shard and its lock share their cache lines with nothing else.
#[repr(align(64))]
struct Padded<P>(Mutex<Shard<P>>);

pub(crate) struct Flights<P>([Padded<P>; SHARDS]);

impl<P> Flights<P> {
    pub(crate) fn new() -> Self {
        let empty = |_| {
            Padded(Mutex::new(Shard {
                keys: HashMap::default(),
                flights: 0,
                lookups: Lookups::default(),
            }))
        };
        Self(std::array::from_fn(empty))
    }

    /// `None` if the key has a flight or a lookup already.
    pub(crate) fn begin_lookup(
        &self,
        hash: u64,
        key: &[u8],
        snapshot: impl FnOnce() -> Snapshot,
    ) -> Option<Lookup<'_, P>> {
        let mut shard = self.lock(hash);
        let has_begun = shard.running(key).is_empty() && shard.lookups.begin(hash);
        has_begun.then(|| Lookup { flights: self, hash, snapshot: snapshot() })
    }

    pub(crate) fn lock(&self, hash: u64) -> MutexGuard<'_, Shard<P>> {
        self.0[hash as usize % SHARDS].0.lock()
    }
}

/// A read's look in Redis, before it has a flight. Dropping it ends it.
pub struct Lookup<'a, P> {
    flights: &'a Flights<P>,
    pub(crate) hash: u64,
    pub(crate) snapshot: Snapshot,
}

impl<'a, P> Lookup<'a, P> {
    /// What has become of its key. Nothing more happens to that while the shard is held.
    pub(crate) fn end(self) -> (Standing, MutexGuard<'a, Shard<P>>) {
        let this = ManuallyDrop::new(self);
        let mut shard = this.flights.lock(this.hash);
        (shard.lookups.end(this.hash), shard)
    }
}

impl<P> Drop for Lookup<'_, P> {
    fn drop(&mut self) {
        self.flights.lock(self.hash).lookups.end(self.hash);
    }
}
