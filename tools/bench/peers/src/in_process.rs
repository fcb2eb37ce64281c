//! The yardsticks for L1: caches with no Redis behind them.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;

use crate::workload::{Key, KeyType, Origin, Product};
use crate::{Cache, Instance, Setup, TTL};

pub fn moka(setup: &Setup) -> Instance {
    match setup.text_keys {
        true => Instance::new(Moka::<String>::new(setup)),
        false => Instance::new(Moka::<u64>::new(setup)),
    }
}

pub fn quick_cache(setup: &Setup) -> Instance {
    match setup.text_keys {
        true => Instance::new(Quick::<String>::new(setup)),
        false => Instance::new(Quick::<u64>::new(setup)),
    }
}

/// `moka::sync` with a capacity and a TTL.
struct Moka<K> {
    cache: moka::sync::Cache<K, Arc<Product>>,
    origin: &'static Origin,
}

impl<K: KeyType> Moka<K> {
    fn new(setup: &Setup) -> Self {
        let builder = moka::sync::Cache::builder().max_capacity(setup.l1_capacity);
        Self { cache: builder.time_to_live(TTL).build(), origin: setup.origin }
    }
}

impl<K: KeyType> Cache for Moka<K> {
    async fn read(&self, key: &Key) -> Result<u64> {
        if let Some(product) = self.cache.get(K::borrowed(key)) {
            return Ok(product.id);
        }
        let product = Arc::new(self.origin.load(key.id).await);
        self.cache.insert(K::of(key).clone(), Arc::clone(&product));
        Ok(product.id)
    }
}

/// `quick_cache`, which has no TTL and so reads no clock.
struct Quick<K> {
    cache: quick_cache::sync::Cache<K, Arc<Product>>,
    origin: &'static Origin,
}

impl<K: KeyType> Quick<K> {
    fn new(setup: &Setup) -> Self {
        let cache = quick_cache::sync::Cache::new(setup.l1_capacity as usize);
        Self { cache, origin: setup.origin }
    }
}

impl<K: KeyType> Cache for Quick<K> {
    async fn read(&self, key: &Key) -> Result<u64> {
        if let Some(product) = self.cache.get(K::borrowed(key)) {
            return Ok(product.id);
        }
        let product = Arc::new(self.origin.load(key.id).await);
        self.cache.insert(K::of(key).clone(), Arc::clone(&product));
        Ok(product.id)
    }
}

/// `moka::future`, whose `try_get_with` lets the readers of a missing key share one load.
pub fn moka_with_flights(setup: &Setup) -> Instance {
    let cache =
        moka::future::Cache::builder().max_capacity(setup.l1_capacity).time_to_live(TTL).build();
    Instance::new(MokaWithFlights { cache, origin: setup.origin })
}

struct MokaWithFlights {
    cache: moka::future::Cache<u64, Arc<Product>>,
    origin: &'static Origin,
}

impl Cache for MokaWithFlights {
    async fn read(&self, key: &Key) -> Result<u64> {
        let load = async { Ok::<_, Infallible>(Arc::new(self.origin.load(key.id).await)) };
        Ok(self.cache.try_get_with(key.id, load).await?.id)
    }
}
