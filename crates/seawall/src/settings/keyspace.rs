//! The table of a keyspace's settings.

use std::time::Duration;

use super::table::fields;
use super::{AfterWait, Mode, Rate};
use crate::{Codec, Compression};

const ABSENT_TTL: Duration = Duration::from_secs(60);

/// Passes the table to another macro, after any other tokens that are given.
macro_rules! with_keyspace_settings {
    ($consumer:ident $($before:tt)*) => {
        $consumer! { $($before)* { KeyspaceSettings
            /// The greatest age of a value, counted from its load, in every level. 30 minutes by
            /// default, and at least 1 ms. More than a hundred years means a hundred years.
            Live ttl: Duration = Duration::from_secs(30 * 60), from Time, set by ttl: Duration;
            /// A ceiling on every lifetime: `ttl`, `absent_ttl`, what `ttl_for` returns, and that of
            /// entries which are stored already. The stale windows come on top. None by default, and
            /// at least 1 ms.
            Live max_ttl: Duration = Duration::MAX, from Ceiling, set by ttl: Duration;
            /// Shortens each lifetime by a random share up to this, so that values loaded together
            /// expire apart. From 0 to below 1; 0.1 by default.
            Live jitter: f64 = 0.1, from Share, set by share: f64;
            /// How long the absence of a row is cached. 60 s by default, and at most `ttl`. Zero is
            /// off.
            Live absent_ttl: Option<Duration> = None, from TimeOrZero, set by ttl: Duration;
            /// How fast this instance writes absences to Redis; the rest stay in L1. 1,000 a second
            /// by default.
            Live absent_rate: Rate = Rate::per_second(1000), from RateSection, set by rate: Rate;
            /// The most values in L1. 100,000 by default, and zero is no L1. Absences have a tenth
            /// as much room of their own.
            Fixed l1_capacity: u64 = 100_000, from u64, set by entries: u64;
            /// The most bytes in L1, counted as encoded or by the `weigher`. 256 MiB by default,
            /// and zero is no L1. An entry counts as at least `l1_max_bytes / l1_capacity`, so if
            /// sizes lie on both sides of that, L1 is full a little before either limit.
            Fixed l1_max_bytes: u64 = 256 << 20, from Size, set by bytes: u64;
            /// How long L1 trusts an entry before it asks Redis again, and so how stale an instance
            /// that is cut off can get. 60 s by default. On a bus it counts only while an instance
            /// is not heard from, and it has no effect on a client that is alone.
            Live l1_ttl: Duration = Duration::from_secs(60), from Time, set by ttl: Duration;
            /// A read refreshes a value in the background when this share of its life is left, or
            /// earlier if its loader is slow. From 0, which is off, to below 1; 0.2 by default.
            ///
            /// By default a read in the last 20% of a value's life returns it and refreshes it in
            /// the background. If the last load was slow, the refresh begins twice that load's time
            /// before the end, but not earlier than half the life for that reason. A key that is
            /// read steadily is thus loaded once per 80% of its lifetime, and one that nobody reads
            /// expires.
            ///
            /// - A refresh looks in Redis first, and takes the value if another instance has
            ///   refreshed it.
            /// - One that fails keeps the value. The next try comes after about 100 ms, doubling up
            ///   to 2 s.
            /// - One that finds the row gone makes the entry absent.
            /// - At most 256 are under way per keyspace and instance. Other keys keep their value,
            ///   and a later read refreshes them.
            Live refresh_ahead: f64 = 0.2, from Share, set by share: f64;
            /// For this long past its lifetime, a value is returned at once and refreshed in the
            /// background. With `Duration::MAX` it never expires in Redis. Off by default.
            Live stale_while_revalidate: Duration = Duration::ZERO, from TimeOrZero,
                set by window: Duration;
            /// For this long past its lifetime, a value stands in for a load that fails or is
            /// refused. Off by default.
            Live stale_if_error: Duration = Duration::ZERO, from TimeOrZero, set by window: Duration;
            /// Returns the stale value when a load has taken this long, and lets the load finish.
            /// It needs `stale_if_error`. Off by default.
            Live soft_timeout: Option<Duration> = None, from OrOff<Time>,
                set by timeout: Duration;
            /// For a loader that reads a replica: every write is repeated as a delete after this
            /// long. Off by default, and at most an hour.
            Fixed replica_lag: Duration = Duration::ZERO, from TimeOrZero, set by lag: Duration;
            /// Cancels a loader that takes longer. 5 s by default.
            Live load_timeout: Duration = Duration::from_secs(5), from Time;
            /// How long a read waits, in all, for another instance's load and for the origin guard.
            /// 5 s by default.
            Live max_wait: Duration = Duration::from_secs(5), from Time, set by wait: Duration;
            /// What a read does when another instance's load outlasts `max_wait`.
            Live after_wait: AfterWait = AfterWait::Load, from AfterWait, set by choice: AfterWait;
            /// A Bloom filter that is older rejects nothing. 24 hours by default.
            Fixed bloom_max_age: Duration = Duration::from_secs(24 * 60 * 60), from Time,
                set by age: Duration;
            /// How many loads one [caller](Keyspace::for_caller) may cause on this instance. Hits
            /// are free. No limit by default.
            Live caller_rate: Option<Rate> = None, from OrOff<RateSection>, set by rate: Rate;
            /// How many loaders may run at once for one [partition](Self::partition_by), on this
            /// instance. Up to 1,000 more wait their turn, for `max_wait`. No limit by default.
            Fixed max_loads_per_partition: Option<usize> = None, from OrOff<usize>,
                set by loads: usize;
            /// Spreads the Redis reads of a hot or pinned key over this many copies, in different
            /// cluster slots. 0 by default, and at most 64.
            ///
            /// With `hot_copies(n)`, a key that is pinned, or read `hot_threshold` times a second
            /// on this instance, is read from one of `n` copies, picked at random. Their slots are
            /// evenly spaced, so choose a multiple of the number of primaries. On three primaries
            /// with six copies and no L1, the busiest serves 34% of one key's reads in place of all
            /// of them (`cargo test -p seawall-tests --test real six_copies -- --nocapture`).
            ///
            /// A copy is filled by a read and lasts at most 2 s, so a cold key has none. Copies cost a
            /// write nothing, and a deploy may change their number. An instance uses none in its
            /// first 2 s, or while it has queued writes.
            Fixed hot_copies: u8 = 0, from u8, set by copies: u8;
            /// The reads a second, on this instance, from which a key is hot. 100 by default.
            Live hot_threshold: u32 = 100, from u32, set by reads_per_second: u32;
            /// The most keys in one call of the batch loader. 500 by default.
            Live max_batch_size: usize = 500, from usize, set by keys: usize;
            /// Holds a load back for this long, to make one batch of the single reads that miss
            /// meanwhile. It needs a `batch_loader`. Off by default.
            ///
            /// A batch that reaches `max_batch_size` leaves at once. Hits, a `get_with` and a read
            /// made by a loader are never held back.
            Live batch_window: Duration = Duration::ZERO, from TimeOrZero, set by window: Duration;
            /// How values are encoded in Redis.
            Fixed codec: Codec = Codec::MessagePack, from Codec, set by codec: Codec;
            /// How values are compressed in Redis. They are not by default.
            Live compression: Compression = Compression::None, from Compression,
                set by compression: Compression;
            /// Raise it when a value changes its meaning. An entry of another version is a miss;
            /// invalidations reach all versions. 0 by default.
            ///
            /// A change of fields or variants has the same effect by itself, if the keyspace has a
            /// loader. That cannot be seen in a struct that has a `flatten` field, in an enum with
            /// serde's `tag` or `untagged`, in a type that is written as text or as a number, or behind a
            /// map key or tuple item that takes only text of a special form.
            ///
            /// The first version to load a key has its entry. While that entry is fresh, another
            /// version keeps its value in a side entry, which counts only as long as the first is
            /// unchanged. So whoever deletes the key, an older release of seawall or a shell script
            /// too, invalidates both. A hit on a side entry takes two round trips, and in a tagged
            /// keyspace it is loaded again when the first entry moves up the tag log. Once the old
            /// release is gone, its entries expire and the new one takes their place.
            Fixed schema_version: u32 = 0, from u32, set by version: u32;
            /// A key that is longer is refused. Text counts as its bytes, a number as its digits, and each part
            /// after the first as one byte more. 1 KiB by default.
            Fixed max_key_bytes: usize = 1 << 10, from Size, set by bytes: usize;
            /// A value that is larger, as encoded, is returned but not cached. 8 MiB by default.
            Live max_value_bytes: usize = 8 << 20, from Size, set by bytes: usize;
            /// Whether it caches; see also [`Keyspace::set_mode`].
            Live mode: Mode = Mode::Normal, from Mode, set by mode: Mode;
            /// The filter's capacity and error rate.
            Fixed bloom: Option<(u64, f64)> = None, from OrOff<BloomSection>;
            /// The share of hits that are verified.
            Live verify: f64 = 0.0, from Share;
        } }
    };
}

pub(crate) use with_keyspace_settings;

with_keyspace_settings!(fields #[derive(Clone, Debug)]);

impl KeyspaceSettings {
    pub(crate) fn absent_ttl(&self) -> Duration {
        self.absent_ttl.unwrap_or(ABSENT_TTL.min(self.ttl))
    }
}
