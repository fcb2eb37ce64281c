//! The instances that share a guard's budget. Each reports its demand, and is given its share.

use bytes::Bytes;

use crate::reply::{Items, hex};
use crate::scripts;
use crate::transport::{Command, Fault, Queue, Redis};

/// What an instance says when it checks in. All but the last are numbers of loads at once.
#[derive(Default)]
pub struct Claim {
    /// The whole fleet's.
    pub budget: usize,
    /// Those that it is running now.
    pub running: usize,
    /// The most that it may be given while the list of members is too young to be complete.
    pub most_if_young: usize,
    /// What it has been running on average. It holds no more than this if it falls silent.
    pub used: usize,
    /// What would keep its queue from growing. Everybody's needs are met before anybody's wants.
    pub needs: usize,
    /// What would spare its reads any wait.
    pub wants: usize,
    /// Whether it is serving reads, if only with hits.
    pub is_serving: bool,
}

/// What it learns by checking in.
#[derive(Clone, Copy, Default)]
pub struct Allotment {
    /// How many loads it may run at once.
    pub share: usize,
    /// How many instances there are.
    pub members: usize,
    /// How many of them are serving reads.
    pub serving: usize,
    /// What they all hold together.
    pub held: usize,
    /// Some instances may have yet to check in.
    pub is_young: bool,
}

/// One instance's access to the lists of members in a namespace, of which each guard has one.
pub struct Memberships {
    redis: Redis,
    namespace: String,
    instance: String,
}

impl Memberships {
    pub(crate) fn new(redis: Redis, namespace: &str, instance: u64) -> Self {
        Self { redis, namespace: namespace.to_owned(), instance: hex(instance) }
    }

    /// Becomes or stays a member for the guard with this escaped name.
    pub async fn check_in(&self, guard: &str, claim: &Claim) -> Result<Allotment, Fault> {
        let members = self.key(guard);
        let reports = Bytes::from(format!("{}:#shares:{{{members}}}", self.namespace));
        let now_ms = self.redis.server_of(members.as_bytes()).ok_or(Fault::Unavailable)?.now_ms;
        let command = Command::script(&scripts::MEMBERS, vec![members.into(), reports]);
        let command = command.arg(self.instance.clone()).int(now_ms).in_queue(Queue::Upkeep);
        let Claim { budget, running, most_if_young, used, needs, wants, is_serving } = *claim;
        let numbers = [budget, running, most_if_young, used, needs, wants, is_serving.into()];
        let command =
            numbers.into_iter().fold(command, |it, number| it.int(number.min(1 << 30) as u64));
        let mut reply = Items::of(self.redis.run(command).await)?;
        let mut number = || reply.number().map(|number| number as usize);
        Ok(Allotment {
            share: number()?,
            members: number()?,
            serving: number()?,
            held: number()?,
            is_young: number()? == 1,
        })
    }

    /// Stops being one.
    pub async fn check_out(&self, guard: &str) -> Result<(), Fault> {
        let leave = Command::new("ZREM", self.key(guard).into()).arg(self.instance.clone());
        self.redis.run(leave.in_queue(Queue::Upkeep)).await.map(drop)
    }

    fn key(&self, guard: &str) -> String {
        format!("{}:#roll:{guard}", self.namespace)
    }
}
