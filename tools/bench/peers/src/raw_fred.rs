//! The yardsticks for Redis, through fred: a `GET` with decoding, and a bare channel.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use fred::prelude::{
    Builder, Client, ClientLike, Config, EventInterface, Expiration, KeysInterface, PubsubInterface,
};
use fred::types::Message;
use futures_util::future::BoxFuture;
use tokio::sync::broadcast::Receiver;

use crate::workload::{Key, Origin, Product};
use crate::{Cache, Instance, Opening, Setup, TTL};

pub fn open(setup: &Setup) -> Opening<'_> {
    Box::pin(async { RawFred::open(setup, "raw").await.map(Instance::new) })
}

pub(crate) async fn connect(url: &str) -> Result<Client> {
    let client = Builder::from_config(Config::from_url(url)?)
        .with_connection_config(|connection| connection.tcp.nodelay = Some(true))
        .build()?;
    client.init().await?;
    Ok(client)
}

pub(crate) struct RawFred {
    pub(crate) redis: Client,
    prefix: &'static str,
    origin: &'static Origin,
}

impl RawFred {
    pub(crate) async fn open(setup: &Setup, prefix: &'static str) -> Result<Self> {
        Ok(Self { redis: connect(&setup.url).await?, prefix, origin: setup.origin })
    }

    pub(crate) fn name(&self, key: &Key) -> String {
        [self.prefix, ":product:", &key.text].concat()
    }

    pub(crate) async fn get_or_load(&self, key: &Key) -> Result<Product> {
        if let Some(payload) = self.redis.get::<Option<Bytes>, _>(self.name(key)).await? {
            return Ok(rmp_serde::from_slice(&payload)?);
        }
        let product = self.origin.load(key.id).await;
        let payload = Bytes::from(rmp_serde::to_vec_named(&product)?);
        let expiry = Some(Expiration::EX(TTL.as_secs().try_into()?));
        self.redis.set::<(), _, _>(self.name(key), payload, expiry, None, false).await?;
        Ok(product)
    }
}

impl Cache for RawFred {
    async fn read(&self, key: &Key) -> Result<u64> {
        Ok(self.get_or_load(key).await?.id)
    }

    async fn invalidate(&self, key: &Key) -> Result<()> {
        Ok(self.redis.del(self.name(key)).await?)
    }
}

/// A publisher and a subscriber on one channel, the yardstick for invalidation.
pub struct Channel {
    publisher: Client,
    _subscriber: Client,
    messages: Mutex<Receiver<Message>>,
}

impl Channel {
    const NAME: &str = "raw:invalidations";

    pub fn open(url: &str) -> BoxFuture<'_, Result<Self>> {
        Box::pin(async move {
            let (publisher, subscriber) = (connect(url).await?, connect(url).await?);
            subscriber.subscribe(Self::NAME).await?;
            // `subscribe` returns before the server has answered.
            tokio::time::sleep(Duration::from_millis(100)).await;
            let messages = Mutex::new(subscriber.message_rx());
            Ok(Self { publisher, _subscriber: subscriber, messages })
        })
    }

    pub fn publish<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(self.publisher.publish(Self::NAME, key.text.as_str()).await?) })
    }

    /// Takes a message, if one has arrived.
    pub fn hears(&self) -> bool {
        self.messages.lock().is_ok_and(|mut messages| messages.try_recv().is_ok())
    }
}
