#[cfg(feature = "derive")]
pub mod attribute_access;
#[cfg(feature = "__layer")]
pub mod layer_access;

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::marker::PhantomData;
use std::sync::{Arc, LazyLock};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, StreamExt};
use seawall_l1::{AnyValue, Front, Hit, Miss};

use super::invalidator::sealed::Sealed;
use super::typed::{erase, key_ids, lookup_of, lookup_of_hit, value_of};
use crate::answer::Answer;
use crate::codec::typed;
use crate::engine::KeyspaceEngine;
use crate::error::BoxError;
use crate::key::{AnyKey, id_of};
use crate::read::{LocalLevel, OwnLoader, ScopedLoad};
use crate::{Delivery, Error, Invalidator, Key, KeyTarget, Lookup, Mode, Stats, Warm};

static CALLER_HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// One kind of data in the cache: keys `K`, values `V`, a loader and its policies. Clones share it.
///
/// Dropping the future of a read cancels only that caller's wait. Dropping the future of a write
/// that has been polled cancels no invalidation.
pub struct Keyspace<K: Key, V: Send + Sync + 'static> {
    /// The two parts of the engine that a hit needs, which it reaches with one pointer less from here.
    front: Arc<Front<V>>,
    local: Arc<LocalLevel>,
    engine: Arc<KeyspaceEngine>,
    invalidator: Invalidator,
    caller: Option<u64>,
    keys: PhantomData<fn(K)>,
}

impl<K: Key + Clone, V: Send + Sync + 'static> Keyspace<K, V> {
    pub(super) fn new(front: Arc<Front<V>>, engine: Arc<KeyspaceEngine>) -> Self {
        let invalidator =
            Invalidator::new(engine.instance().clone(), engine.context().record.clone());
        Self {
            front,
            local: engine.local().clone(),
            engine,
            invalidator,
            caller: None,
            keys: PhantomData,
        }
    }

    /// Reads through L1 and L2 to the origin. However many ask for a missing key, on however many
    /// instances, it is loaded once.
    ///
    /// `Ok(None)` means that the origin has no such row, and never that something failed.
    ///
    /// # A key under constant writes
    ///
    /// A key that is written faster than it loads cannot be cached, because each write voids the
    /// load that is running. So the instances stop waiting for each other: one that has lost a
    /// lease to a write loads for its own readers, and stores nothing in Redis. That costs each
    /// instance at most one load for each write, and two at a time. A read that finds two running
    /// waits for one of them to end, and shares the next. Only a loader's own reads, and a read
    /// that has waited for all of `max_wait`, start a third.
    ///
    /// If the loads fail or their values cannot be stored, an instance waits for two other
    /// instances in turn and then loads for itself, unless `after_wait` is `fail`.
    #[inline]
    pub async fn get<Q>(&self, key: &Q) -> Result<Option<Arc<V>>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let slow = match self.hit(key) {
            Ok(hit) => return Ok(hit.value),
            Err(miss) => self.read(key.to_owned(), miss, None),
        };
        value_of(slow.await)
    }

    /// As [`get`](Self::get), with a loader for this call. It is called only when a load is due,
    /// in a task of its own, and its result goes to every read that waits for the key. The exception
    /// is an error that [`is_origin_failure`](crate::KeyspaceBuilder::is_origin_failure) excuses, such as
    /// an expired token: only this call gets it, and the other reads run their own loaders.
    ///
    /// It is also called if another read's load on this instance has run for 400 ms and twice as long as the
    /// last one, since that may be waiting for a connection which this caller holds. At most three such
    /// calls run beside one load.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), seawall::Error> {
    /// # let client = seawall::Client::builder("shop").build().await?;
    /// let lengths = client.keyspace::<String, usize>("length").build()?;
    /// let load = || async { Ok::<_, std::io::Error>(Some(5)) };
    /// assert_eq!(lengths.get_with("hello", load).await?.as_deref(), Some(&5));
    /// # Ok(()) }
    /// ```
    pub async fn get_with<Q, F, E>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Option<Arc<V>>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let slow = match self.hit(key) {
            Ok(hit) => return Ok(hit.value),
            Err(miss) => {
                let loader = OwnLoader::new(Box::pin(async { erase(loader().await) }));
                self.read(key.to_owned(), miss, Some(loader))
            }
        };
        value_of(slow.await)
    }

    /// As [`get_with`](Self::get_with), with a loader that may borrow, because it runs in the
    /// caller's own task. If that caller is dropped or its loader panics, a read that waits for the
    /// key takes over with its own loader.
    ///
    /// The loader cannot outlive the call. So the one read that finds a value due for a refresh waits
    /// for that refresh, while the others are served. For the same reason `soft_timeout` does not
    /// apply to the read that runs the loader.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), seawall::Error> {
    /// # let client = seawall::Client::builder("shop").build().await?;
    /// let (lengths, word) = (client.keyspace::<String, usize>("length").build()?, String::from("hi"));
    /// let length = lengths.get_scoped(&word, async || std::io::Result::Ok(Some(word.len()))).await?;
    /// assert_eq!(length.as_deref(), Some(&2));
    /// # Ok(()) }
    /// ```
    pub async fn get_scoped<Q, F, E>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> F,
    ) -> Result<Option<Arc<V>>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
        F: Future<Output = Result<Option<V>, E>>,
        E: Into<BoxError>,
    {
        let slow = match self.hit(key) {
            Ok(hit) => return Ok(hit.value),
            Err(miss) => {
                let (load, stand_in) = ScopedLoad::new();
                let read = self.read(key.to_owned(), miss, Some(stand_in));
                Box::pin(load.serve(read, async { erase(loader().await) }))
            }
        };
        value_of(slow.await)
    }

    /// As [`get`](Self::get), and says where the answer came from and whether it is stale.
    pub async fn lookup<Q>(&self, key: &Q) -> Result<Lookup<V>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let slow = match self.hit(key) {
            Ok(hit) => return Ok(lookup_of_hit(hit)),
            Err(miss) => self.read(key.to_owned(), miss, None),
        };
        Ok(lookup_of(slow.await?))
    }

    /// What a read would get without waiting for the origin, or `None` if that is nothing. It
    /// loads nothing and stores nothing.
    pub async fn peek<Q>(&self, key: &Q) -> Result<Option<Lookup<V>>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        Ok(self.engine.reads().peek(AnyKey::new(key.to_owned())).await?.map(lookup_of))
    }

    /// Reads many keys: L1, then one round trip per Redis node, then the
    /// [`batch_loader`](crate::KeyspaceBuilder::batch_loader) for what is still missing. There is one
    /// result for each key, in order.
    ///
    /// A key that is asked for twice is loaded once, and one that another read is loading, on any
    /// instance, is waited for and left out of the query. Batches that overlap cannot deadlock, in
    /// whatever order they name their keys.
    ///
    /// # Cost
    ///
    /// A cluster's nodes are asked at the same time, each for its own keys.
    ///
    /// | Call | Round trips per node | Commands for *n* keys |
    /// |---|---|---|
    /// | `get_many`, all in L1 | 0 | None |
    /// | `get_many`, all in Redis | 1 | An `MGET` for each 8 keys, or 64 after 1,000 values in a row of up to 4 KiB; *n* `GET`s on a Cluster, or if values are large |
    /// | `get_many`, none cached | 2 before the loader, and 1 after the caller has its answer | The same, *n* scripts that take the leases, *n* that store |
    /// | `invalidate_many` | 2 for each 512 keys | *n* `DEL`s, and one script for each 512. Then it waits for the other instances, once |
    ///
    /// A pipeline has at most 512 commands or about 2 MiB, and a larger read takes one more round
    /// trip for each pipeline on a node. A keyspace's first has at most 128 keys, because their
    /// size is unknown. Redis can serve other clients between the commands. A Bloom filter and
    /// hot copies add their own.
    pub fn get_many<'k, Q>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> impl Future<Output = Vec<Result<Option<Arc<V>>, Error>>> + Send
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        self.read_many(keys.into_iter().map(Q::to_owned).collect())
    }

    /// As [`get_many`](Self::get_many), and gives only the rows that exist, in order, or the first error.
    pub fn get_existing<'k, Q>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> impl Future<Output = Result<Vec<Arc<V>>, Error>> + Send
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        self.get_many(keys).map(|all| all.into_iter().filter_map(Result::transpose).collect())
    }

    /// Invalidates the key and, where that is safe, caches `value` in its place.
    ///
    /// Two `set`s can arrive in the other order than their commits. So in a keyspace with a loader it
    /// only invalidates if the key or one of the value's tags was written in the last 30 s. Without a
    /// loader the cache has the only copy, and the last `set` to arrive wins.
    ///
    /// It always only invalidates where loaded values have dependencies, which `value` would lack.
    pub async fn set<Q>(&self, key: &Q, value: V) -> Result<Delivery, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        self.engine.set(AnyKey::new(key.to_owned()), Arc::new(value)).await
    }

    /// Removes the key from every level and every instance, and voids loads of it that are
    /// running. It is for a commit that has been made, of a new row too. A crash before the call
    /// leaves the old value, which an [`Intent`](crate::Intent) prevents.
    ///
    /// Once it has returned `Confirmed`, every read on every instance sees the write, unless its answer is
    /// [unchecked](Lookup::is_unchecked). See [`Consistency`](crate::Consistency).
    pub async fn invalidate<Q>(&self, key: &Q) -> Result<Delivery, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        self.invalidator.invalidate(key).await
    }

    /// Removes the key's value only if `predicate` accepts it, as for a token that an upstream has
    /// rejected. A newer value stays, and so does a load that is running. However many callers reject
    /// the same value and read again, they share one load.
    ///
    /// It is no substitute for [`invalidate`](Self::invalidate) after a write, which must void a
    /// running load. Other instances drop the key from L1, unless the keyspace is local. If the delivery is `Queued`,
    /// the replay is an ordinary invalidation, which can cost one more load.
    pub async fn invalidate_if<Q>(
        &self,
        key: &Q,
        predicate: impl Fn(&V) -> bool + Send + Sync + 'static,
    ) -> Result<Delivery, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let predicate = Box::new(move |value: &AnyValue| predicate(typed(value)));
        self.engine.invalidate_if(id_of(key), predicate).await
    }

    /// [Invalidates](Self::invalidate) many keys, with one round trip per node and one to the log for
    /// each 512 of them. It is `Confirmed` if all are.
    pub fn invalidate_many<'k, Q>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> impl Future<Output = Result<Delivery, Error>> + Send
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        self.invalidator.invalidate_many(keys)
    }

    /// Runs a database write inside an [`Intent`](crate::Intent) for the key, as
    /// [`Changes::after`](crate::Changes::after) does. Neither a dropped request nor a crash can then
    /// leave the old value. It invalidates whatever the write returns.
    ///
    /// At most 10,000 such writes run at once. One that is dropped while it waits for its turn never starts.
    ///
    /// The write may invalidate other keys too, even while the client shuts down. The call fails only if
    /// [`begin`](crate::Changes::begin) would, and then the write was not started, or if its runtime stops.
    pub async fn invalidate_after<Q, T: Send + 'static>(
        &self,
        key: &Q,
        write: impl Future<Output = T> + Send + 'static,
    ) -> Result<(T, Delivery), Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        self.invalidator.invalidate_after(key, write).await
    }

    /// Invalidates the whole keyspace, running loads included, in constant time. Redis frees the
    /// old entries as they expire or are replaced.
    pub async fn clear(&self) -> Result<Delivery, Error> {
        self.invalidator.clear().await
    }

    /// Builds the [Bloom filter](crate::KeyspaceBuilder::bloom) from every key that the origin has,
    /// beside the live one, and swaps it in. Returns the number of keys.
    ///
    /// `keys` is called once every write also reaches the new filter, so start the query inside
    /// it. If the stream fails or the future is dropped, the live filter stays.
    ///
    /// Run the query on the primary database: a replica that lags can leave out a row for good.
    /// Deleted rows leave the filter only by a rebuild.
    pub async fn rebuild_bloom<S, E>(&self, keys: impl FnOnce() -> S + Send) -> Result<u64, Error>
    where
        S: Stream<Item = Result<K, E>> + Send,
        E: Into<BoxError>,
    {
        self.engine.filter_builder()?.rebuild(Box::new(|| key_ids(keys()))).await
    }

    /// Loads the keys that are not cached yet, behind the callers' loads. Await it to run it.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), seawall::Error> {
    /// # let client = seawall::Client::builder("shop").build().await?;
    /// # let load = |id: u64| async move { Ok::<_, std::io::Error>(Some(id)) };
    /// # let products = client.keyspace::<u64, u64>("product").loader(load).build()?;
    /// let summary = products.warm(1..=100).concurrency(4).await;
    /// assert_eq!((summary.progress.loaded, summary.failures.len()), (100, 0));
    /// # Ok(()) }
    /// ```
    ///
    /// It uses the `batch_loader` if there is one, and `jitter` spreads the expiries. A key that is
    /// cached and not yet due is skipped. So is one that another instance is loading, which is how
    /// instances that warm the same keys load each once; a failure then shows only in that
    /// instance's summary. A key that gets no permit within `max_wait` is a failure, so under a low
    /// `load_rate`, lower the concurrency.
    pub fn warm<'a>(
        &self,
        keys: impl IntoIterator<Item = K, IntoIter: Send + 'a>,
    ) -> Warm<'a, K, V> {
        self.warm_stream(futures_util::stream::iter(keys))
    }

    /// As [`warm`](Self::warm), from a stream.
    pub fn warm_stream<'a>(&self, keys: impl Stream<Item = K> + Send + 'a) -> Warm<'a, K, V> {
        Warm::new(&self.engine, Box::pin(keys.map(AnyKey::new)))
    }

    /// Keeps the key loaded whether or not anyone reads it, and loads it again after an
    /// invalidation or a flush. A keyspace can have 10,000 pins.
    ///
    /// It is refreshed in the last 20% of its life, or earlier if `refresh_ahead` says so. It is
    /// loaded again at once after an invalidation or a `clear`, and within about a second of a
    /// flush, an eviction or the invalidation of one of its tags. Each pin costs its instance one
    /// `GET` a second.
    pub fn pin<Q>(&self, key: &Q) -> Result<(), Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        self.engine.pin(AnyKey::new(key.to_owned()))
    }

    /// Lets a [pinned](Self::pin) key expire like any other.
    pub fn unpin<Q>(&self, key: &Q)
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        self.engine.unpin(&id_of(key));
    }

    /// A handle whose loads count against the [`caller_rate`](crate::KeyspaceBuilder::caller_rate) of
    /// this caller: an address, a user or a tenant.
    ///
    /// Each key that is loaded counts; hits and the Bloom filter's rejections are free. A read that
    /// joined a refused caller's load goes on under its own rate. The 100,000 heaviest callers are
    /// remembered.
    pub fn for_caller(&self, id: impl Hash) -> Self {
        Self { caller: Some(CALLER_HASHER.hash_one(id)), ..self.clone() }
    }

    /// Changes the mode on this instance, until the next call or until
    /// [`reconfigure`](crate::Client::reconfigure) brings another `mode` than the configuration had.
    /// An override of the mode comes first while it lasts.
    pub fn set_mode(&self, mode: Mode) {
        self.engine.set_mode(mode);
    }

    /// This instance's counts for the keyspace.
    pub fn stats(&self) -> Stats {
        self.local.stats()
    }

    async fn read_many(&self, keys: Vec<K>) -> Vec<Result<Option<Arc<V>>, Error>> {
        let (mut results, mut keys) = (Vec::with_capacity(keys.len()), keys.into_iter());
        let mut next_miss = || loop {
            let key = keys.next()?;
            match self.hit(&key) {
                Ok(hit) => results.push(Ok(hit.value)),
                Err(miss) => {
                    results.push(Ok(None));
                    return Some((results.len() - 1, AnyKey::new(key), miss));
                }
            }
        };
        for (place, answer) in self.engine.reads().read_many(&mut next_miss, self.caller).await {
            results[place] = value_of(answer);
        }
        results
    }

    #[inline(always)]
    fn hit(&self, key: &(impl Key + ?Sized)) -> Result<Hit<V>, Miss> {
        self.local.hit(&self.front, key)
    }

    #[inline(never)]
    fn read(
        &self,
        key: K,
        miss: Miss,
        loader: Option<OwnLoader>,
    ) -> BoxFuture<'_, Result<Answer, Error>> {
        self.engine.reads().read(AnyKey::new(key), miss, loader, self.caller)
    }
}

impl<K: Key, V: Send + Sync + 'static> Clone for Keyspace<K, V> {
    fn clone(&self) -> Self {
        Self {
            front: Arc::clone(&self.front),
            local: Arc::clone(&self.local),
            engine: Arc::clone(&self.engine),
            invalidator: self.invalidator.clone(),
            caller: self.caller,
            keys: PhantomData,
        }
    }
}

impl<K: Key, V: Send + Sync + 'static> fmt::Debug for Keyspace<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyspace")
            .field("name", &self.engine.context().name)
            .finish_non_exhaustive()
    }
}

impl<K: Key + Clone, V: Send + Sync + 'static, Q: ToOwned<Owned = K> + ?Sized> KeyTarget<Q>
    for Keyspace<K, V>
{
}

impl<K: Key + Clone, V: Send + Sync + 'static> Sealed for Keyspace<K, V> {
    fn as_invalidator(&self) -> &Invalidator {
        &self.invalidator
    }
}
