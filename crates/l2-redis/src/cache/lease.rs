//! Reading entries, and the lease that guards every store.
//!
//! The lease is a token kept inside the entry. A delete, an eviction or a flush therefore revokes it,
//! and a load whose token is gone stores nothing.
//!
//! Six of a token's eight bytes are a mark, so that a refresh does not hide the mark of the value that
//! is still being served. Should two loads draw the same token, the older one's value is void by its
//! own mark.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join;
use seawall_invalidation::unique_id;
use seawall_policy::FOREVER;
use tokio::task::yield_now;
use tokio::time::Instant;
use tracing::Span;

use super::entry::{Body, LEASE, Raw, Seen};
use crate::reply::{flag, unexpected};
use crate::scripts;
use crate::transport::{Command, Fault, Queue, ReadOptions, Redis, Reply, Script, Value};

/// The right to store one entry.
#[derive(Clone)]
pub struct Lease {
    name: Bytes,
    token: u64,
    /// A time by the clock of the server that granted it, and the same moment here.
    granted: (u64, Instant),
}

impl Lease {
    fn new(name: Bytes, mark: u64) -> Self {
        Self { name, token: mark << 16 | unique_id() & 0xFFFF, granted: (0, Instant::now()) }
    }

    fn granted_at(self, now_ms: u64) -> Self {
        Self { granted: (now_ms, Instant::now()), ..self }
    }

    fn command(&self, script: &'static Script) -> Command {
        Command::script(script, vec![self.name.clone()])
            .with_time()
            .arg(self.token.to_be_bytes().to_vec())
    }

    /// Stores a body, if the lease still stands. `identity` is what its checksum ties it to.
    pub fn store(&self, identity: &[u8], body: &Body, terms: StoreTerms) -> LeaseUpdate {
        let StoreTerms { mark, age, keep, replaces_older } = terms;
        let keep = if keep >= FOREVER { 0 } else { keep.as_millis().max(1) as u64 };
        let action = if replaces_older { "replace" } else { "store" };
        let store = self.update(action).0.arg(body.encode(identity));
        // The time that the command takes to arrive must not make the entry younger.
        let sent_ms = self.granted.0 + self.granted.1.elapsed().as_millis() as u64 + 1;
        let command = store.int(age.as_millis() as u64).int(keep).int(sent_ms).int(mark);
        let command = command.arg(body.load_ms().to_be_bytes().to_vec());
        // A small commit costs no more than an extension would, and waits where that would.
        LeaseUpdate(if command.weight() == 1 {
            command
        } else {
            command.in_queue(Queue::LargeCommits)
        })
    }

    /// Keeps the lease for another term.
    pub fn extend(&self) -> LeaseUpdate {
        // Once a term has passed, there is no lease left to extend.
        LeaseUpdate(self.update("renew").0.until(Some(Instant::now() + LEASE)))
    }

    /// The time since it was granted.
    pub fn age(&self) -> Duration {
        self.granted.1.elapsed()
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
        LeaseUpdate(self.command(&scripts::SETTLE).arg(action).in_queue(Queue::Leases))
    }
}

/// How a body is stored.
#[derive(Clone, Copy, Default)]
pub struct StoreTerms {
    /// A number of the change log from before its load.
    pub mark: u64,
    /// How long ago it was loaded.
    pub age: Duration,
    /// How much longer it is of use.
    pub keep: Duration,
    /// It is stored without its lease too, in place of a lease or an entry with a lower mark.
    pub replaces_older: bool,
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

    /// Reads one key.
    pub async fn read(&self, name: Bytes, options: &ReadOptions) -> Result<Raw, Fault> {
        raw(self.redis.run(Command::get(name, options)).await)
    }

    /// Reads the keys in one round trip per node.
    pub async fn read_all(
        &self,
        names: Vec<Bytes>,
        options: &ReadOptions,
    ) -> Vec<Result<Raw, Fault>> {
        let commands = names.into_iter().map(|name| Command::get(name, options)).collect();
        self.redis.run_all(commands).await.into_iter().map(raw).collect()
    }

    /// Reads the keys of different callers, as [`Redis::get_each`] does.
    pub async fn read_each<R: Send>(
        &self,
        readers: Vec<R>,
        name_and_span: impl Fn(&R) -> (&Bytes, &Span) + Send,
        options: &ReadOptions,
        deliver: impl Fn(R, Result<Raw, Fault>) + Sync,
    ) {
        let deliver = |reader, reply| deliver(reader, raw(reply));
        self.redis.get_each(readers, name_and_span, options, deliver).await;
    }

    /// Asks for the lease of each key, given what was last seen there. `mark` is the log's
    /// latest number that the caller knows.
    pub async fn request_leases(
        &self,
        wanted: Vec<(Bytes, Seen)>,
        mark: u64,
        options: &ReadOptions,
    ) -> Vec<Result<LeaseReply, Fault>> {
        let large = !options.sizes.are_small();
        let ask = |(name, seen): (Bytes, Seen)| {
            let lease =
                Lease::new(name, if seen.fingerprint.is_empty() { mark } else { seen.mark });
            let claim =
                lease.command(&scripts::CLAIM).arg(seen.fingerprint).in_queue(Queue::Claims);
            (claim.until(options.deadline).in_short_parts(large), lease)
        };
        let (commands, leases): (Vec<_>, Vec<_>) = wanted.into_iter().map(ask).unzip();
        // One task starts all the batches of a `get_many`. Without this, the first one's leases
        // would run while the task prepares the others.
        if commands.len() > 1 {
            yield_now().await;
        }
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
    pub async fn delete_and_lease(&self, name: Bytes, mark: u64) -> Result<Option<Lease>, Fault> {
        let lease = Lease::new(name, mark);
        let reply = self.redis.run(lease.command(&scripts::SEIZE)).await?;
        let lease = lease.granted_at(reply.now_ms);
        Ok(flag(Ok(reply))?.then_some(lease))
    }

    /// Carries out the updates, and says for each whether its lease was still held.
    pub async fn update_leases(&self, updates: Vec<LeaseUpdate>) -> Vec<Result<bool, Fault>> {
        let is_large = |LeaseUpdate(command): &LeaseUpdate| command.queue() == Queue::LargeCommits;
        let sizes = Vec::from_iter(updates.iter().map(is_large));
        let (large, small): (Vec<_>, Vec<_>) = updates.into_iter().partition(is_large);
        let run = |updates: Vec<LeaseUpdate>| {
            self.redis.run_all(updates.into_iter().map(|update| update.0).collect())
        };
        let (small, large) = join(run(small), run(large)).await;
        let mut replies = [small.into_iter(), large.into_iter()];
        sizes.into_iter().filter_map(|it| replies[usize::from(it)].next()).map(flag).collect()
    }

    /// Deletes an entry if it still has this [fingerprint](Raw::fingerprint), and says whether it
    /// had. A load that holds the key's lease keeps it.
    pub async fn delete_if(&self, name: Bytes, fingerprint: Bytes) -> Result<bool, Fault> {
        let delete = Command::script(&scripts::DELETE_IF, vec![name]).with_time();
        flag(self.redis.run(delete.arg(fingerprint)).await)
    }

    /// Stores a hot copy of the entry whose Redis key is `primary`. It needs no lease, because its mark
    /// is tested like any other.
    pub async fn store_copy(
        &self,
        (copy, primary): (Bytes, &[u8]),
        body: &Body,
        terms: StoreTerms,
    ) -> Result<(), Fault> {
        let now_ms = self.redis.server_of(&copy).ok_or(Fault::Unavailable)?.now_ms;
        let loaded_ms = now_ms.saturating_sub(terms.age.as_millis() as u64);
        let set = Command::new("SET", copy).arg(body.encode_whole(primary, terms.mark, loaded_ms));
        self.redis.run(set.arg("PX").int(terms.keep.as_millis().max(1) as u64)).await.map(drop)
    }

    /// The [mark](Raw::mark) of each entry or lease. `None` where there is neither.
    pub async fn marks(&self, names: Vec<Bytes>) -> Vec<Result<Option<u64>, Fault>> {
        let commands = names.into_iter().map(|name| Command::new("GETRANGE", name).int(0).int(15));
        let mark =
            |raw: Raw| raw.bytes.as_ref().is_some_and(|it| !it.is_empty()).then(|| raw.mark());
        let replies = self.redis.run_all(commands.collect()).await;
        replies.into_iter().map(|reply| raw(reply).map(mark)).collect()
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
