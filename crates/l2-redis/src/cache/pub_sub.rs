//! The bus on Redis pub/sub.
//!
//! Everyone subscribes on the node of the change log, which publishes its batches there. Other programs
//! publish on the node that owns the slot of the channel's name, and a Cluster passes their notices on
//! without a guarantee. So echoes are published there too, and test that same way.

use async_trait::async_trait;
use bytes::Bytes;
use seawall_invalidation::{Feed, PubSub, PubSubError};

use super::names::LogNames;
use crate::scripts;
use crate::transport::{Command, Fault, Queue, Redis, Subscription};

/// One instance's end of the bus.
#[derive(Clone)]
pub struct RedisPubSub {
    redis: Redis,
    log: Bytes,
    /// Carries the log's batches, and other programs' notices.
    channel: String,
    /// Carries this instance's echoes back to it.
    echoes: String,
}

impl RedisPubSub {
    pub(crate) fn new(redis: Redis, namespace: &str, instance: u64) -> Self {
        let LogNames { tags: log, channel, .. } = LogNames::new(namespace);
        Self { redis, log, channel, echoes: format!("{namespace}:#beat:{instance:x}") }
    }

    /// Runs a script that publishes, to find out whether this user may do both.
    pub(crate) async fn probe(&self) -> Result<(), Fault> {
        self.publish_echo(Bytes::new()).await
    }

    async fn publish_echo(&self, message: Bytes) -> Result<(), Fault> {
        let publish = Command::script(&scripts::ECHO, vec![self.channel.clone().into()]);
        let publish = publish.arg(self.echoes.clone()).arg(message);
        self.redis.run(publish.in_queue(Queue::Upkeep)).await.map(drop)
    }
}

#[async_trait]
impl PubSub for RedisPubSub {
    async fn subscribe(&self) -> Result<Box<dyn Feed>, PubSubError> {
        let channels = vec![self.channel.clone(), self.echoes.clone()];
        Ok(Box::new(self.redis.subscribe(&self.log, channels).await.map_err(bus_error)?))
    }

    async fn echo(&self, message: Bytes) -> Result<(), PubSubError> {
        self.publish_echo(message).await.map_err(bus_error)
    }
}

#[async_trait]
impl Feed for Subscription {
    async fn next(&mut self) -> Option<Bytes> {
        Subscription::next(self).await
    }
}

fn bus_error(fault: Fault) -> PubSubError {
    match fault {
        Fault::Refused(_) => PubSubError::Refused(fault.to_string()),
        _ => PubSubError::Outage(fault.to_string()),
    }
}
