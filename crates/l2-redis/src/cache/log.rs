//! The change log in Redis: its lines, its members, and what it remembers of its own faults.
//!
//! All of it is in one slot, so that one script can number a write, record it and publish it. No script
//! here reads the server's clock or asks who the server is. The caller passes what its connection knows
//! of both.

mod reply;
mod request;
mod voids;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use seawall_invalidation::{Event, Line, NOBODY, Restore, Scope, unique_id};
use tokio::time::Instant;

pub use self::reply::{Appended, LogState, Vanished};
pub use self::request::{Beat, Caller, Role, SweepStep};
pub use self::voids::Voids;
use super::names::LogNames;
use crate::reply::{Items, hex, unexpected};
use crate::scripts;
use crate::transport::{Command, Fault, Queue, Redis, Script};

/// How the tags are listed among a writer's scopes. No escaped name has this form.
const TAGS: &str = "#";

/// One instance's access to a namespace's log.
pub struct Log {
    redis: Redis,
    names: LogNames,
    instance: u64,
}

impl Log {
    pub(crate) fn new(redis: Redis, namespace: &str, instance: u64) -> Self {
        Self { redis, names: LogNames::new(namespace), instance }
    }

    /// A Redis key in its slot.
    pub fn key(&self) -> &Bytes {
        &self.names.tags
    }

    /// The same, for a caller who has no connection yet.
    pub fn key_in(namespace: &str) -> Bytes {
        LogNames::new(namespace).tags
    }

    /// The number of its database.
    pub fn database(&self) -> u32 {
        self.redis.database()
    }

    /// Its server's clock in Unix milliseconds, if that is connected.
    pub fn now_ms(&self) -> Result<u64, Fault> {
        Ok(self.redis.server_of(self.key()).ok_or(Fault::Unavailable)?.now_ms)
    }

    /// Adds a line.
    pub async fn append(&self, caller: &Caller, event: &Event) -> Result<Appended, Fault> {
        let append = self.command(&scripts::LOG_APPEND, caller)?.arg(event.text(self.instance));
        Appended::decode(Items::of(self.redis.run(append).await)?)
    }

    /// Sends a heartbeat.
    pub async fn beat(&self, caller: &Caller, beat: &Beat<'_>) -> Result<LogState, Fault> {
        let (role, leaves_after) = match beat.role {
            Role::Observer => ("observer", 0),
            Role::Member => ("member", 0),
            Role::Leaving { last_stamp } => ("leaving", last_stamp),
        };
        let mut command = self.command(&scripts::LOG_BEAT, caller)?.arg(role).int(leaves_after);
        command = command.int(beat.page_bytes.unwrap_or(0) as u64);
        for flag in [beat.must_publish, beat.is_witness] {
            command = command.int(flag.into());
        }
        let (expected, voids) = beat.voids.clone().unwrap_or_default();
        command = command.int(beat.tag_lag.as_millis() as u64).arg(expected).arg(voids.to_string());
        let claim = beat.relayed.and_then(|report| report.claim);
        let coverage = claim.map(|claim| claim.coverage).unwrap_or_default();
        command = command
            .arg(claim.map(|claim| claim.expected_until.to_string()).unwrap_or_default())
            .arg(format!("{:x}", coverage.relay))
            .int(coverage.from)
            .int(coverage.until);
        for change in beat.relayed.iter().flat_map(|report| &report.changes) {
            command = command.arg(Event::Change(change.clone()).text(NOBODY));
        }
        let reply = self.redis.run(command.in_queue(Queue::Upkeep)).await?;
        LogState::decode(
            (Instant::now(), reply.now_ms),
            Items::of(Ok(reply))?,
            beat.page_bytes.is_some(),
        )
    }

    /// Puts back what the log has lost, and returns the number of its latest line.
    pub async fn restore(&self, caller: &Caller, restore: &Restore) -> Result<u64, Fault> {
        let command = self.command(&scripts::LOG_RESTORE, caller)?.in_queue(Queue::Upkeep);
        let command = command.int(restore.kept_from).int(restore.has_lost_more.into());
        let command = restore.lines.iter().fold(command, |it, line| it.arg(line.text().to_owned()));
        Items::of(self.redis.run(command).await)?.number()
    }

    /// Takes a step of the sweep: forgets the lines that are `done`, which the last step returned, and
    /// returns the oldest that are due. `None` if it is another instance's turn.
    pub async fn sweep(&self, step: SweepStep, done: &[Line]) -> Result<Option<Vec<Line>>, Fault> {
        let changes = done.iter().filter_map(|line| line.original().1.into_change());
        let keyspaces = BTreeSet::from_iter(changes.filter_map(|change| match change.scope {
            Scope::Keyspace(name) => Some(name),
            Scope::Tags => None,
        }));
        let mut keys = vec![self.names.state.clone(), self.names.lines.clone()];
        keys.extend(keyspaces.iter().map(|keyspace| self.names.key_list(keyspace)));
        let command = Command::script(&scripts::LOG_SWEEP, keys).arg(hex(self.instance));
        let (swept, count) = (done.last().map_or(0, Line::number), done.len() as u64);
        let numbers = [self.now_ms()?, step.epoch, swept, count, step.watermarked, step.due];
        let command = numbers.into_iter().fold(command, Command::int).in_queue(Queue::Upkeep);
        let command = command.names(&Vec::from_iter(keyspaces));
        let mut items = Items::of(self.redis.run(command).await)?;
        if items.number()? == 0 {
            return Ok(None);
        }
        Line::parse_all(&items.text()?).map(Some).ok_or_else(unexpected)
    }

    /// Some of the lines after this number, the oldest first. It writes nothing and runs no script.
    pub async fn peek_lines(&self, after: u64) -> Result<Vec<Line>, Fault> {
        let range = Command::new("ZRANGE", self.names.lines.clone()).arg(format!("({after}"));
        let range = ["+inf", "BYSCORE", "LIMIT", "0", "256"].into_iter().fold(range, Command::arg);
        let lines = self.redis.run(range).await?.value;
        let lines = lines.items().iter().map(|line| line.text().and_then(Line::parse));
        lines.collect::<Option<_>>().ok_or_else(unexpected)
    }

    /// Forgets the writers that are long gone, and claims those that the caller is to clear for: those
    /// that vanished in an outage which it saw begin so long ago, and those that another has left undone.
    /// `None` if it is too early to tell, because of a later outage.
    pub async fn claim_vanished_writers(
        &self,
        outage: Option<Duration>,
    ) -> Result<Option<Vanished>, Fault> {
        let mut items = Items::of(self.redis.run(self.about_writers(outage)?).await)?;
        if items.number()? == 0 {
            return Ok(None);
        }
        let mut vanished = Vanished::default();
        while !items.is_empty() {
            vanished.writers.push(items.text()?);
            vanished.scopes.extend(items.text()?.split(' ').skip(1).map(|name| match name {
                TAGS => Scope::Tags,
                keyspace => Scope::Keyspace(Arc::from(keyspace)),
            }));
        }
        Ok(Some(vanished))
    }

    /// What these writers used to write has been cleared.
    pub async fn forget_writers(&self, writers: Vec<String>) -> Result<(), Fault> {
        let command = writers.into_iter().fold(self.about_writers(None)?, Command::arg);
        self.redis.run(command).await.map(drop)
    }

    fn about_writers(&self, outage: Option<Duration>) -> Result<Command, Fault> {
        let (keys, now_ms) =
            (vec![self.names.state.clone(), self.names.writers.clone()], self.now_ms()?);
        let began = outage.map_or(0, |ago| now_ms.saturating_sub(ago.as_millis() as u64));
        Ok(Command::script(&scripts::LOG_WRITERS, keys).int(now_ms).int(began))
    }

    /// With the arguments that `scripts/log.lua` takes.
    fn command(&self, script: &'static Script, caller: &Caller) -> Result<Command, Fault> {
        let server = self.redis.server_of(self.key()).ok_or(Fault::Unavailable)?;
        let LogNames { state, lines, members, writers, tags, clears, channel, .. } =
            self.names.clone();
        let scopes = caller.scopes.iter().flat_map(|scope| match scope {
            Scope::Keyspace(name) => [" ", name],
            Scope::Tags => [" ", TAGS],
        });
        let command = Command::script(script, vec![state, lines, members, writers, tags, clears])
            .arg(channel)
            .int(self.database().into())
            .arg(format!("{:x}", self.instance))
            .arg(String::from_iter(scopes));
        // An id has six bytes in an entry.
        let fresh = (unique_id() >> 18).max(1);
        let Caller { epoch, applied, highest, lapsed, .. } = *caller;
        let numbers = [server.now_ms, server.id, fresh, epoch, applied, highest, lapsed];
        Ok(numbers.into_iter().fold(command, Command::int))
    }
}
