use std::error::Error as StdError;
use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::Stream;
use seawall_l1::{AnyValue, Front};

use super::keyspace::Keyspace;
use super::typed::{erase, key_ids};
use crate::codec::{Encoding, typed};
use crate::engine::{Instance, KeyspaceEngine};
use crate::error::BoxError;
use crate::key::id_of;
use crate::read::Functions;
use crate::settings::{Blueprint, IsFailure, setters, with_guard_settings, with_keyspace_settings};
use crate::{AfterWait, Breaker, Codec, Compression, Error, Key, Mode, OriginGuard, Rate, Reload};

/// The settings of a [`Keyspace`].
///
/// A protection that cannot change an answer is on by default. One that serves a value past its
/// `ttl` is off until you ask for it. The keyspace's section of the [`Config`](crate::Config)
/// overrides what is set here.
#[must_use]
pub struct KeyspaceBuilder<K, V> {
    instance: Arc<Instance>,
    name: String,
    blueprint: Box<Blueprint>,
    functions: Box<Functions>,
    has_load_timeout: bool,
    types: PhantomData<fn(K) -> V>,
}

impl<K: Key + Clone, V: Send + Sync + 'static> KeyspaceBuilder<K, V> {
    pub(super) fn new(instance: Arc<Instance>, name: String, encoding: Encoding) -> Self {
        let (blueprint, functions) = (Box::default(), Box::new(Functions::new(encoding)));
        Self { instance, name, blueprint, functions, has_load_timeout: false, types: PhantomData }
    }

    /// Reads one row from the origin: `Ok(None)` if there is none.
    ///
    /// It runs outside the caller's task and for other callers too, so it must depend on nothing but
    /// its key, and read committed data. It may read other keys through the cache, and its value
    /// is then invalidated with them. See also [`depends_on`](crate::depends_on) and
    /// [`untracked`](crate::untracked).
    pub fn loader<F, E>(mut self, loader: impl Fn(K) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.functions.loader = Some(Box::new(move |key| {
            let loading = loader(key.typed::<K>().clone());
            Box::pin(async { erase(loading.await) })
        }));
        self
    }

    /// As [`loader`](Self::loader), and each call is given a clone of `state`, such as a pool of connections.
    ///
    /// ```
    /// # #[derive(Clone)] struct Pool;
    /// async fn find_name(pool: Pool, id: u64) -> std::io::Result<Option<String>> { Ok(None) }
    ///
    /// # fn run(client: seawall::Client, pool: Pool) -> Result<(), seawall::Error> {
    /// let names = client.keyspace("name").loader_with(pool.clone(), find_name).build()?;
    /// # Ok(()) }
    /// ```
    pub fn loader_with<S, F, E>(
        self,
        state: S,
        loader: impl Fn(S, K) -> F + Send + Sync + 'static,
    ) -> Self
    where
        S: Clone + Send + Sync + 'static,
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.loader(move |key| loader(state.clone(), key))
    }

    /// As [`batch_loader`](Self::batch_loader), and each call is given a clone of `state`.
    pub fn batch_loader_with<S, F, I, E>(
        self,
        state: S,
        loader: impl Fn(S, Vec<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        S: Clone + Send + Sync + 'static,
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = (K, V)>,
        E: Into<BoxError>,
    {
        self.batch_loader(move |keys| loader(state.clone(), keys))
    }

    /// Reads many rows in one call, which takes one permit from the origin guard. It serves
    /// `get_many`, warm-up and refreshes, and `get` too if there is no [`loader`](Self::loader).
    ///
    /// A key that it leaves out is absent, and one that it returns twice is an error. If it returns
    /// a key that was not asked for, that may be another spelling of one that was, so the keys that
    /// it leaves out are errors.
    ///
    /// | If | Then |
    /// |---|---|
    /// | The loader leaves a key out | It is `Ok(None)`, and is cached as absent |
    /// | The loader returns a key twice | That key is an error |
    /// | The loader returns a key that was not asked for | It is not cached. It may be another spelling of a key that was left out, so those are errors |
    /// | A call of the loader fails, panics or times out | The keys of that call get the error, and the others their values |
    /// | A key is invalidated during the load | That key alone is not stored |
    /// | A shard of a cluster is down | Its keys are loaded, and the others still hit |
    ///
    /// The missing keys are split into calls of at most `max_batch_size` (500). Each call takes one
    /// permit from the origin guard and has one `load_timeout`. Without a `batch_loader`, the plain
    /// `loader` runs for each key, with a permit each. A `get_many` works on 32,768 missing keys at
    /// a time, and all of it has the deadline of one read.
    pub fn batch_loader<F, I, E>(
        mut self,
        loader: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = (K, V)>,
        E: Into<BoxError>,
    {
        self.functions.batch_loader = Some(Box::new(move |keys| {
            let loading = loader(keys.iter().map(|key| key.typed::<K>().clone()).collect());
            Box::pin(async {
                let mut rows = Vec::new();
                for (key, value) in loading.await.map_err(Into::into)? {
                    rows.push((id_of(&key), Arc::new(value) as AnyValue));
                }
                Ok(rows)
            })
        }));
        self
    }

    /// Takes the loader's place for a single key that still has an old value, which it may find
    /// unchanged by an ETag or a version column.
    ///
    /// The value then begins a new life. The first load, a load of a key that Redis no longer holds
    /// and a batch of several keys go to the loaders.
    ///
    /// ```rust,no_run
    /// # use std::time::Duration;
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Page { etag: String }
    /// # async fn fetch(_: u64) -> std::io::Result<Option<Page>> { Ok(None) }
    /// # async fn current_etag(_: u64) -> std::io::Result<Option<String>> { Ok(None) }
    /// # fn run(pages: seawall::KeyspaceBuilder<u64, Page>) -> Result<(), seawall::Error> {
    /// use seawall::Reload;
    ///
    /// let pages = pages
    ///     .stale_while_revalidate(Duration::from_secs(300))
    ///     .loader(fetch)
    ///     .reloader(|id, old| async move {
    ///         if current_etag(id).await?.as_ref() == Some(&old.etag) {
    ///             return Ok(Reload::Unchanged);
    ///         }
    ///         fetch(id).await.map(|page| page.map_or(Reload::Absent, Reload::Changed))
    ///     })
    ///     .build()?;
    /// # Ok(()) }
    /// ```
    pub fn reloader<F, E>(
        mut self,
        reloader: impl Fn(K, Arc<V>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Reload<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.functions.reloader = Some(Box::new(move |key, old| {
            let loading = reloader(key.typed::<K>().clone(), Front::typed_value(old.clone()));
            Box::pin(async {
                Ok(match loading.await.map_err(Into::into)? {
                    Reload::Unchanged => Some(old),
                    Reload::Changed(value) => Some(Arc::new(value) as AnyValue),
                    Reload::Absent => None,
                })
            })
        }));
        self
    }

    /// Gives each value its own lifetime, in place of [`ttl`](Self::ttl). Less than a millisecond
    /// means "return it, and do not cache it". [`max_ttl`](Self::max_ttl) is the ceiling.
    pub fn ttl_for(mut self, ttl_for: impl Fn(&K, &V) -> Duration + Send + Sync + 'static) -> Self {
        self.functions.ttl_for =
            Some(Box::new(move |key, value| ttl_for(key.typed(), typed(value))));
        self
    }

    /// Says how many bytes a value counts for in [`l1_max_bytes`](Self::l1_max_bytes), in place of
    /// its encoded size. It is for values whose heap is far larger than that.
    pub fn weigher(mut self, weigher: impl Fn(&K, &V) -> usize + Send + Sync + 'static) -> Self {
        self.functions.weigher =
            Some(Box::new(move |key, value| weigher(key.typed(), typed(value))));
        self
    }

    /// Gives each entry, an absence too, the tags by which
    /// [`Client::invalidate_tag`](crate::Client::invalidate_tag) finds it. An entry with more than
    /// 256 tags, or one of more than 1 KiB, is not cached.
    ///
    /// The function runs for each load and each `set`.
    ///
    /// # How it works
    ///
    /// The change log numbers every write, and its *tag log* keeps each tag's latest number. A load
    /// notes the log's number before it begins, and its entry is valid while none of its tags has a
    /// higher one. No entry is visited: a void entry stays in Redis until it expires or is replaced.
    /// Each instance mirrors the log's recent end, and asks Redis only about an entry that is older.
    ///
    /// Whenever the log cannot vouch for an entry, the entry is a miss.
    ///
    /// | If | These become misses |
    /// |---|---|
    /// | The log is evicted, deleted or flushed | Every tagged entry in Redis. L1 keeps its own until it next checks them |
    /// | The log's node is down | Every tagged entry in Redis, for as long |
    /// | The log has moved on since the entry was last read | That entry. It counts in `tag_log_misses` |
    /// | A keyspace gets its `tags` function | The entries that were stored without one |
    ///
    /// The tag log keeps the latest 65,536 tags, and about two minutes of them up to 500,000, at about
    /// 120 bytes each. An entry that Redis was asked about is moved to the front of it. An entry that
    /// nobody reads lasts 5 to 11 minutes at 100 different tags a second, whatever its `ttl`. For a
    /// single row, invalidate its key.
    ///
    /// # Cost
    ///
    /// | Call | Round trips | Commands beyond those without tags |
    /// |---|---|---|
    /// | `invalidate_tag`, however many entries have the tag | 1, and the wait for the other instances | One script |
    /// | A hit in L1 | 0 | None |
    /// | A hit in Redis, of one key or a batch | 1 | None |
    /// | The same, for an entry that is older than the instance's mirror | 2 | One script for each key, on the log's node |
    pub fn tags(
        mut self,
        tags: impl Fn(&K, Option<&V>) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        self.functions.tags = Some(Box::new(move |key, value| tags(key.typed(), value.map(typed))));
        self
    }

    /// Answers a read whose load failed or was refused, and that has no stale value. `None`, or
    /// taking longer than `load_timeout`, lets the error stand. Its value is never cached.
    pub fn fallback<F>(mut self, fallback: impl Fn(K, Error) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<V>> + Send + 'static,
    {
        self.functions.fallback = Some(Box::new(move |key, error| {
            let value = fallback(key.typed::<K>().clone(), error);
            Box::pin(async { Some(Arc::new(value.await?) as AnyValue) })
        }));
        self
    }

    /// Says which loader errors mean that the origin is in trouble; by default all do. Any other,
    /// a 403 for example, goes to the caller as [`Rejected`](crate::ErrorKind::Rejected): it does
    /// not count for the breaker, and no stale value or fallback hides it. It can also be set
    /// once, [on the guard](crate::OriginGuardBuilder::is_origin_failure).
    pub fn is_origin_failure(
        mut self,
        is_failure: impl Fn(&(dyn StdError + Send + Sync + 'static)) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.functions.is_origin_failure = Some(IsFailure(Arc::new(is_failure)));
        self
    }

    /// Refuses a malformed key before any I/O, with [`InvalidKey`](crate::ErrorKind::InvalidKey).
    pub fn validate(mut self, is_valid: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.functions.validate = Some(Box::new(move |key| is_valid(key.typed())));
        self
    }

    /// Answers reads of keys that do not exist from a Bloom filter, sized for `capacity` keys and
    /// letting `error_rate` of the others through. It may take up to 128 MiB.
    ///
    /// Build it with [`all_keys`](Self::all_keys) or [`Keyspace::rebuild_bloom`], and
    /// [`invalidate`](Keyspace::invalidate) every new row. Until it is complete, reads pass.
    ///
    /// The filter is a plain Redis bitmap, which needs no module and works on Cluster. It is
    /// asked after L1 and Redis have missed, and a rejection is stored in
    /// neither.
    ///
    /// Each instance has a copy, and a key that the copy knows is loaded without a check. Every
    /// rejection is confirmed in Redis, so a row created on one instance is found on another at
    /// once. That costs one script call, and on a cluster all of a keyspace's calls go to one node.
    /// A client without Redis uses its copy as the filter.
    ///
    /// It rejects only in the [state](crate::FilterState) `Ready`, which Redis decides anew for
    /// each rejection. [`Client::health`](crate::Client::health) follows within about a second.
    /// During a failover, an instance that still reaches the old primary asks the old filter, and
    /// can reject a row that was added on the new one until it has switched over.
    ///
    /// If a new row's write is `Queued`, other instances reject the key until it is replayed. If
    /// the journal overflows, its replay discards the filter, and reads pass until the next build.
    ///
    /// The **audit** looks for rows that were created without `invalidate`: each instance loads at
    /// most one rejected key a second. If the row exists, the read gets it, the key is added,
    /// `stats().filter_misses` grows and a warning is logged. It is an alarm, not a repair: under a
    /// flood it seldom picks the hidden row.
    ///
    /// # While Redis is down
    ///
    /// A key that the copy does not know may be a new row, so it is not rejected. Such keys share
    /// an eighth of `max_concurrent_loads` and of `load_rate`, and never queue. The rest are
    /// refused as `Overloaded`, or as `RateLimited` when real reads have used up the rate. Keys
    /// that the copy knows have the whole guard. An instance that has no copy yet lets every key
    /// through to the guard.
    ///
    /// # Sizing
    ///
    /// | `error_rate` | Bits per key | 1,000,000 keys | Greatest `capacity` |
    /// |---|---|---|---|
    /// | 0.01 | 9.6 | 1.2 MB | 112 million |
    /// | 0.001 | 14.4 | 1.8 MB | 74 million |
    /// | 0.0001 | 19.2 | 2.4 MB | 56 million |
    ///
    /// The limit is 128 MiB. Redis and each instance hold the filter once. During a build, Redis
    /// and the builder hold up to two more.
    ///
    /// `error_rate` is the share of missing keys that pass a full filter. Choose a `capacity` for
    /// the rows that there will be by the next rebuild. Past it, more missing keys pass and still
    /// no real key is refused, and the next build makes room for twice as many. Instances may be
    /// set to different sizes: all use the filter that was built last.
    pub fn bloom(mut self, capacity: u64, error_rate: f64) -> Self {
        self.blueprint.settings.bloom = Some((capacity, error_rate));
        self
    }

    /// Lists every key that the origin has, so that one instance builds the
    /// [`bloom`](Self::bloom) filter at start, after a loss, when it is over capacity, and at half
    /// of `bloom_max_age`.
    ///
    /// The first build, and the first after a flush, waits 3 s for every writer to learn that there
    /// is a filter.
    pub fn all_keys<S, E>(mut self, keys: impl Fn() -> S + Send + Sync + 'static) -> Self
    where
        S: Stream<Item = Result<K, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.functions.all_keys = Some(Arc::new(move || key_ids(keys())));
        self
    }

    /// Shares an origin guard with other keyspaces, in place of `max_concurrent_loads`,
    /// `load_rate`, `breaker` and `target_latency`.
    pub fn guard(mut self, guard: &OriginGuard) -> Self {
        self.blueprint.shared_guard = Some(guard.0.clone());
        self
    }

    /// Keeps tenants apart: keys for which this gives equal values are one *partition*, with a breaker
    /// of its own and at most [`max_loads_per_partition`](Self::max_loads_per_partition) loads. A call
    /// of the batch loader never mixes partitions. A hit does not call it.
    ///
    /// The breaker has the guard's settings, and both limits cover single, batch and background
    /// loads.
    ///
    /// | One tenant's loads | Its reads | The others' reads |
    /// |---|---|---|
    /// | Fail | `BreakerOpen`, until its own probe succeeds | Go on. The guard's breaker counts only a partition's first failure, and none that a loader passes on from its own read |
    /// | Are slow | Queue in the partition: `Overloaded` after `max_wait`, and `QueueFull` beyond 1,000 | Go on, with the rest of the guard. One slow partition does not lower the limit under `target_latency` |
    ///
    /// Partitions whose last load was slow, or whose last two failed, also share a quarter of the guard,
    /// so that many small ones cannot take all of it. A load is slow if it times out, or takes 500 ms and
    /// eight times as long as the keyspace's usual one.
    ///
    /// The guard's limits hold however many tenants fail. Its own breaker opens if at least
    /// `min_calls` partitions begin to fail, and they outnumber the loads that succeed. With fewer
    /// tenants it stays closed and the client counts as healthy, so watch `open_partitions` and the
    /// diagnosis.
    ///
    /// - Keep the cap well below the guard's limit, also when that is a small share of a fleet's
    ///   budget.
    /// - A call of the batch loader never mixes partitions, so a batch over ten tenants is ten
    ///   calls.
    /// - Background loads leave one place of a cap above 1 to callers, and a refresh does not queue
    ///   for one.
    /// - A partition's own breaker loads no keys to test the origin, so 30 of its bad keys in a row open it.
    /// - A warm-up waits for its slowest keys, so warm a slow tenant apart from the others.
    /// - Partitions belong to one keyspace. A tenant that is slow in three keyspaces holds three
    ///   caps.
    /// - A loader's own read may pass a full partition, one at a time, on its loader's permit.
    /// - A partition is forgotten once it has no load and no recent failure. At most 16,384 failing
    ///   ones are remembered: those that were asked for last.
    /// - `health()` and the metrics count the open partitions. They name none, and no log line
    ///   does.
    pub fn partition_by<P: Hash>(
        mut self,
        partition: impl Fn(&K) -> P + Send + Sync + 'static,
    ) -> Self {
        let hasher = RandomState::new();
        self.functions.partition_of =
            Some(Box::new(move |key| hasher.hash_one(partition(key.typed()))));
        self
    }

    /// Checks this share of the hits against the origin, in the background, to find the
    /// `invalidate` that nobody wrote. [`Stats::verified`](crate::Stats::verified) has the results,
    /// and a stale entry is logged and invalidated. From 0, which is off and the default, to 1.
    ///
    /// It needs a `loader` or a `batch_loader`, and loads only while over half of the guard is idle.
    ///
    /// With any share, zero too, this call makes `PartialEq` the comparison. Without it, a share from
    /// a file or an override, and [`Mode::Shadow`], compare what two values serialize to. The order
    /// of a map or a `HashSet` is left aside, except in a `ValueCodec`'s bytes. With Redis, a loaded value is compared as the codec would give
    /// it back.
    pub fn verify(mut self, share: f64) -> Self
    where
        V: PartialEq,
    {
        self.blueprint.settings.verify = share;
        self.functions.is_equal = Some(|a, b| typed::<V>(a) == typed::<V>(b));
        self
    }

    with_keyspace_settings!(setters[blueprint.settings]);
    with_guard_settings!(setters[blueprint.limits]);

    /// Cancels a loader that takes longer. 5 s by default.
    pub fn load_timeout(mut self, timeout: Duration) -> Self {
        (self.blueprint.settings.load_timeout, self.has_load_timeout) = (timeout, true);
        self
    }

    /// For `seawall-tower`: a ceiling on absences that cannot conflict with a short `ttl`, and another default.
    #[cfg(feature = "__layer")]
    #[doc(hidden)]
    pub fn __for_pages(mut self, longest_absence: Duration, load_timeout: Duration) -> Self {
        self.functions.longest_absence = longest_absence;
        if self.has_load_timeout { self } else { self.load_timeout(load_timeout) }
    }

    /// Builds the keyspace, or names the setting that is wrong. It does no I/O.
    pub fn build(self) -> Result<Keyspace<K, V>, Error> {
        let (Self { instance, name, blueprint, functions, .. }, front) =
            (self, Arc::<Front<V>>::default());
        let engine =
            KeyspaceEngine::build(instance, &name, *blueprint, *functions, front.erased())?;
        Ok(Keyspace::new(front, engine))
    }
}

impl<K, V> fmt::Debug for KeyspaceBuilder<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("KeyspaceBuilder");
        debug
            .field("name", &self.name)
            .field("settings", &self.blueprint.settings)
            .finish_non_exhaustive()
    }
}
