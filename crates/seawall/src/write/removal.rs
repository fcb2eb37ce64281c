//! The three ways in which a write can remove the old value.

use futures_util::future::BoxFuture;

use crate::backend::Lease;

/// How a write removes the old value. All but `Delete` are for a write of one key.
pub(crate) enum Removal {
    /// Every entry goes, and every load that is running is void.
    Delete,
    /// The entry goes only if it holds a certain value, and loads go on. The journal cannot keep the
    /// condition, so a replay or a repeat is a `Delete`.
    DeleteIf(Box<dyn Condition>),
    /// As `Delete`, and then another value is stored.
    Replace(Box<dyn Replacement>),
}

/// Tests what the cache holds for a key, and removes that if it is the unwanted value.
pub(crate) trait Condition: Send + Sync {
    /// Whether the keyspace stores its values in Redis.
    fn is_shared(&self) -> bool;

    /// Waits until no such value is on its way into the cache.
    fn wait_for_commits(&self) -> BoxFuture<'_, ()>;

    /// Says whether it removed anything. An error means that this is not known.
    fn remove_from_redis(&self) -> BoxFuture<'_, Result<bool, ()>>;

    /// Says whether it removed anything.
    fn remove_from_process(&self) -> bool;
}

/// A value that is to take the old one's place.
pub(crate) trait Replacement: Send + Sync {
    /// Whether it goes to Redis, so that the delete is to leave a lease for it.
    fn needs_lease(&self) -> bool;

    /// `number` is that of the write's line, if the log took it.
    fn store(self: Box<Self>, lease: Option<Lease>, number: Option<u64>) -> BoxFuture<'static, ()>;
}
