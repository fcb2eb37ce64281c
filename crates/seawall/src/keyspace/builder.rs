use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt};

use super::loader::{Functions, erase};
use super::settings::Settings;
use super::{Core, Keyspace};
use crate::client::Hub;
use crate::error::{BoxError, require};
use crate::guard::Limits;
use crate::{AfterWait, Breaker, Codec, Error, Key, Mode, OriginGuard, Rate, Reload, Value};

/// The settings of a [`Keyspace`].
///
/// A protection that cannot change an answer is on by default. One that serves a value past its
/// `ttl` is off until you ask for it. The keyspace's section of the [`Config`](crate::Config)
/// overrides what is set here.
#[must_use]
pub struct KeyspaceBuilder<K, V> {
    hub: Arc<Hub>,
    name: String,
    settings: Settings,
    functions: Functions<K, V>,
    shared_guard: Option<OriginGuard>,
}

/// A method that sets the setting of the same name.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident($value:ident: $type:ty) $(in $part:ident)?;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $value: $type) -> Self {
            self.settings$(.$part)?.$name = $value.into();
            self
        }
    )*};
}

impl<K: Key + Clone, V: Value> KeyspaceBuilder<K, V> {
    pub(crate) fn new(hub: Arc<Hub>, name: String) -> Self {
        let (settings, functions) = Default::default();
        Self { hub, name, settings, functions, shared_guard: None }
    }

    /// Reads one row from the origin: `Ok(None)` if there is none.
    ///
    /// It runs in a task of its own and for other callers too, so it must depend on nothing but
    /// its key, and read committed data. It may read other keys through the cache.
    pub fn loader<F, E>(mut self, loader: impl Fn(K) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.functions.loader = Some(Arc::new(move |key| erase(loader(key))));
        self
    }

    /// Reads many rows in one call, which takes one permit from the origin guard. It serves
    /// `get_many`, warm-up and refreshes, and `get` too if there is no [`loader`](Self::loader).
    ///
    /// A key that it leaves out is absent, one that it returns twice is an error, and one that was
    /// not asked for is ignored.
    pub fn batch_loader<F, I, E>(
        mut self,
        loader: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = (K, V)>,
        E: Into<BoxError>,
    {
        let collected = move |keys| erase(loader(keys).map(|rows| rows.map(Vec::from_iter)));
        self.functions.batch_loader = Some(Arc::new(collected));
        self
    }

    /// Takes the loader's place for a single key that still has an old value, which it may find
    /// unchanged by an ETag or a version column.
    pub fn reloader<F, E>(
        mut self,
        reloader: impl Fn(K, Arc<V>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Reload<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.functions.reloader = Some(Arc::new(move |key, old| erase(reloader(key, old))));
        self
    }

    /// Gives each value its own lifetime, in place of [`ttl`](Self::ttl). Less than a millisecond
    /// means "return it, and do not cache it".
    pub fn ttl_for(mut self, ttl_for: impl Fn(&K, &V) -> Duration + Send + Sync + 'static) -> Self {
        self.functions.ttl_for = Some(Box::new(ttl_for));
        self
    }

    /// Gives each entry, an absence too, the tags by which
    /// [`Client::invalidate_tag`](crate::Client::invalidate_tag) finds it. An entry with more than
    /// 256 tags, or one of more than 1 KiB, is not cached.
    pub fn tags(
        mut self,
        tags: impl Fn(&K, Option<&V>) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        self.functions.tags = Some(Box::new(tags));
        self
    }

    /// Answers a read whose load failed or was refused, and that has no stale value. `None`, or
    /// taking longer than `load_timeout`, lets the error stand. Its value is never cached.
    pub fn fallback<F>(mut self, fallback: impl Fn(K, Error) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<V>> + Send + 'static,
    {
        self.functions.fallback = Some(Box::new(move |key, error| fallback(key, error).boxed()));
        self
    }

    /// Says which loader errors mean that the origin is in trouble; by default all do. Any other,
    /// a 403 for example, goes to the caller as [`Rejected`](crate::ErrorKind::Rejected): it does
    /// not count for the breaker, and no stale value or fallback hides it.
    pub fn is_origin_failure(
        mut self,
        is_failure: impl Fn(&(dyn StdError + Send + Sync + 'static)) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.functions.is_origin_failure = Some(Box::new(is_failure));
        self
    }

    /// Refuses a malformed key before any I/O, with [`InvalidKey`](crate::ErrorKind::InvalidKey).
    pub fn validate(mut self, is_valid: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.functions.validate = Some(Box::new(is_valid));
        self
    }

    /// Answers reads of keys that do not exist from a Bloom filter, sized for `capacity` keys and
    /// letting `error_rate` of the others through. It may take up to 128 MiB.
    ///
    /// Build it with [`all_keys`](Self::all_keys) or [`Keyspace::rebuild_bloom`], and
    /// [`invalidate`](Keyspace::invalidate) every new row. Until it is complete, reads pass.
    pub fn bloom(mut self, capacity: u64, error_rate: f64) -> Self {
        self.settings.bloom = Some((capacity, error_rate));
        self
    }

    /// Lists every key that the origin has, so that one instance builds the
    /// [`bloom`](Self::bloom) filter at start, after a loss, when it is over capacity, and at half
    /// of `bloom_max_age`.
    pub fn all_keys<S, E>(mut self, keys: impl Fn() -> S + Send + Sync + 'static) -> Self
    where
        S: Stream<Item = Result<K, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let boxed = move || keys().map(|key| key.map_err(Into::into)).boxed();
        self.functions.all_keys = Some(Box::new(boxed));
        self
    }

    /// Shares an origin guard with other keyspaces, in place of `max_concurrent_loads`,
    /// `load_rate` and `breaker`.
    pub fn guard(mut self, guard: &OriginGuard) -> Self {
        self.shared_guard = Some(guard.clone());
        self
    }

    settings! {
        /// The greatest age of a value, counted from its load, in every level. 30 minutes by
        /// default, and at least 1 ms. More than a hundred years means a hundred years.
        ttl(ttl: Duration);
        /// Shortens each lifetime by a random share up to this, so that values loaded together
        /// expire apart. From 0 to below 1; 0.1 by default.
        jitter(share: f64);
        /// How long the absence of a row is cached. 60 s by default, and at most `ttl`. Zero is off.
        absent_ttl(ttl: Duration);
        /// How fast this instance writes absences to Redis; the rest stay in L1. 1,000 a second by
        /// default.
        absent_rate(rate: Rate);
        /// The most values in L1. 100,000 by default, and zero is no L1. Absences have a tenth as
        /// much room of their own.
        l1_capacity(entries: u64);
        /// The most bytes in L1, counted as encoded. 256 MiB by default, and zero is no L1.
        l1_max_bytes(bytes: u64);
        /// How long L1 trusts an entry before it asks Redis again, and so how stale an instance
        /// that is cut off can get. 60 s by default. It has no effect without Redis.
        l1_ttl(ttl: Duration);
        /// A read renews a value in the background when this share of its life is left, or earlier
        /// if its loader is slow. From 0, which is off, to below 1; 0.2 by default.
        refresh_ahead(share: f64);
        /// For this long past its lifetime, a value is returned at once and renewed in the
        /// background. With `Duration::MAX` it never expires in Redis. Off by default.
        stale_while_revalidate(window: Duration);
        /// For this long past its lifetime, a value stands in for a load that fails or is refused.
        /// Off by default.
        stale_if_error(window: Duration);
        /// Returns the stale value when a load has taken this long, and lets the load finish. It
        /// needs `stale_if_error`. Off by default.
        soft_timeout(timeout: Duration);
        /// For a loader that reads a replica: every write is repeated as a delete after this long.
        /// Off by default, and at most an hour.
        replica_lag(lag: Duration);
        /// Cancels a loader that takes longer. 5 s by default.
        load_timeout(timeout: Duration);
        /// How long a read waits, in all, for another instance's load and for the origin guard. 5 s
        /// by default.
        max_wait(wait: Duration);
        /// What a read does when another instance's load outlasts `max_wait`.
        after_wait(choice: AfterWait);
        /// How many loaders may run at once on this instance. 64 by default.
        max_concurrent_loads(loads: usize) in own_guard;
        /// How often this instance may call a loader. No limit by default.
        load_rate(rate: Rate) in own_guard;
        /// When this instance stops calling an origin that keeps failing.
        breaker(breaker: Breaker) in own_guard;
        /// A Bloom filter that is older rejects nothing. 24 hours by default.
        bloom_max_age(age: Duration);
        /// How many loads one [caller](Keyspace::for_caller) may cause on this instance. Hits are
        /// free. No limit by default.
        caller_rate(rate: Rate);
        /// Spreads the Redis reads of a hot or pinned key over this many copies, in different
        /// cluster slots. Every write then deletes as many keys more. 0 by default, and at most 64.
        hot_copies(copies: u8);
        /// The reads a second, on this instance, from which a key is hot. 100 by default.
        hot_threshold(reads_per_second: u32);
        /// The most keys in one call of the batch loader. 500 by default.
        max_batch_size(keys: usize);
        /// Holds a load back for this long, to make one batch of the single reads that miss
        /// meanwhile. It needs a `batch_loader`. Off by default.
        batch_window(window: Duration);
        /// How values are encoded in Redis.
        codec(codec: Codec);
        /// Raise it when old entries must not be read as the new type. An entry of another version
        /// is a miss; invalidations reach all versions. 0 by default.
        schema_version(version: u32);
        /// A key that is longer, as written in Redis, is refused. 1 KiB by default.
        max_key_bytes(bytes: usize);
        /// A value that is larger, as encoded, is returned but not cached. 8 MiB by default.
        max_value_bytes(bytes: usize);
        /// The mode to start in; see [`Keyspace::set_mode`].
        mode(mode: Mode);
    }

    /// Builds the keyspace, or names the setting that is wrong. It does no I/O.
    pub fn build(self) -> Result<Keyspace<K, V>, Error> {
        let name = self.name.clone();
        let named = |error: Error| Error::new(error.kind(), format!("keyspace `{name}`: {error}"));
        self.finish().map_err(named)
    }

    fn finish(self) -> Result<Keyspace<K, V>, Error> {
        let Self { hub, name, mut settings, functions, shared_guard } = self;
        hub.check_open()?;
        require(!name.is_empty(), "name", "must not be empty")?;
        let shared_guard = hub.sections.configure(&name, &mut settings)?.or(shared_guard);
        settings.check()?;
        require(
            functions.all_keys.is_none() || settings.bloom.is_some(),
            "all_keys",
            "needs `bloom`",
        )?;
        let batches = settings.batch_window.is_zero() || functions.batch_loader.is_some();
        require(batches, "batch_window", "needs a `batch_loader`")?;
        let reloads = functions.reloader.is_none() || functions.can_load();
        require(reloads, "reloader", "needs a `loader` or a `batch_loader` for the first load")?;
        let guard = match shared_guard {
            None => settings.own_guard.build()?,
            Some(guard) if settings.own_guard == Limits::default() => guard,
            Some(_) => {
                let problem =
                    "is shared: set `max_concurrent_loads`, `load_rate` and `breaker` on it";
                return Err(Error::setting("guard", problem));
            }
        };
        let (core, tasks) = Core::start(hub, name, settings, functions, guard.0)?;
        crate::diagnosis::watch(&core.hub, Arc::clone(&core) as _);
        Ok(Keyspace { core, caller: None, tasks: Arc::new(tasks) })
    }
}

impl<K, V> fmt::Debug for KeyspaceBuilder<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("KeyspaceBuilder");
        debug.field("name", &self.name).field("settings", &self.settings).finish_non_exhaustive()
    }
}
