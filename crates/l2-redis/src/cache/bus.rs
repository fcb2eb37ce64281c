//! The bus on Redis pub/sub.
//!
//! A cluster passes messages between its nodes without a guarantee, so the bus has a home: the node
//! that owns the slot of the channel's name. Notices and heartbeats are published there and
//! everyone subscribes there. While the home is down a notice still goes out through another node,
//! but it does not count as delivered, because the heartbeats test only the home.

use async_trait::async_trait;
use bytes::Bytes;
use seawall_invalidation::{Bus, BusError, Feed};

use crate::reply::flag;
use crate::scripts;
use crate::transport::{Command, Fault, Queue, Redis, Subscription};

/// One instance's end of the bus.
#[derive(Clone)]
pub struct RedisBus {
    redis: Redis,
    /// Carries every instance's notices.
    channel: String,
    /// Carries this instance's heartbeats back to it.
    beats: String,
}

impl RedisBus {
    pub(crate) fn new(redis: Redis, namespace: &str, instance: u64) -> Self {
        let beats = format!("{namespace}:#beat:{instance:x}");
        Self { redis, channel: format!("{namespace}:#bus"), beats }
    }

    /// Whether one command can both delete an entry and publish at the bus's home.
    pub fn can_delete_and_publish(&self) -> bool {
        !self.redis.is_cluster()
    }

    /// Deletes an entry and then publishes, in one round trip. Says whether it published.
    pub async fn delete_and_publish(&self, name: Bytes, notice: Bytes) -> Result<bool, Fault> {
        let script = Command::script(&scripts::ERASE, vec![name]).arg(self.channel.clone());
        flag(self.redis.run(script.arg(notice)).await)
    }

    /// Runs a script that publishes, to find out whether this user may do both, and call `TIME`.
    pub(crate) async fn probe(&self) -> Result<(), Fault> {
        self.publish_at_home(&self.beats, Bytes::new(), Queue::Upkeep).await
    }

    async fn publish_at_home(
        &self,
        channel: &str,
        message: Bytes,
        queue: Queue,
    ) -> Result<(), Fault> {
        let home = vec![Bytes::from(self.channel.clone())];
        let publish = Command::script(&scripts::PUBLISH, home).arg(channel.to_owned()).arg(message);
        // Every heartbeat checks TIME, so that `health` names it after a degraded start too.
        let publish = if channel == self.beats { publish.arg("TIME") } else { publish };
        self.redis.run(publish.in_queue(queue)).await.map(drop)
    }
}

#[async_trait]
impl Bus for RedisBus {
    async fn publish(&self, notice: Bytes) -> Result<(), BusError> {
        let published = self.publish_at_home(&self.channel, notice.clone(), Queue::Bulk).await;
        if published.is_err() && self.redis.is_cluster() {
            let arguments = vec![Bytes::from(self.channel.clone()), notice];
            // The write is replayed whether or not this gets through.
            let _ = self.redis.run_elsewhere("PUBLISH", arguments, self.channel.as_bytes()).await;
        }
        published.map_err(bus_error)
    }

    fn is_reachable(&self) -> bool {
        self.redis.reachable(self.channel.as_bytes())
    }

    async fn subscribe(&self) -> Result<Box<dyn Feed>, BusError> {
        let channels = vec![self.channel.clone(), self.beats.clone()];
        let subscription = self.redis.subscribe(self.channel.as_bytes(), channels).await;
        Ok(Box::new(subscription.map_err(bus_error)?))
    }

    async fn beat(&self, message: Bytes) -> Result<(), BusError> {
        self.publish_at_home(&self.beats, message, Queue::Upkeep).await.map_err(bus_error)
    }
}

#[async_trait]
impl Feed for Subscription {
    async fn next(&mut self) -> Option<Bytes> {
        Subscription::next(self).await
    }
}

fn bus_error(fault: Fault) -> BusError {
    match fault {
        Fault::Refused(_) => BusError::Refused(fault.to_string()),
        _ => BusError::Outage(fault.to_string()),
    }
}
