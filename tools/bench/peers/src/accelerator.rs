//! `accelerator` with single-flight and its invalidation channel. It stores only JSON.

use std::collections::HashMap;

use accelerator::builder::LevelCacheBuilder;
use accelerator::{
    CacheMode, CacheResult, LevelCache, Loader, MLoader, ReadOptions, local, remote,
};
use anyhow::{Context, Result};

use crate::workload::{Key, KeyType, Origin, SharedProduct};
use crate::{Cache, Instance, Setup, TTL};

type Accelerator<K> = LevelCache<K, SharedProduct, OriginLoader>;

struct OriginLoader(&'static Origin);

impl<K: KeyType> Loader<K, SharedProduct> for OriginLoader {
    async fn load(&self, key: &K) -> CacheResult<Option<SharedProduct>> {
        Ok(Some(self.0.load_shared(key.id()).await))
    }
}

impl<K: KeyType> MLoader<K, SharedProduct> for OriginLoader {
    async fn mload(&self, keys: &[K]) -> CacheResult<HashMap<K, Option<SharedProduct>>> {
        let mut products = HashMap::new();
        for key in keys {
            products.insert(key.clone(), self.load(key).await?);
        }
        Ok(products)
    }
}

pub fn open(setup: &Setup) -> Result<Instance> {
    match setup.text_keys {
        true => build::<String>(setup).map(Instance::new),
        false => build::<u64>(setup).map(Instance::new),
    }
}

fn build<K: KeyType>(setup: &Setup) -> Result<Accelerator<K>> {
    let has_l1 = setup.l1_capacity > 0;
    let builder = LevelCacheBuilder::<K, SharedProduct>::new()
        .area("product")
        .mode(if has_l1 { CacheMode::Both } else { CacheMode::Remote })
        .local(local::moka().max_capacity(setup.l1_capacity.max(1)).build()?)
        .remote(remote::redis().url(&setup.url).key_prefix("accelerator").build()?)
        .local_ttl(TTL)
        .remote_ttl(TTL)
        .penetration_protect(true)
        .broadcast_invalidation(has_l1)
        .disable_loader_timeout()
        .loader(OriginLoader(setup.origin));
    Ok(builder.build()?)
}

impl<K: KeyType> Cache for Accelerator<K> {
    async fn read(&self, key: &Key) -> Result<u64> {
        Ok(self.get(K::of(key), &ReadOptions::default()).await?.context("no value")?.0.id)
    }

    async fn read_batch(&self, keys: &[Key]) -> Result<Vec<u64>> {
        let keys: Vec<K> = keys.iter().map(K::of).cloned().collect();
        let products = self.mget(&keys, &ReadOptions::default()).await?;
        let id = |key: &K| Some(products.get::<K>(key)?.as_ref()?.0.id);
        keys.iter().map(id).collect::<Option<_>>().context("no value")
    }

    async fn invalidate(&self, key: &Key) -> Result<()> {
        Ok(self.del(K::of(key)).await?)
    }
}
