//! `amalgam-cache` with MessagePack and its Redis backplane, in two forms: its default, and
//! `strict()` with the distributed lease, which comes nearest to seawall's promises.

use std::convert::Infallible;
use std::sync::Arc;

use amalgam::provider::{
    MessagePackSerializer, RedisBackplane, RedisDistributedCache, RedisDistributedLocker,
};
use amalgam::{CacheBuilder, EntryOptions};
use anyhow::Result;

use crate::workload::{Key, Origin, SharedProduct};
use crate::{Cache, Instance, Opening, Setup, TTL};

pub fn open(setup: &Setup) -> Opening<'_> {
    Box::pin(async { Amalgam::open(setup).await.map(Instance::new) })
}

pub fn open_strict(setup: &Setup) -> Opening<'_> {
    Box::pin(async { Amalgam::open_strict(setup).await.map(Instance::new) })
}

struct Amalgam {
    cache: amalgam::Cache<SharedProduct>,
    origin: &'static Origin,
}

impl Amalgam {
    async fn open(setup: &Setup) -> Result<Self> {
        Self::finish(amalgam::Cache::builder(), "amalgam", setup).await
    }

    async fn open_strict(setup: &Setup) -> Result<Self> {
        let locker = Arc::new(RedisDistributedLocker::connect(&setup.url).await?);
        Self::finish(amalgam::Cache::builder().strict().distributed_locker(locker), "strict", setup)
            .await
    }

    async fn finish(
        builder: CacheBuilder<SharedProduct>,
        name: &str,
        setup: &Setup,
    ) -> Result<Self> {
        let no_l1 = setup.l1_capacity == 0;
        // In the background, the write to Redis is no part of a miss.
        let options = EntryOptions::new(TTL)
            .with_skip_memory(no_l1, no_l1)
            .with_allow_background_distributed_operations(true);
        let backplane = RedisBackplane::connect_with_channel(&setup.url, name).await?;
        let builder = builder
            // It keeps the two forms' Redis keys apart, and unlike a prefix costs a hit nothing.
            .distributed_wire_version(name)
            .default_options(options)
            .distributed(Arc::new(RedisDistributedCache::connect(&setup.url).await?))
            .serializer(Arc::new(MessagePackSerializer))
            .backplane(Arc::new(backplane));
        // A capacity puts its whole L1 behind one lock, so it gets one only where that is the subject.
        let builder =
            if setup.overflows { builder.max_capacity(setup.l1_capacity) } else { builder };
        Ok(Self { cache: builder.try_build_ready().await?, origin: setup.origin })
    }
}

impl Cache for Amalgam {
    async fn read(&self, key: &Key) -> Result<u64> {
        let (origin, id) = (self.origin, key.id);
        let load = amalgam::source::factory(move |_| async move {
            Ok::<_, Infallible>(origin.load_shared(id).await)
        });
        Ok(self.cache.get_or_set(key.text.as_str(), load).await?.0.id)
    }

    async fn invalidate(&self, key: &Key) -> Result<()> {
        Ok(self.cache.remove(key.text.as_str()).await?)
    }
}
