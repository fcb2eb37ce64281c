//! What a keyspace has counted, as its users see it.

use serde::Serialize;

/// A keyspace's counts on this instance, since it was built.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Reads, by where they were answered.
    pub reads: Reads,
    /// Reads that waited for a flight that another read was leading.
    pub shared_reads: u64,
    /// Reads whose answer was [unchecked](crate::Lookup::is_unchecked).
    pub unchecked_reads: u64,
    /// Keys handed to a loader, for reads and in the background.
    pub loads: u64,
    /// Those that turned out not to exist.
    pub absent_loads: u64,
    /// Those whose loader failed, panicked or timed out.
    pub failed_loads: u64,
    /// Those that refreshed, pinned, warmed or verified a key.
    pub background_loads: u64,
    /// Loads that the origin guard or `caller_rate` did not allow.
    pub refused_loads: u64,
    /// Loaded values that were too large to cache, or that the codec could not write or read back.
    pub uncacheable_loads: u64,
    /// Flights that waited for another instance's lease.
    pub lease_waits: u64,
    /// Loads that were not stored because their lease was gone.
    pub refused_commits: u64,
    /// Entries in Redis that were damaged, or in another format, codec or schema version.
    pub decode_failures: u64,
    /// Rows that the audit found although the Bloom filter had rejected them.
    pub filter_misses: u64,
    /// Entries in Redis with tags or dependencies that did not count, because they were older than the log's
    /// lists of changes.
    pub tag_log_misses: u64,
    /// Entries that were compared with the origin, by `verify` or in shadow mode.
    pub verified: Verified,
    /// What the cache would have done with the reads in shadow mode.
    pub shadow: ShadowReads,
    /// Values and absences in L1.
    pub l1_entries: u64,
    /// Their size as encoded, or by the `weigher`.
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

/// How comparing entries with the origin has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// The origin had the same value.
    pub matched: u64,
    /// The entry was still served some seconds after it was found to differ, and two loads agreed
    /// with each other. An invalidation is missing or late, and this instance has made it.
    pub stale: u64,
    /// The entry differed, but went away in time, or trouble in Redis left the matter open.
    pub raced: u64,
    /// The entry differed, but so did two loads from each other.
    pub unstable: u64,
}

/// Reads in [shadow mode](crate::Mode::Shadow) that the origin answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ShadowReads {
    /// Those that the cache would have answered.
    pub hits: u64,
    /// Those that it would have sent to the origin.
    pub misses: u64,
    /// The hits whose answer would have been another. That includes a read between a commit and its
    /// invalidation; [`Verified::stale`] counts only the entries that stayed wrong.
    pub mismatches: u64,
}

impl ShadowReads {
    /// The share of hits, or `None` before the first read.
    pub fn hit_ratio(&self) -> Option<f64> {
        let reads = self.hits + self.misses;
        (reads > 0).then(|| self.hits as f64 / reads as f64)
    }
}

/// A key that is read often. Its `Debug` output leaves the key out.
///
/// One read in 64, L1 hits included, reports to a table of 512 counters that lose a quarter each
/// second. A key shows from about 55 reads a second. Hits on a hot key are counted exactly; with L1
/// off its rate is an estimate, and keys whose rates are close can change places in the list.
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
