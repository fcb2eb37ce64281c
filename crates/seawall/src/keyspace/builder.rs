use std::error::Error as StdError;
use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt};

use super::{Keyspace, KeyspaceInner};
use crate::codec::Encoding;
use crate::config::{Blueprint, SharedGuard};
use crate::error::{BoxError, require};
use crate::instance::Instance;
use crate::read::{Context, Functions, erase};
use crate::settings::{Settings, with_settings};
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
    settings: Settings,
    functions: Functions<K, V>,
    shared_guard: Option<SharedGuard>,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $when:ident $name:ident($value:ident: $type:ty) from $file:ty => $stored:ty = $default:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $value: $type) -> Self {
            self.settings.$name = $value.into();
            self
        }
    )*};
}

impl<K: Key + Clone, V: Send + Sync + 'static> KeyspaceBuilder<K, V> {
    pub(crate) fn new(instance: Arc<Instance>, name: String, encoding: Encoding<V>) -> Self {
        let (settings, functions) = (Settings::default(), Functions::new(encoding));
        Self { instance, name, settings, functions, shared_guard: None }
    }

    /// Reads one row from the origin: `Ok(None)` if there is none.
    ///
    /// It runs in a task of its own and for other callers too, so it must depend on nothing but
    /// its key, and read committed data. It may read other keys through the cache, in that task;
    /// those reads are checked against Redis, so that no invalidated value is stored again.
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
    /// A key that it leaves out is absent, and one that it returns twice is an error. If it returns
    /// a key that was not asked for, that may be another spelling of one that was, so the keys that
    /// it leaves out are errors.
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
    /// means "return it, and do not cache it". [`max_ttl`](Self::max_ttl) is the ceiling.
    pub fn ttl_for(mut self, ttl_for: impl Fn(&K, &V) -> Duration + Send + Sync + 'static) -> Self {
        self.functions.ttl_for = Some(Box::new(ttl_for));
        self
    }

    /// Says how many bytes a value counts for in [`l1_max_bytes`](Self::l1_max_bytes), in place of
    /// its encoded size. It is for values whose heap is far larger than that.
    pub fn weigher(mut self, weigher: impl Fn(&K, &V) -> usize + Send + Sync + 'static) -> Self {
        self.functions.weigher = Some(Box::new(weigher));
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
    /// `load_rate`, `breaker` and `target_latency`.
    pub fn guard(mut self, guard: &OriginGuard) -> Self {
        self.shared_guard = Some(guard.0.clone());
        self
    }

    /// How many loaders may run at once on this instance. 64 by default.
    pub fn max_concurrent_loads(mut self, loads: usize) -> Self {
        self.settings.own_guard.max_concurrent_loads = Some(loads);
        self
    }

    /// How often this instance may call a loader. No limit by default.
    pub fn load_rate(mut self, rate: Rate) -> Self {
        self.settings.own_guard.load_rate = Some(rate);
        self
    }

    /// When this instance stops calling an origin that keeps failing.
    pub fn breaker(mut self, breaker: Breaker) -> Self {
        self.settings.own_guard.breaker = Some(breaker);
        self
    }

    /// Lowers the limit on loads at once while they take longer than this, and raises it again when
    /// they do not. Set it well above the time of a load on an idle origin. Off by default.
    pub fn target_latency(mut self, latency: Duration) -> Self {
        self.settings.own_guard.target_latency = Some(latency);
        self
    }

    /// Keeps tenants apart: keys for which this gives equal values are one *partition*, with a breaker
    /// of its own and at most [`max_loads_per_partition`](Self::max_loads_per_partition) loads. A call
    /// of the batch loader never mixes partitions. A hit does not call it.
    pub fn partition_by<P: Hash>(
        mut self,
        partition: impl Fn(&K) -> P + Send + Sync + 'static,
    ) -> Self {
        let hasher = RandomState::new();
        self.functions.partition_of = Some(Box::new(move |key| hasher.hash_one(partition(key))));
        self
    }

    /// Checks this share of the hits against the origin, in the background, to find the
    /// `invalidate` that nobody wrote. [`Stats::verified`](crate::Stats::verified) has the results,
    /// and a stale entry is logged and invalidated. From 0, which is off and the default, to 1.
    ///
    /// It needs a `loader` or a `batch_loader`, and loads only while over half of the guard is idle.
    ///
    /// With any share, zero too, this call makes `PartialEq` the comparison. Without it, a share from
    /// a file or an override, and [`Mode::Shadow`], take two values for equal if their encodings hold
    /// the same bytes in any order, since the order of a `HashMap` differs from load to load.
    pub fn verify(mut self, share: f64) -> Self
    where
        V: PartialEq,
    {
        self.settings.verify = share;
        self.functions.is_equal = Some(V::eq);
        self
    }

    with_settings!(setters);

    /// Builds the keyspace, or names the setting that is wrong. It does no I/O.
    pub fn build(self) -> Result<Keyspace<K, V>, Error> {
        let name = self.name.clone();
        self.finish().map_err(|error| error.within("keyspace", &name))
    }

    fn finish(self) -> Result<Keyspace<K, V>, Error> {
        let Self { instance, name, settings, functions, shared_guard } = self;
        let (env, command_timeout) =
            (Arc::clone(instance.writer().env()), instance.command_timeout());
        env.check_open()?;
        require(!name.is_empty(), "name", "must not be empty")?;
        let reloads = functions.reloader.is_none() || functions.can_load();
        require(reloads, "reloader", "needs a `loader` or a `batch_loader` for the first load")?;
        let blueprint = Blueprint { settings, provided: functions.provided(), guard: shared_guard };
        let inner = instance.config().build_keyspace(&name, blueprint, |settings, guard| {
            let lists = functions.all_keys.is_none() || settings.bloom.is_some();
            require(lists, "all_keys", "needs `bloom`")?;
            let context = Context::new(name.clone(), env, settings, command_timeout, functions);
            KeyspaceInner::start(Arc::clone(&instance), context, guard)
        })?;
        Ok(Keyspace { local: Arc::clone(inner.local()), inner, caller: None })
    }
}

impl<K, V> fmt::Debug for KeyspaceBuilder<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("KeyspaceBuilder");
        debug.field("name", &self.name).field("settings", &self.settings).finish_non_exhaustive()
    }
}
