//! The Bloom filter in Redis: a plain bitmap, described by the keyspace's record.
//!
//! One script both decides that the filter is complete and tests the keys, so no loss can fall
//! between the two. A build collects the adds that happen meanwhile in a bitmap of their own, and
//! merges it with the builder's in the step that swaps the filter in.

use std::time::Duration;

use bytes::Bytes;
use seawall_policy::{Bitmap, Shape};
use tokio::time::Instant;

use super::names::KeyNames;
use crate::reply::{Items, flag, hex, unexpected};
use crate::scripts;
use crate::transport::{Command, Fault, Queue, Redis, Value};

/// Small enough that no command keeps Redis busy for long.
const CHUNK_BYTES: usize = 256 * 1024;
const KEYS_PER_CALL: usize = 128;

/// Why a filter may not reject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// There is none, or a write could not add its key.
    NotBuilt,
    /// Its bitmap was evicted or deleted.
    Lost,
    /// The server has restarted or failed over since it was built.
    ServerChanged,
    /// It is past its greatest age.
    TooOld,
}

/// A complete filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LiveFilter {
    /// Names the build that made it.
    pub id: u64,
    /// Its shape.
    pub shape: Shape,
    /// About how many keys it holds.
    pub keys: u64,
    /// The time since it was swapped in.
    pub age: Duration,
    /// A number of the change log from before its build, if the script could not tell whether the server has
    /// changed since. The filter then counts only if an entry with that mark would.
    pub mark: Option<u64>,
}

/// The answer to asking for a build.
pub enum Begun<'a> {
    /// Every add now reaches the new filter too.
    Yes(Build<'a>),
    /// Another build is running.
    Taken,
    /// Some writer may not know yet that there is a filter.
    TooEarly,
}

/// The Bloom filters of a namespace's keyspaces.
pub struct Filters {
    redis: Redis,
}

impl Filters {
    pub(crate) fn new(redis: Redis) -> Self {
        Self { redis }
    }

    /// Adds escaped keys to the keyspace's filters, if it has any.
    pub async fn add(&self, names: &KeyNames, keys: &[impl AsRef<str>]) -> Result<(), Fault> {
        let add = |keys| Command::script(&scripts::FILTER_ADD, names.filter_keys(2)).names(keys);
        let replies = self.redis.run_all(keys.chunks(KEYS_PER_CALL).map(add).collect()).await;
        replies.into_iter().try_for_each(|reply| reply.map(drop))
    }

    /// The filter if it is complete, with whether it may hold each of the escaped keys.
    pub async fn check(
        &self,
        names: &KeyNames,
        max_age: Duration,
        keys: &[impl AsRef<str>],
        deadline: Option<Instant>,
    ) -> Result<Result<(LiveFilter, Vec<bool>), Flaw>, Fault> {
        // It names the same keys as an add, so that a migrating slot refuses both or neither.
        let check = |keys| {
            let command = Command::script(&scripts::FILTER_CHECK, names.filter_keys(2)).with_time();
            command.int(max_age.as_millis() as u64).names(keys).until(deadline).in_short_parts(true)
        };
        let chunks = keys.chunks(KEYS_PER_CALL).chain(keys.is_empty().then_some(keys));
        let (mut live, mut present) = (None, Vec::with_capacity(keys.len()));
        for reply in self.redis.run_all(chunks.map(check).collect()).await {
            let mut items = Items::of(reply)?;
            match items.number()? {
                0 => {}
                1 => return Ok(Err(Flaw::NotBuilt)),
                2 => return Ok(Err(Flaw::Lost)),
                3 => return Ok(Err(Flaw::ServerChanged)),
                _ => return Ok(Err(Flaw::TooOld)),
            }
            let (id, bits, hashes) = (items.id()?, items.number()?, items.number()?);
            let shape = Shape::new(bits, hashes as u32).ok_or_else(unexpected)?;
            let (keys, age) = (items.number()?, Duration::from_millis(items.number()?));
            let mark = Some(items.number()?).filter(|mark| *mark > 0);
            live = Some(LiveFilter { id, shape, keys, age, mark });
            while !items.is_empty() {
                present.push(items.number()? == 1);
            }
        }
        let live = live.filter(|_| present.len() == keys.len()).ok_or_else(unexpected)?;
        Ok(Ok((live, present)))
    }

    /// Reads the live bitmap in chunks. It is not one snapshot, so it must not reject a key.
    pub async fn download(&self, names: &KeyNames, shape: Shape) -> Result<Option<Bitmap>, Fault> {
        let mut bytes = Vec::with_capacity(shape.bytes());
        for start in (0..shape.bytes() as u64).step_by(CHUNK_BYTES) {
            let get = Command::new("GETRANGE", names.bitmap()).int(start);
            match self.redis.run(get.int(start + CHUNK_BYTES as u64 - 1)).await?.value {
                Value::Bytes(chunk) => bytes.extend_from_slice(&chunk),
                _ => return Ok(None),
            }
        }
        Ok(Bitmap::from_bytes(shape, bytes))
    }

    /// Asks to build a filter of this shape beside the live one. `mark` is the log's latest number.
    pub async fn begin_build<'a>(
        &'a self,
        names: &'a KeyNames,
        shape: Shape,
        mark: u64,
    ) -> Result<Begun<'a>, Fault> {
        let (id, mark) = (seawall_invalidation::unique_id(), mark.max(1));
        let build = Build { redis: &self.redis, names, id, mark };
        let begin = build.step("begin").int(shape.bits()).int(shape.hashes().into());
        match self.redis.run(begin).await?.value {
            Value::Int(1) => Ok(Begun::Yes(build)),
            Value::Int(0) => Ok(Begun::Taken),
            _ => Ok(Begun::TooEarly),
        }
    }
}

/// A running build. It lapses after five seconds unless it is extended.
pub struct Build<'a> {
    redis: &'a Redis,
    names: &'a KeyNames,
    id: u64,
    mark: u64,
}

impl Build<'_> {
    /// The id that the filter will have.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Keeps the build for another five seconds. False if it has lapsed already.
    pub async fn extend(&self) -> Result<bool, Fault> {
        self.run(self.step("renew")).await
    }

    /// Makes `bitmap`, with everything added meanwhile, the live filter, and keeps it for `keep`.
    /// False if the build has lapsed or a part of it was lost.
    pub async fn swap(&self, bitmap: &Bitmap, keys: u64, keep: Duration) -> Result<bool, Fault> {
        for (n, chunk) in bitmap.as_bytes().chunks(CHUNK_BYTES).enumerate() {
            let upload = self.step("upload").int((n * CHUNK_BYTES) as u64);
            if !self.run(upload.arg(Bytes::copy_from_slice(chunk))).await? {
                return Ok(false);
            }
        }
        self.run(self.step("swap").int(keys).int(keep.as_millis() as u64).int(self.mark)).await
    }

    /// Ends the build, so that another need not wait for it to lapse.
    pub async fn abandon(&self) {
        // If this fails the build lapses.
        let _ = self.run(self.step("abandon")).await;
    }

    fn step(&self, step: &'static str) -> Command {
        Command::script(&scripts::FILTER_BUILD, self.names.filter_keys(3))
            .with_time()
            .in_queue(Queue::Leases)
            .arg(step)
            .arg(hex(self.id))
    }

    async fn run(&self, command: Command) -> Result<bool, Fault> {
        flag(self.redis.run(command).await)
    }
}
