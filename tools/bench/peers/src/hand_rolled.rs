//! What a service writes for itself: `moka::future` for L1 and single-flight, fred for L2, and a
//! channel for invalidations. It has no lease, no fence and no limit on the origin.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use fred::prelude::{EventInterface, KeysInterface, PubsubInterface};

use crate::raw_fred::{RawFred, connect};
use crate::workload::{Key, KeyType, Product};
use crate::{Cache, Instance, Opening, Setup, TTL};

const CHANNEL: &str = "hand:invalidations";

pub fn open(setup: &Setup) -> Opening<'_> {
    Box::pin(async {
        match setup.text_keys {
            true => HandRolled::<String>::open(setup).await.map(Instance::new),
            false => HandRolled::<u64>::open(setup).await.map(Instance::new),
        }
    })
}

struct HandRolled<K> {
    l1: moka::future::Cache<K, Arc<Product>>,
    l2: RawFred,
}

impl<K: KeyType> HandRolled<K> {
    async fn open(setup: &Setup) -> Result<Self> {
        let builder = moka::future::Cache::builder().max_capacity(setup.l1_capacity);
        let this =
            Self { l1: builder.time_to_live(TTL).build(), l2: RawFred::open(setup, "hand").await? };
        let subscriber = connect(&setup.url).await?;
        subscriber.subscribe(CHANNEL).await?;
        let l1 = this.l1.clone();
        tokio::spawn(async move {
            let mut messages = subscriber.message_rx();
            while let Ok(message) = messages.recv().await {
                if let Some(id) = message.value.as_u64() {
                    l1.invalidate(K::borrowed(&K::key(id))).await;
                }
            }
        });
        Ok(this)
    }
}

impl<K: KeyType> Cache for HandRolled<K> {
    async fn read(&self, key: &Key) -> Result<u64> {
        if let Some(product) = self.l1.get(K::borrowed(key)).await {
            return Ok(product.id);
        }
        let fetch = async { self.l2.get_or_load(key).await.map(Arc::new) };
        let product = Box::pin(self.l1.try_get_with_by_ref(K::borrowed(key), fetch)).await;
        Ok(product.map_err(|error| anyhow!("{error:#}"))?.id)
    }

    async fn invalidate(&self, key: &Key) -> Result<()> {
        self.l2.redis.del::<(), _>(self.l2.name(key)).await?;
        self.l2.redis.publish::<(), _, _>(CHANNEL, key.id.to_string()).await?;
        self.l1.invalidate(K::borrowed(key)).await;
        Ok(())
    }
}
