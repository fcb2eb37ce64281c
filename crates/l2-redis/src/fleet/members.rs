//! The instances that share a guard's budget. Each checks in once a second.

use std::time::Duration;

use bytes::Bytes;

use crate::reply::{Items, hex};
use crate::scripts;
use crate::transport::{Command, Fault, Queue, Redis, Reply};

/// What an instance learns by checking in.
pub struct Members {
    /// How many there are, those that have been silent for less than two minutes included.
    pub count: u64,
    /// For how long all of them have been able to check in. A young list may lack some.
    pub age: Duration,
}

/// One instance's access to the lists of members in a namespace, of which each guard has one.
pub struct Memberships {
    redis: Redis,
    prefix: String,
    instance: String,
}

impl Memberships {
    pub(crate) fn new(redis: Redis, namespace: &str, instance: u64) -> Self {
        Self { redis, prefix: format!("{namespace}:#roll:"), instance: hex(instance) }
    }

    /// Becomes or stays a member for the guard with this escaped name.
    pub async fn check_in(&self, guard: &str) -> Result<Members, Fault> {
        let command = Command::script(&scripts::MEMBERS, vec![self.key(guard)]);
        let mut reply = Items::of(self.run(command).await)?;
        Ok(Members { count: reply.number()?, age: Duration::from_millis(reply.number()?) })
    }

    /// Stops being one.
    pub async fn check_out(&self, guard: &str) -> Result<(), Fault> {
        self.run(Command::new("ZREM", self.key(guard))).await.map(drop)
    }

    async fn run(&self, command: Command) -> Result<Reply, Fault> {
        self.redis.run(command.arg(self.instance.clone()).in_queue(Queue::Upkeep)).await
    }

    fn key(&self, guard: &str) -> Bytes {
        format!("{}{guard}", self.prefix).into()
    }
}
