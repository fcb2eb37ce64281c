//! What a keyspace counts. Everything is an atomic, and is read only when someone asks.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use seawall_l2_redis::transport::Fault;
use serde::Serialize;

use crate::client::Hub;
use crate::diagnosis::History;
use crate::{Error, ErrorKind, Lookup, Source};

/// The reasons for which a load is refused, and their names in the metrics.
pub(crate) const REFUSALS: [(ErrorKind, &str); 5] = [
    (ErrorKind::Overloaded, "overloaded"),
    (ErrorKind::QueueFull, "queue_full"),
    (ErrorKind::RateLimited, "rate_limited"),
    (ErrorKind::BreakerOpen, "breaker_open"),
    (ErrorKind::CallerLimited, "caller_limited"),
];
/// This many reads waiting for one load are a crowd.
const CROWD: u64 = 20;

/// A keyspace's counts on this instance, since it was built.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Reads, by where they were answered.
    pub reads: Reads,
    /// Reads that waited for a flight that another read was leading.
    pub shared_reads: u64,
    /// Keys handed to a loader, for reads and in the background.
    pub loads: u64,
    /// Those that turned out not to exist.
    pub absent_loads: u64,
    /// Those whose loader failed, panicked or timed out.
    pub failed_loads: u64,
    /// Those that renewed, pinned or warmed a key.
    pub background_loads: u64,
    /// Loads that the origin guard or `caller_rate` did not allow.
    pub refused_loads: u64,
    /// Loaded values that were too large to cache, or could not be encoded.
    pub uncacheable_loads: u64,
    /// Flights that waited for another instance's lease.
    pub lease_waits: u64,
    /// Loads that were not stored because their lease was gone.
    pub refused_commits: u64,
    /// Entries in Redis that were damaged, or in another format, codec or schema version.
    pub decode_failures: u64,
    /// Rows that the audit found although the Bloom filter had rejected them.
    pub filter_misses: u64,
    /// Values and absences in L1.
    pub l1_entries: u64,
    /// Their size as encoded.
    pub l1_bytes: u64,
    /// Entries that L1 dropped for lack of room.
    pub l1_evictions: u64,
    /// The ten keys that are read most just now, hottest first.
    pub hot_keys: Vec<HotKey>,
}

/// Reads by where they were answered. Each is counted once; `peek` is not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Reads {
    /// A fresh value from this process.
    pub l1: u64,
    /// A fresh value from Redis.
    pub l2: u64,
    /// A load's answer, whether or not it found a row.
    pub origin: u64,
    /// A stale value from either level.
    pub stale: u64,
    /// A cached absence from either level.
    pub absent: u64,
    /// A rejection by the Bloom filter.
    pub filter: u64,
    /// The fallback's value.
    pub fallback: u64,
    /// An error.
    pub error: u64,
}

impl Reads {
    /// All reads.
    pub fn total(&self) -> u64 {
        let Self { l1, l2, origin, stale, absent, filter, fallback, error } = self;
        l1 + l2 + origin + stale + absent + filter + fallback + error
    }
}

/// A key that is read often. Its `Debug` output leaves the key out.
#[derive(Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HotKey {
    /// The key as it is written in Redis, without the namespace and the keyspace.
    pub key: String,
    /// An estimate from a sample of the last few seconds.
    pub reads_per_second: f64,
}

impl std::fmt::Debug for HotKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut debug = f.debug_struct("HotKey");
        debug.field("reads_per_second", &self.reads_per_second).finish_non_exhaustive()
    }
}

/// Why a key is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trigger {
    Read,
    Refresh,
    Pin,
    Warm,
    Audit,
}

/// How a load ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Found,
    Absent,
    Failed,
}

/// Makes the recorder of a client with this namespace.
pub(crate) type Exporter = Box<dyn FnOnce(&str) -> Arc<dyn Recorder> + Send + Sync>;

/// Reports a client's counters, and takes the durations, which do not fit in one.
pub(crate) trait Recorder: Send + Sync {
    /// Called once, when the client has started.
    fn observe(&self, hub: Weak<Hub>);

    fn load(&self, keyspace: &str, trigger: Trigger, ending: Ending, took: Duration);

    fn redis_call(
        &self,
        operation: &'static str,
        address: &str,
        took: Duration,
        fault: Option<&Fault>,
    );
}

#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub(crate) fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A keyspace's counters, but for plain hits, which L1 counts per thread.
#[derive(Default)]
pub(crate) struct Counters {
    l1: Count,
    l2: Count,
    origin: Count,
    stale: Count,
    absent: Count,
    filter: Count,
    fallback: Count,
    error: Count,
    /// By [`Trigger`], then by [`Ending`].
    loads: [[Count; 3]; 5],
    pub(crate) shared_reads: Count,
    /// Loads that a crowd waited for, and the reads in those crowds.
    pub(crate) crowds: Count,
    pub(crate) crowded_reads: Count,
    /// In the order of [`REFUSALS`].
    refusals: [Count; REFUSALS.len()],
    pub(crate) uncacheable_loads: Count,
    pub(crate) lease_waits: Count,
    pub(crate) refused_commits: Count,
    pub(crate) decode_failures: Count,
    pub(crate) filter_misses: Count,
    pub(crate) history: Mutex<History>,
}

impl Counters {
    pub(crate) fn read<V>(&self, result: &Result<Lookup<V>, Error>) {
        let count = match result {
            Err(_) => &self.error,
            Ok(Lookup { source: Source::Origin, .. }) => &self.origin,
            Ok(Lookup { source: Source::Filter, .. }) => &self.filter,
            Ok(Lookup { source: Source::Fallback, .. }) => &self.fallback,
            Ok(Lookup { value: None, .. }) => &self.absent,
            Ok(Lookup { stale: true, .. }) => &self.stale,
            Ok(Lookup { source: Source::L1, .. }) => &self.l1,
            Ok(Lookup { source: Source::L2, .. }) => &self.l2,
        };
        count.add();
    }

    pub(crate) fn load(&self, trigger: Trigger, ending: Ending) {
        self.loads[trigger as usize][ending as usize].add();
    }

    pub(crate) fn loads_of(&self, trigger: Trigger, ending: Ending) -> u64 {
        self.loads[trigger as usize][ending as usize].get()
    }

    pub(crate) fn refused(&self, reason: ErrorKind) {
        self.refusal(reason).add();
    }

    pub(crate) fn refusals_of(&self, reason: ErrorKind) -> u64 {
        self.refusal(reason).get()
    }

    /// A flight that needed a load has ended, and so many reads had joined it.
    pub(crate) fn waited_for_load(&self, reads: u64) {
        if reads >= CROWD {
            self.crowds.add();
            self.crowded_reads.0.fetch_add(reads, Relaxed);
        }
    }

    pub(crate) fn reads(&self, hits: seawall_l1::Hits) -> Reads {
        Reads {
            l1: self.l1.get() + hits.values,
            l2: self.l2.get(),
            origin: self.origin.get(),
            stale: self.stale.get(),
            absent: self.absent.get() + hits.absences,
            filter: self.filter.get(),
            fallback: self.fallback.get(),
            error: self.error.get(),
        }
    }

    fn refusal(&self, reason: ErrorKind) -> &Count {
        &self.refusals[REFUSALS.iter().position(|(kind, _)| *kind == reason).unwrap_or(0)]
    }

    pub(crate) fn stats(&self, hits: seawall_l1::Hits, l1: seawall_l1::Usage) -> Stats {
        let ended = |ending| self.loads.iter().map(|by| by[ending as usize].get()).sum::<u64>();
        let caused = |trigger| self.loads[trigger as usize].iter().map(Count::get).sum::<u64>();
        Stats {
            reads: self.reads(hits),
            shared_reads: self.shared_reads.get(),
            loads: self.loads.iter().flatten().map(Count::get).sum(),
            absent_loads: ended(Ending::Absent),
            failed_loads: ended(Ending::Failed),
            background_loads: [Trigger::Refresh, Trigger::Pin, Trigger::Warm]
                .map(caused)
                .iter()
                .sum(),
            refused_loads: self.refusals.iter().map(Count::get).sum(),
            uncacheable_loads: self.uncacheable_loads.get(),
            lease_waits: self.lease_waits.get(),
            refused_commits: self.refused_commits.get(),
            decode_failures: self.decode_failures.get(),
            filter_misses: self.filter_misses.get(),
            l1_entries: l1.entries,
            l1_bytes: l1.bytes,
            l1_evictions: l1.evictions,
            hot_keys: Vec::new(),
        }
    }
}
