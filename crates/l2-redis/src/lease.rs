//! Reading entries, and the lease that guards every store.
//!
//! The lease is a random token kept inside the entry. A delete, an eviction or a flush therefore
//! revokes it, and a load whose token is gone stores nothing.

use std::time::Duration;

use bytes::Bytes;
use seawall_invalidation::unique_id;
use seawall_policy::FOREVER;
use tokio::time::Instant;

use crate::entry::{Body, Raw};
use crate::reply::{flag, unexpected};
use crate::scripts;
use crate::transport::{Command, Fault, Redis, Reply, Script, Value};

/// The right to store one entry.
#[derive(Clone)]
pub struct Lease {
    name: Bytes,
    token: u64,
    /// A time by the clock of the server that granted it, and the same moment here.
    granted: (u64, Instant),
}

impl Lease {
    fn new(name: Bytes) -> Self {
        Self { name, token: unique_id(), granted: (0, Instant::now()) }
    }

    fn granted_at(self, now_ms: u64) -> Self {
        Self { granted: (now_ms, Instant::now()), ..self }
    }

    fn command(&self, script: &'static Script) -> Command {
        Command::script(script, vec![self.name.clone()]).arg(self.token.to_be_bytes().to_vec())
    }

    /// Stores a body that was loaded `age` ago and is of use for `keep` more. `primary` is the
    /// entry's Redis key, also when the lease is on a copy.
    pub fn store(&self, primary: &[u8], body: &Body, age: Duration, keep: Duration) -> LeaseUpdate {
        let keep = if keep >= FOREVER { 0 } else { keep.as_millis().max(1) as u64 };
        let store = self.update("store").0.arg(body.encode(primary));
        // The time that the command takes to arrive must not make the entry younger.
        let sent_ms = self.granted.0 + self.granted.1.elapsed().as_millis() as u64 + 1;
        LeaseUpdate(store.int(age.as_millis() as u64).int(keep).int(sent_ms))
    }

    /// Keeps the lease for another term.
    pub fn extend(&self) -> LeaseUpdate {
        self.update("renew")
    }

    /// Gives the lease up, and leaves any old value.
    pub fn release(&self) -> LeaseUpdate {
        self.update("release")
    }

    /// Gives the lease up, and deletes any old value.
    pub fn discard(&self) -> LeaseUpdate {
        self.update("discard")
    }

    fn update(&self, action: &'static str) -> LeaseUpdate {
        LeaseUpdate(self.command(&scripts::SETTLE).arg(action))
    }
}

/// Something to do with a lease if it is still held.
pub struct LeaseUpdate(Command);

/// The answer to asking for a lease.
pub enum LeaseReply {
    /// It is ours.
    Granted(Lease),
    /// Another load holds it. The number tells that load from others.
    Held(u64),
    /// The entry has a body that the caller has not seen.
    Changed(Raw),
}

/// The entries of a namespace, by their Redis keys.
pub struct Entries {
    redis: Redis,
}

impl Entries {
    pub(crate) fn new(redis: Redis) -> Self {
        Self { redis }
    }

    /// Reads one key, in one round trip that concurrent reads share.
    pub async fn read(&self, name: Bytes) -> Result<Raw, Fault> {
        raw(self.redis.get(name).await)
    }

    /// Reads each key with a plain `GET`, in one round trip per node.
    pub async fn read_all(&self, names: Vec<Bytes>) -> Vec<Result<Raw, Fault>> {
        if let [name] = &names[..] {
            return vec![self.read(name.clone()).await];
        }
        let commands = names.into_iter().map(|name| Command::new("GET", name)).collect();
        // Boxed to keep the future of a single read small.
        Box::pin(self.redis.run_all(commands)).await.into_iter().map(raw).collect()
    }

    /// Asks for the lease of each key, given the [fingerprint](Raw::fingerprint) last seen there.
    pub async fn request_leases(
        &self,
        wanted: Vec<(Bytes, Bytes)>,
    ) -> Vec<Result<LeaseReply, Fault>> {
        let ask = |(name, seen): (Bytes, Bytes)| {
            let lease = Lease::new(name);
            (lease.command(&scripts::CLAIM).arg(seen), lease)
        };
        let (commands, leases): (Vec<_>, Vec<_>) = wanted.into_iter().map(ask).unzip();
        let parse = |(reply, lease): (Result<Reply, Fault>, Lease)| match reply? {
            Reply { value: Value::Int(1), now_ms } => {
                Ok(LeaseReply::Granted(lease.granted_at(now_ms)))
            }
            Reply { value: Value::Int(holder), .. } => Ok(LeaseReply::Held(holder.unsigned_abs())),
            entry => raw(Ok(entry)).map(LeaseReply::Changed),
        };
        self.redis.run_all(commands).await.into_iter().zip(leases).map(parse).collect()
    }

    /// Deletes an entry and takes its lease in one step. `None` if Redis had no room for a lease.
    pub async fn delete_and_lease(&self, name: Bytes) -> Result<Option<Lease>, Fault> {
        let lease = Lease::new(name);
        let reply = self.redis.run(lease.command(&scripts::SEIZE)).await?;
        let lease = lease.granted_at(reply.now_ms);
        Ok(flag(Ok(reply))?.then_some(lease))
    }

    /// Carries out the updates, and says for each whether its lease was still held.
    pub async fn update_leases(&self, updates: Vec<LeaseUpdate>) -> Vec<Result<bool, Fault>> {
        let commands = updates.into_iter().map(|update| update.0).collect();
        self.redis.run_all(commands).await.into_iter().map(flag).collect()
    }

    /// Deletes keys, one command each so that they may be in any slots.
    pub async fn delete(&self, names: Vec<Bytes>) -> Vec<Result<(), Fault>> {
        let commands = names.into_iter().map(|name| Command::new("DEL", name)).collect();
        self.redis.run_all(commands).await.into_iter().map(|reply| reply.map(drop)).collect()
    }
}

fn raw(reply: Result<Reply, Fault>) -> Result<Raw, Fault> {
    match reply {
        Ok(Reply { value: Value::Nil, now_ms }) => Ok(Raw { bytes: None, now_ms }),
        Ok(Reply { value: Value::Bytes(bytes), now_ms }) => Ok(Raw { bytes: Some(bytes), now_ms }),
        Ok(_) => Err(unexpected()),
        // A list or a hash under our key is one more thing that does not parse, and is replaced.
        Err(Fault::Refused(text)) if text.starts_with("WRONGTYPE") => {
            Ok(Raw { bytes: Some(Bytes::new()), now_ms: 0 })
        }
        Err(fault) => Err(fault),
    }
}
