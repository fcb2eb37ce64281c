//! The roll of the instances that share a guard's budget. Each signs it once a second.

use std::time::Duration;

use bytes::Bytes;

use crate::reply::{Items, hex};
use crate::scripts;
use crate::transport::{Command, Fault, Queue, Redis, Reply};

/// What an instance learns by signing.
pub struct Roll {
    /// The instances on it, those that have been silent for less than two minutes included.
    pub members: u64,
    /// How long it has been open to all of them. A young roll may lack some.
    pub age: Duration,
}

/// One instance's access to the rolls of a namespace.
pub struct Rolls {
    redis: Redis,
    prefix: String,
    instance: String,
}

impl Rolls {
    pub(crate) fn new(redis: Redis, namespace: &str, instance: u64) -> Self {
        Self { redis, prefix: format!("{namespace}:#roll:"), instance: hex(instance) }
    }

    /// Signs the roll of the guard with this escaped name.
    pub async fn sign(&self, guard: &str) -> Result<Roll, Fault> {
        let command = Command::script(&scripts::ROLL, vec![self.key(guard)]);
        let mut reply = Items::of(self.run(command).await)?;
        Ok(Roll { members: reply.number()?, age: Duration::from_millis(reply.number()?) })
    }

    /// Leaves it.
    pub async fn sign_off(&self, guard: &str) -> Result<(), Fault> {
        self.run(Command::new("ZREM", self.key(guard))).await.map(drop)
    }

    async fn run(&self, command: Command) -> Result<Reply, Fault> {
        self.redis.run(command.arg(self.instance.clone()).in_queue(Queue::Upkeep)).await
    }

    fn key(&self, guard: &str) -> Bytes {
        format!("{}{guard}", self.prefix).into()
    }
}
