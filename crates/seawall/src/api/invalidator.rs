use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use seawall_invalidation::{Clear, Extent, Scope};

use self::sealed::Sealed;
use super::typed::write_after;
use crate::engine::Instance;
use crate::key::name_of;
use crate::read::Tracker;
use crate::registry::RecordCache;
use crate::write::Write;
use crate::{Delivery, Error, Key};

/// Invalidates a keyspace without its value type, loader or settings. What the readers need of a
/// writer (the Bloom filter, `replica_lag`) it learns from Redis.
///
/// Its methods are those of a [`Keyspace`](crate::Keyspace). A key counts by how it is written, so
/// `42u32`, `42u64` and `"42"` are the same.
#[derive(Clone)]
pub struct Invalidator {
    instance: Arc<Instance>,
    record: Arc<RecordCache>,
}

impl Invalidator {
    pub(crate) fn new(instance: Arc<Instance>, record: Arc<RecordCache>) -> Self {
        Self { instance, record }
    }

    /// Its keyspace, if that is one of this client's.
    pub(crate) fn scope_in(&self, instance: &Arc<Instance>) -> Option<Scope> {
        Arc::ptr_eq(&self.instance, instance).then(|| self.record.scope())
    }

    /// Makes a loader's value depend on the key with this written form.
    pub(super) fn track(&self, tracker: &Tracker, id: &[u8]) {
        tracker.add(self.instance.writer().log(), [self.record.dependency_on(id)]);
    }

    /// See [`Keyspace::invalidate`](crate::Keyspace::invalidate).
    pub async fn invalidate<Q: Key + ?Sized>(&self, key: &Q) -> Result<Delivery, Error> {
        self.remove(Extent::Named(vec![name_of(key)])).await
    }

    /// See [`Keyspace::invalidate_many`](crate::Keyspace::invalidate_many).
    pub fn invalidate_many<'k, Q: Key + ?Sized>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> impl Future<Output = Result<Delivery, Error>> + Send {
        self.remove(Extent::Named(keys.into_iter().map(name_of).collect()))
    }

    /// See [`Keyspace::invalidate_after`](crate::Keyspace::invalidate_after).
    pub async fn invalidate_after<Q: Key + ?Sized, T: Send + 'static>(
        &self,
        key: &Q,
        write: impl Future<Output = T> + Send + 'static,
    ) -> Result<(T, Delivery), Error> {
        let change = self.record.change(Extent::Named(vec![name_of(key)]));
        write_after(&self.instance, vec![change], write).await
    }

    /// See [`Keyspace::clear`](crate::Keyspace::clear).
    pub async fn clear(&self) -> Result<Delivery, Error> {
        self.remove(Extent::All(Clear::new(false))).await
    }

    fn remove(&self, extent: Extent) -> BoxFuture<'_, Result<Delivery, Error>> {
        self.instance.write(Write::of(vec![self.record.change(extent)]))
    }
}

impl<Q: Key + ?Sized> KeyTarget<Q> for Invalidator {}

impl Sealed for Invalidator {
    fn as_invalidator(&self) -> &Invalidator {
        self
    }
}

/// Where [`Changes::key`](crate::Changes::key) and [`depends_on`](crate::depends_on) can name a key of the
/// type `Q`: a
/// [`Keyspace`](crate::Keyspace) with such keys, or any [`Invalidator`].
pub trait KeyTarget<Q: ?Sized>: Sealed {}

pub(crate) mod sealed {
    /// No other crate can name it, so none can implement [`KeyTarget`](super::KeyTarget).
    pub trait Sealed {
        fn as_invalidator(&self) -> &super::Invalidator;
    }
}

impl<Q: ?Sized, T: KeyTarget<Q>> KeyTarget<Q> for Arc<T> {}

impl<T: Sealed> Sealed for Arc<T> {
    fn as_invalidator(&self) -> &Invalidator {
        T::as_invalidator(self)
    }
}

impl<Q: ?Sized, T: KeyTarget<Q>> KeyTarget<Q> for &T {}

impl<T: Sealed> Sealed for &T {
    fn as_invalidator(&self) -> &Invalidator {
        T::as_invalidator(self)
    }
}

impl fmt::Debug for Invalidator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invalidator").field("keyspace", &self.record.name()).finish_non_exhaustive()
    }
}
