//! The one interface through which every cache is measured.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::future::{BoxFuture, try_join_all};
use futures_util::{FutureExt, poll};
use tokio::task::unconstrained;

use crate::workload::Key;

/// A contestant's own calls.
pub trait Cache: Send + Sync + 'static {
    /// Reads through to the origin, and returns the id in the product.
    fn read(&self, key: &Key) -> impl Future<Output = Result<u64>> + Send;

    /// Reads in one call, and returns the ids in order.
    fn read_batch(&self, _keys: &[Key]) -> impl Future<Output = Result<Vec<u64>>> + Send {
        async { bail!("it has no batch read") }
    }

    /// Removes the key from Redis and from every instance.
    fn invalidate(&self, _key: &Key) -> impl Future<Output = Result<()>> + Send {
        async { bail!("it has no other instances") }
    }
}

/// [`Cache`] as a trait object. A run of reads is one dynamic call, so a hit pays for none.
pub trait AnyCache: Send + Sync {
    /// Reads the keys one after another, and checks each answer.
    fn read_each<'a>(&'a self, keys: &'a [Key]) -> BoxFuture<'a, Result<()>>;

    /// Reads the keys in one call, and checks each answer.
    fn read_together<'a>(&'a self, keys: &'a [Key]) -> BoxFuture<'a, Result<()>>;

    /// Reads one key, and returns the id in its product.
    fn read_id<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, Result<u64>>;

    fn remove<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, Result<()>>;
}

impl<C: Cache> AnyCache for C {
    fn read_each<'a>(&'a self, keys: &'a [Key]) -> BoxFuture<'a, Result<()>> {
        let reads = async move {
            for key in keys {
                ensure!(self.read(key).await? == key.id, "a read got another key's value");
            }
            Ok(())
        };
        reads.boxed()
    }

    fn read_together<'a>(&'a self, keys: &'a [Key]) -> BoxFuture<'a, Result<()>> {
        let read = async move {
            let ids = self.read_batch(keys).await?;
            ensure!(ids.into_iter().eq(keys.iter().map(|key| key.id)), "a batch got other values");
            Ok(())
        };
        read.boxed()
    }

    fn read_id<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, Result<u64>> {
        self.read(key).boxed()
    }

    fn remove<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, Result<()>> {
        self.invalidate(key).boxed()
    }
}

/// One running contestant. Clones share it.
#[derive(Clone)]
pub struct Instance(pub Arc<dyn AnyCache>);

impl Instance {
    pub fn new(cache: impl Cache) -> Self {
        Self(Arc::new(cache))
    }

    pub async fn read(&self, key: &Key) -> Result<()> {
        self.0.read_each(std::slice::from_ref(key)).await
    }

    /// Reads the key, and says whether that took no waiting, which only a hit in L1 does.
    pub async fn hits(&self, key: &Key) -> Result<bool> {
        let mut read = self.0.read_each(std::slice::from_ref(key));
        match poll!(unconstrained(&mut read)) {
            Poll::Ready(outcome) => outcome.map(|()| true),
            Poll::Pending => read.await.map(|()| false),
        }
    }

    /// Shares the keys out among this many tasks, and waits until all are read.
    pub async fn read_in_tasks(&self, keys: &Arc<[Key]>, tasks: usize) -> Result<()> {
        let readers = (0..tasks).map(|task| {
            let (cache, keys) = (Arc::clone(&self.0), Arc::clone(keys));
            let share = keys.len() * task / tasks..keys.len() * (task + 1) / tasks;
            tokio::spawn(async move { cache.read_each(&keys[share]).await })
        });
        try_join_all(readers).await?.into_iter().collect()
    }

    /// Caches the keys, and gives writes that go on behind the answers time to end.
    pub async fn fill(&self, keys: &Arc<[Key]>) -> Result<()> {
        self.read_in_tasks(keys, 32).await?;
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok(())
    }
}
