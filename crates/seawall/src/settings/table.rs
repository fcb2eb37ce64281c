//! The one table of a keyspace's plain settings.
//!
//! A row reads `When name(argument: Type) from TypeInAFile => StoredType = default`. The fields of
//! `Settings`, the builder's methods, the keys of a configuration file and of an override, and
//! which of them can change in a running client, are all made from it.

/// Passes the table to another macro.
macro_rules! with_settings {
    ($consumer:ident) => {
        $consumer! {
            /// The greatest age of a value, counted from its load, in every level. 30 minutes by
            /// default, and at least 1 ms. More than a hundred years means a hundred years.
            AnyTime ttl(ttl: Duration) from Time => Duration = Duration::from_secs(30 * 60);
            /// A ceiling on every lifetime: `ttl`, `absent_ttl`, what `ttl_for` returns, and that of
            /// entries which are stored already. The stale windows come on top. None by default, and
            /// at least 1 ms.
            AnyTime max_ttl(ttl: Duration) from Time => Duration = Duration::MAX;
            /// Shortens each lifetime by a random share up to this, so that values loaded together
            /// expire apart. From 0 to below 1; 0.1 by default.
            AnyTime jitter(share: f64) from f64 => f64 = 0.1;
            /// How long the absence of a row is cached. 60 s by default, and at most `ttl`. Zero is
            /// off.
            AnyTime absent_ttl(ttl: Duration) from Time => Option<Duration> = None;
            /// How fast this instance writes absences to Redis; the rest stay in L1. 1,000 a second
            /// by default.
            AnyTime absent_rate(rate: Rate) from RateSection => Rate = Rate::per_second(1000);
            /// The most values in L1. 100,000 by default, and zero is no L1. Absences have a tenth
            /// as much room of their own.
            AtStart l1_capacity(entries: u64) from u64 => u64 = 100_000;
            /// The most bytes in L1, counted as encoded or by the `weigher`. 256 MiB by default,
            /// and zero is no L1.
            AtStart l1_max_bytes(bytes: u64) from Size => u64 = 256 << 20;
            /// How long L1 trusts an entry before it asks Redis again, and so how stale an instance
            /// that is cut off can get. 60 s by default. It has no effect without Redis.
            AnyTime l1_ttl(ttl: Duration) from Time => Duration = Duration::from_secs(60);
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
            AnyTime refresh_ahead(share: f64) from f64 => f64 = 0.2;
            /// For this long past its lifetime, a value is returned at once and refreshed in the
            /// background. With `Duration::MAX` it never expires in Redis. Off by default.
            AnyTime stale_while_revalidate(window: Duration) from Time => Duration = Duration::ZERO;
            /// For this long past its lifetime, a value stands in for a load that fails or is
            /// refused. Off by default.
            AnyTime stale_if_error(window: Duration) from Time => Duration = Duration::ZERO;
            /// Returns the stale value when a load has taken this long, and lets the load finish.
            /// It needs `stale_if_error`. Off by default.
            AnyTime soft_timeout(timeout: Duration) from Time => Option<Duration> = None;
            /// For a loader that reads a replica: every write is repeated as a delete after this
            /// long. Off by default, and at most an hour.
            AtStart replica_lag(lag: Duration) from Time => Duration = Duration::ZERO;
            /// Cancels a loader that takes longer. 5 s by default.
            AnyTime load_timeout(timeout: Duration) from Time => Duration = Duration::from_secs(5);
            /// How long a read waits, in all, for another instance's load and for the origin guard.
            /// 5 s by default.
            AnyTime max_wait(wait: Duration) from Time => Duration = Duration::from_secs(5);
            /// What a read does when another instance's load outlasts `max_wait`.
            AnyTime after_wait(choice: AfterWait) from AfterWait => AfterWait = AfterWait::Load;
            /// A Bloom filter that is older rejects nothing. 24 hours by default.
            AtStart bloom_max_age(age: Duration) from Time => Duration = Duration::from_secs(24 * 60 * 60);
            /// How many loads one [caller](Keyspace::for_caller) may cause on this instance. Hits
            /// are free. No limit by default.
            AnyTime caller_rate(rate: Rate) from RateSection => Option<Rate> = None;
            /// How many loaders may run at once for one [partition](Self::partition_by), on this
            /// instance. Up to 1,000 more wait their turn, for `max_wait`. No limit by default.
            AtStart max_loads_per_partition(loads: usize) from usize => Option<usize> = None;
            /// Spreads the Redis reads of a hot or pinned key over this many copies, in different
            /// cluster slots. Every write then deletes as many keys more. 0 by default, and at most
            /// 64.
            ///
            /// With `hot_copies(n)`, a key that is pinned, or read `hot_threshold` times a second
            /// on this instance, is read from one of `n` copies, picked at random. Their slots are
            /// evenly spaced, so choose a multiple of the number of primaries. On three primaries
            /// with six copies and no L1, the busiest serves 34% of one key's reads in place of all
            /// of them (`cargo test -p seawall-tests --test breakdown six_copies -- --nocapture`).
            ///
            /// - A copy is filled by a read and lasts at most 2 s. A cold key has none.
            /// - Every write to the keyspace deletes `n` more Redis keys, since the writer cannot
            ///   know what is hot elsewhere. It returns only when they are gone.
            /// - Writers learn `n` from Redis and need no setting, so a deploy may change it.
            ///   Readers use a new `n` after 3 s, when every writer knows it.
            AtStart hot_copies(copies: u8) from u8 => u8 = 0;
            /// The reads a second, on this instance, from which a key is hot. 100 by default.
            AnyTime hot_threshold(reads_per_second: u32) from u32 => u32 = 100;
            /// The most keys in one call of the batch loader. 500 by default.
            AnyTime max_batch_size(keys: usize) from usize => usize = 500;
            /// Holds a load back for this long, to make one batch of the single reads that miss
            /// meanwhile. It needs a `batch_loader`. Off by default.
            ///
            /// A batch that reaches `max_batch_size` leaves at once. Hits, a `get_with` and a read
            /// made by a loader are never held back.
            AnyTime batch_window(window: Duration) from Time => Duration = Duration::ZERO;
            /// How values are encoded in Redis.
            AtStart codec(codec: Codec) from Codec => Codec = Codec::MessagePack;
            /// How values are compressed in Redis. They are not by default.
            AnyTime compression(compression: Compression) from Compression => Compression = Compression::None;
            /// Raise it when old entries must not be read as the new type. An entry of another
            /// version is a miss; invalidations reach all versions. 0 by default.
            ///
            /// The first version to load a key has its entry. While that entry is fresh, another
            /// version keeps its value in a side entry, which counts only as long as the first is
            /// unchanged. So whoever deletes the key, an older release of seawall or a shell script
            /// too, invalidates both. A hit on a side entry takes two round trips, and in a tagged
            /// keyspace it is loaded again when the first entry moves up the tag log. Once the old
            /// release is gone, its entries expire and the new one takes their place.
            AtStart schema_version(version: u32) from u32 => u32 = 0;
            /// A key that is longer, as written in Redis, is refused. 1 KiB by default.
            AtStart max_key_bytes(bytes: usize) from Size => usize = 1 << 10;
            /// A value that is larger, as encoded, is returned but not cached. 8 MiB by default.
            AnyTime max_value_bytes(bytes: usize) from Size => usize = 8 << 20;
            /// Whether it caches; see also [`Keyspace::set_mode`].
            AnyTime mode(mode: Mode) from Mode => Mode = Mode::Normal;
        }
    };
}

pub(crate) use with_settings;
