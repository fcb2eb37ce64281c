//! The user's functions, with the types of their keys and values erased.

use std::collections::HashMap;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use seawall_invalidation::Dependency;
use seawall_l1::{AnyValue, Entry, KeyId};
use tokio_util::sync::CancellationToken;

use crate::codec::Encoding;
use crate::error::BoxError;
use crate::filter::AllKeys;
use crate::key::{AnyKey, name_of};
use crate::settings::{IsFailure, Provided};
use crate::write::Writer;
use crate::{Error, ErrorKind};

/// A call of a loader. For one key it gives the value, if there is such a row.
pub(crate) type Loading<T = Option<AnyValue>> = BoxFuture<'static, Result<T, BoxError>>;
/// What a loader call found for one of its keys.
pub(super) type Loaded = Result<Option<AnyValue>, Error>;

type Loader = Box<dyn Fn(&AnyKey) -> Loading + Send + Sync>;
type BatchLoader = Box<dyn Fn(&[&AnyKey]) -> Loading<Vec<(KeyId, AnyValue)>> + Send + Sync>;
type Reloader = Box<dyn Fn(&AnyKey, AnyValue) -> Loading + Send + Sync>;
type Fallback = Box<dyn Fn(&AnyKey, Error) -> BoxFuture<'static, Option<AnyValue>> + Send + Sync>;
type OfKey<T> = Box<dyn Fn(&AnyKey) -> T + Send + Sync>;
type OfEntry<T> = Box<dyn Fn(&AnyKey, &AnyValue) -> T + Send + Sync>;
type TagsOf = Box<dyn Fn(&AnyKey, Option<&AnyValue>) -> Vec<String> + Send + Sync>;

pub(crate) struct Functions {
    pub(crate) loader: Option<Loader>,
    pub(crate) batch_loader: Option<BatchLoader>,
    pub(crate) reloader: Option<Reloader>,
    pub(crate) fallback: Option<Fallback>,
    pub(crate) ttl_for: Option<OfEntry<Duration>>,
    /// A ceiling on the life of an absence, below `absent_ttl`.
    pub(crate) longest_absence: Duration,
    pub(crate) tags: Option<TagsOf>,
    /// The hash of a key's partition.
    pub(crate) partition_of: Option<OfKey<u64>>,
    pub(crate) validate: Option<OfKey<bool>>,
    pub(crate) is_origin_failure: Option<IsFailure>,
    pub(crate) all_keys: Option<AllKeys>,
    pub(crate) is_equal: Option<fn(&AnyValue, &AnyValue) -> bool>,
    pub(crate) weigher: Option<OfEntry<usize>>,
    pub(crate) encoding: Encoding,
}

/// The loader that one `get_with` or `get_scoped` brings.
pub(crate) struct OwnLoader {
    /// It runs no code of the user's until it is polled. The lock only makes it `Sync`.
    loading: Mutex<Loading>,
    caller: Option<Arc<ScopedCaller>>,
    /// Its caller may hold something, such as a connection, that another caller's load is waiting for.
    may_rescue: bool,
    /// The hash of the key that the breaker is to blame for its failure, if that is not the read's own.
    subject: Option<u64>,
}

/// What the caller of `get_scoped` and its flight tell each other, besides the load.
#[derive(Default)]
pub(super) struct ScopedCaller {
    /// A refresh is going to need the caller's loader.
    pub(super) refreshes: AtomicBool,
    pub(super) gone: CancellationToken,
}

impl OwnLoader {
    pub(crate) fn new(loading: Loading) -> Self {
        Self { loading: Mutex::new(loading), caller: None, may_rescue: true, subject: None }
    }

    /// For a caller that holds nothing, and so can wait for another's load however long that takes.
    #[cfg(feature = "__layer")]
    pub(crate) fn patient(self) -> Self {
        Self { may_rescue: false, ..self }
    }

    #[cfg(feature = "__layer")]
    pub(crate) fn about(self, subject: u64) -> Self {
        Self { subject: Some(subject), ..self }
    }

    pub(super) fn subject(&self) -> Option<u64> {
        self.subject
    }

    pub(super) fn may_rescue(&self) -> bool {
        self.may_rescue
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
        if let Some(caller) = &self.caller {
            caller.refreshes.store(true, SeqCst);
        }
    }
}

/// What one call of a loader is to get.
pub(super) enum Wanted<'a> {
    One {
        key: &'a AnyKey,
        own_loader: Option<OwnLoader>,
        /// What a `reloader` may find unchanged.
        old: Option<AnyValue>,
        /// Background work prefers the batch loader.
        is_for_a_caller: bool,
    },
    /// Each key with its written form.
    Many(Vec<(&'a AnyKey, &'a [u8])>),
}

impl Functions {
    pub(crate) fn new(encoding: Encoding) -> Self {
        Self {
            loader: None,
            batch_loader: None,
            reloader: None,
            fallback: None,
            ttl_for: None,
            longest_absence: Duration::MAX,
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

    pub(crate) fn provided(&self, writer: &Writer) -> Provided {
        Provided {
            is_strict: writer.is_strict(),
            has_bus: writer.backend().bus().is_some(),
            any_loader: self.can_load(),
            batch_loader: self.batch_loader.is_some(),
            partition_by: self.partition_of.is_some(),
            serde: matches!(self.encoding, Encoding::Serde { .. }),
            local: self.encoding.is_local(),
            comparison: self.is_equal.is_some() || !self.encoding.is_local(),
        }
    }

    /// Gives an entry its weight in L1, in place of the size of its key and its encoded value.
    pub(super) fn weigh(&self, key: &AnyKey, entry: &mut Entry) {
        let weigher = self.weigher.as_ref().zip(entry.value.as_ref());
        let weight = weigher.map_or(entry.bytes as usize, |(weigh, value)| weigh(key, value));
        entry.bytes =
            weight.saturating_add(entry.dependencies.bytes()).try_into().unwrap_or(u32::MAX);
    }

    /// The tags that the keyspace gives a value or an absence.
    pub(super) fn tags_of(&self, key: &AnyKey, value: Option<&AnyValue>) -> Vec<Dependency> {
        let tags = self.tags.iter().flat_map(|tags| tags(key, value));
        tags.map(|tag| Dependency::on_tag(name_of(&tag))).collect()
    }

    /// Calls the function that suits, and returns a result for each key.
    pub(super) async fn load(&self, wanted: Wanted<'_>) -> Result<Vec<Loaded>, BoxError> {
        let (key, own_loader, old, is_for_a_caller) = match wanted {
            Wanted::Many(keys) => return self.load_batch(&keys).await,
            Wanted::One { key, own_loader, old, is_for_a_caller } => {
                (key, own_loader, old, is_for_a_caller)
            }
        };
        let loader =
            self.loader.as_ref().filter(|_| is_for_a_caller || self.batch_loader.is_none());
        let loading = match (own_loader, self.reloader.as_ref().zip(old), loader) {
            (Some(own), _, _) => own.loading.into_inner(),
            (None, Some((reloader, old)), _) => reloader(key, old),
            (None, None, Some(loader)) => loader(key),
            (None, None, None) => return self.load_batch(&[(key, &key.id())]).await,
        };
        Ok(vec![Ok(loading.await?)])
    }

    /// Calls the batch loader, and puts what it returns in the order of `keys`.
    async fn load_batch(&self, keys: &[(&AnyKey, &[u8])]) -> Result<Vec<Loaded>, BoxError> {
        let Some(loader) = &self.batch_loader else {
            return Ok(vec![Err(Error::setting("loader", "is not set")); keys.len()]);
        };
        // A key that is invalidated while its batch forms can be in the batch twice.
        let mut results: HashMap<&[u8], Loaded> = HashMap::with_capacity(keys.len());
        let distinct = keys.iter().filter(|(_, id)| results.insert(id, Ok(None)).is_none());
        let loading = loader(&Vec::from_iter(distinct.map(|(key, _)| *key)));
        let mut has_other_keys = false;
        for (id, value) in loading.await? {
            let Some(result) = results.get_mut(&id[..]) else {
                has_other_keys = true;
                continue;
            };
            *result = match result {
                Ok(None) => Ok(Some(value)),
                _ => Err(Error::new(ErrorKind::Origin, "the batch loader returned the key twice")),
            };
        }
        // A database that ignores case or trailing spaces returns a row under its own spelling.
        if has_other_keys {
            let message = "the batch loader left the key out, and returned one that was not asked \
                           for: return each row under its key as it was asked for";
            let unknown = Err(Error::new(ErrorKind::Origin, message));
            for result in results.values_mut().filter(|it| matches!(it, Ok(None))) {
                *result = unknown.clone();
            }
        }
        Ok(keys.iter().map(|(_, id)| results[id].clone()).collect())
    }
}
