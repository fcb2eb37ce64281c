//! `multi-tier-cache` with its invalidation channel. Its L1 holds bytes, so every read decodes;
//! they are MessagePack, which decodes faster than its default of JSON.

use std::sync::Arc;

use anyhow::Result;
use multi_tier_cache::{
    CacheError, CacheManager, CacheStrategy, CacheTier, InvalidationConfig, L1Cache, L2Cache,
    MokaCacheConfig,
};

use crate::workload::{Key, Origin, Product};
use crate::{Cache, Instance, Opening, Setup, TTL};

pub fn open(setup: &Setup) -> Opening<'_> {
    Box::pin(async { MultiTier::open(setup).await.map(Instance::new) })
}

struct MultiTier {
    cache: CacheManager,
    origin: &'static Origin,
}

impl MultiTier {
    async fn open(setup: &Setup) -> Result<Self> {
        let l2 = Arc::new(L2Cache::with_url(&setup.url).await?);
        let cache = match setup.l1_capacity {
            0 => CacheManager::new_with_tiers(vec![CacheTier::new(l2, 2, false, 1, 1.0)], None)?,
            max_capacity => {
                let limits = MokaCacheConfig { max_capacity, time_to_live: TTL, time_to_idle: TTL };
                let (l1, bus) = (Arc::new(L1Cache::new(limits)?), InvalidationConfig::default());
                CacheManager::new_with_invalidation(l1, l2, &setup.url, bus).await?
            }
        };
        Ok(Self { cache, origin: setup.origin })
    }
}

impl Cache for MultiTier {
    async fn read(&self, key: &Key) -> Result<u64> {
        let load = || async {
            let payload = rmp_serde::to_vec(&self.origin.load(key.id).await);
            payload.map(Into::into).map_err(|e| CacheError::SerializationError(e.to_string()))
        };
        let lifetime = CacheStrategy::Custom(TTL);
        let payload = self.cache.get_or_compute_with(&key.text, lifetime, load).await?;
        Ok(rmp_serde::from_slice::<Product>(&payload)?.id)
    }

    async fn invalidate(&self, key: &Key) -> Result<()> {
        Ok(self.cache.invalidate(&key.text).await?)
    }
}
