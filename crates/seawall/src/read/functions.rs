//! The user's functions, with their types erased.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::codec::Encoding;
use crate::error::BoxError;
use crate::key::id_of;
use crate::settings::Provided;
use crate::{Error, ErrorKind, Key, Reload, ThreadSafe};

pub(crate) type Loading<T> = BoxFuture<'static, Result<T, BoxError>>;
/// What a loader call found for one of its keys.
pub(crate) type Loaded<V> = Result<Option<Arc<V>>, Error>;

type Loader<K, T> = Arc<dyn Fn(K) -> Loading<T> + Send + Sync>;
type BatchLoader<K, V> = Loader<Vec<K>, Vec<(K, V)>>;
type Reloader<K, V> = Arc<dyn Fn(K, Arc<V>) -> Loading<Reload<V>> + Send + Sync>;
type Fallback<K, V> = Box<dyn Fn(K, Error) -> BoxFuture<'static, Option<V>> + Send + Sync>;
type TtlFor<K, V> = Box<dyn Fn(&K, &V) -> Duration + Send + Sync>;
type Weigher<K, V> = Box<dyn Fn(&K, &V) -> usize + Send + Sync>;
type TagsOf<K, V> = Box<dyn Fn(&K, Option<&V>) -> Vec<String> + Send + Sync>;
type PartitionOf<K> = Box<dyn Fn(&K) -> u64 + Send + Sync>;
type Test<T> = Box<dyn Fn(&T) -> bool + Send + Sync>;
pub(super) type AllKeys<K> = Box<dyn Fn() -> BoxStream<'static, Result<K, BoxError>> + Send + Sync>;
type Once<V> = Box<dyn FnOnce() -> Loading<Option<V>> + Send>;

pub(crate) struct Functions<K, V> {
    pub(crate) loader: Option<Loader<K, Option<V>>>,
    pub(crate) batch_loader: Option<BatchLoader<K, V>>,
    pub(crate) reloader: Option<Reloader<K, V>>,
    pub(crate) fallback: Option<Fallback<K, V>>,
    pub(crate) ttl_for: Option<TtlFor<K, V>>,
    pub(crate) tags: Option<TagsOf<K, V>>,
    /// The hash of a key's partition.
    pub(crate) partition_of: Option<PartitionOf<K>>,
    pub(crate) validate: Option<Test<K>>,
    pub(crate) is_origin_failure: Option<Test<dyn StdError + Send + Sync>>,
    pub(crate) all_keys: Option<AllKeys<K>>,
    pub(crate) is_equal: Option<fn(&V, &V) -> bool>,
    pub(crate) weigher: Option<Weigher<K, V>>,
    pub(crate) encoding: Encoding<V>,
}

/// The loader that one `get_with` or `get_scoped` brings.
pub(crate) struct OwnLoader<V> {
    /// The lock only makes it `Sync`.
    call: Mutex<Once<V>>,
    caller: Option<Arc<ScopedCaller>>,
}

/// What the caller of `get_scoped` and its flight tell each other, besides the load.
#[derive(Default)]
pub(super) struct ScopedCaller {
    /// A refresh is going to need the caller's loader.
    pub(super) refreshes: AtomicBool,
    pub(super) gone: CancellationToken,
}

impl<V: ThreadSafe> OwnLoader<V> {
    pub(crate) fn new<F, E>(loader: impl FnOnce() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self { call: Mutex::new(Box::new(|| erase(loader()))), caller: None }
    }

    pub(super) fn scoped(self, caller: Arc<ScopedCaller>) -> Self {
        Self { caller: Some(caller), ..self }
    }

    pub(super) fn is_scoped(&self) -> bool {
        self.caller.is_some()
    }

    pub(super) fn scoped_caller(&self) -> Option<Arc<ScopedCaller>> {
        self.caller.clone()
    }

    pub(super) fn note_refresh(&self) {
        self.caller.iter().for_each(|caller| caller.refreshes.store(true, SeqCst));
    }
}

pub(crate) fn erase<T, E: Into<BoxError>>(
    loading: impl Future<Output = Result<T, E>> + Send + 'static,
) -> Loading<T> {
    async { loading.await.map_err(Into::into) }.boxed()
}

impl<K, V: 'static> Functions<K, V> {
    pub(crate) fn new(encoding: Encoding<V>) -> Self {
        Self {
            loader: None,
            batch_loader: None,
            reloader: None,
            fallback: None,
            ttl_for: None,
            tags: None,
            partition_of: None,
            validate: None,
            is_origin_failure: None,
            all_keys: None,
            is_equal: None,
            weigher: None,
            encoding,
        }
    }

    pub(crate) fn can_load(&self) -> bool {
        self.loader.is_some() || self.batch_loader.is_some()
    }

    pub(crate) fn provided(&self) -> Provided {
        Provided {
            any_loader: self.can_load(),
            batch_loader: self.batch_loader.is_some(),
            partition_by: self.partition_of.is_some(),
            serde: matches!(self.encoding, Encoding::Serde { .. }),
            local: self.encoding.is_local(),
            comparison: self.is_equal.is_some() || !self.encoding.is_local(),
        }
    }

    /// What an entry weighs in L1, if its key and its encoded value have so many `bytes`.
    pub(super) fn weight(&self, key: &K, value: Option<&V>, bytes: usize) -> u32 {
        let weight = self.weigher.as_ref().zip(value).map_or(bytes, |(weigh, it)| weigh(key, it));
        u32::try_from(weight).unwrap_or(u32::MAX)
    }
}

impl<K: Key + Clone, V: ThreadSafe> Functions<K, V> {
    /// Picks the function for one key, whose value was `old`. No user code runs until the result is
    /// polled. `None` leaves the key to [`call_batch`](Self::call_batch).
    pub(crate) fn call_one(
        &self,
        key: &K,
        own: Option<OwnLoader<V>>,
        old: Option<Arc<V>>,
        for_a_caller: bool,
    ) -> Option<Loading<Vec<Loaded<V>>>> {
        let (key, only) = (key.clone(), |value| vec![Ok(value)]);
        Some(if let Some(own) = own {
            async move { Ok(only(own.call.into_inner()().await?.map(Arc::new))) }.boxed()
        } else if let Some((reloader, old)) = self.reloader.clone().zip(old) {
            let reload = async move {
                Ok(only(match reloader(key, Arc::clone(&old)).await? {
                    Reload::Unchanged => Some(old),
                    Reload::Changed(value) => Some(Arc::new(value)),
                    Reload::Absent => None,
                }))
            };
            reload.boxed()
        } else {
            let loader =
                self.loader.clone().filter(|_| for_a_caller || self.batch_loader.is_none())?;
            async move { Ok(only(loader(key).await?.map(Arc::new))) }.boxed()
        })
    }

    /// Calls the batch loader, and puts what it returns in the order of `keys`.
    pub(crate) fn call_batch(&self, keys: Vec<K>) -> Option<Loading<Vec<Loaded<V>>>> {
        let loader = self.batch_loader.clone()?;
        let loading = async move {
            // A key that is invalidated while its batch forms can be in the batch twice.
            let ids: Vec<_> = keys.iter().map(id_of).collect();
            let mut results: HashMap<_, Loaded<V>> = HashMap::with_capacity(ids.len());
            let distinct = (keys.into_iter().zip(&ids)).filter_map(|(key, id)| {
                results.insert(id.clone(), Ok(None)).is_none().then_some(key)
            });
            let rows = loader(distinct.collect());
            let mut has_other_keys = false;
            for (key, value) in rows.await? {
                let Some(result) = results.get_mut(&id_of(&key)) else {
                    has_other_keys = true;
                    continue;
                };
                *result = match result {
                    Ok(None) => Ok(Some(Arc::new(value))),
                    _ => Err(Error::new(
                        ErrorKind::Origin,
                        "the batch loader returned the key twice",
                    )),
                };
            }
            // A database that ignores case or trailing spaces returns a row under its own spelling.
            if has_other_keys {
                let message = "the batch loader left the key out, and returned one that was not asked \
                               for: return each row under its key as it was asked for";
                let unknown = Err(Error::new(ErrorKind::Origin, message));
                results
                    .values_mut()
                    .filter(|it| matches!(it, Ok(None)))
                    .for_each(|it| *it = unknown.clone());
            }
            Ok(ids.iter().map(|id| results[id].clone()).collect())
        };
        Some(loading.boxed())
    }
}
