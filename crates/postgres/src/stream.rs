//! Turns the slot's stream into commits, each with the keys and tags that it has made stale.

mod pgoutput;
mod tables;

use std::collections::BTreeSet;

use pgwire_replication::{Lsn, ReplicationEvent};
use seawall::follower_access::Scope;
use xxhash_rust::xxh3::xxh3_64;

use self::pgoutput::Message;
use self::tables::{Name, Tables};
use crate::Error;
use crate::heartbeat::Heartbeat;
use crate::rules::{Rule, Rules};
use crate::stale::{Cause, Stale};

/// The most memory for the names of one transaction. Beyond it, the rule with the most is cleared.
pub(crate) const MAX_COMMIT_BYTES: usize = 16 << 20;

/// A transaction that has been committed.
pub(crate) struct Commit {
    pub(crate) stamp: Stamp,
    pub(crate) stale: Stale,
    /// The rules for which a row's key could not be told.
    pub(crate) unreadable: BTreeSet<usize>,
    pub(crate) heartbeat: Option<Heartbeat>,
}

/// Which commit it is.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub(crate) transaction: u32,
    /// Where its commit record begins. A stream that starts here sends it again.
    pub(crate) position: Lsn,
    /// On the database's clock, in microseconds since the year 2000.
    pub(crate) time: i64,
}

impl Stamp {
    /// The id of the clear that this commit causes for a rule. It is the same whenever the commit
    /// is streamed again, so that a follower which takes over does not clear a second time.
    pub(crate) fn clear_id(&self, rule: &Rule) -> u64 {
        let scope = rule.scope();
        let name = if let Scope::Keyspace(name) = &scope { name } else { "#tags" };
        xxh3_64(format!("{} {} {name}", self.position.0, self.time).as_bytes())
    }
}

pub(crate) struct Decoder<'a> {
    rules: &'a Rules,
    heartbeat_prefix: String,
    tables: Tables,
    /// The transaction that is arriving, and the memory of its names.
    open: Option<(Commit, usize)>,
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(rules: &'a Rules, slot: &str) -> Self {
        Self {
            rules,
            heartbeat_prefix: Heartbeat::prefix(slot),
            tables: Tables::default(),
            open: None,
        }
    }

    /// Returns the commit that this event completes.
    pub(crate) fn take(&mut self, event: ReplicationEvent) -> Result<Option<Commit>, Error> {
        match event {
            ReplicationEvent::Begin { final_lsn, xid, commit_time_micros } => {
                let stamp =
                    Stamp { transaction: xid, position: final_lsn, time: commit_time_micros };
                let (stale, unreadable, heartbeat) = Default::default();
                self.open = Some((Commit { stamp, stale, unreadable, heartbeat }, 0));
            }
            ReplicationEvent::XLogData { data, .. } => {
                let malformed = || Error::database("a message of the stream is malformed");
                self.take_message(Message::decode(&data).ok_or_else(malformed)?);
            }
            ReplicationEvent::Message { transactional: true, prefix, content, .. } => {
                if let Some((commit, _)) =
                    self.open.as_mut().filter(|_| prefix == self.heartbeat_prefix)
                {
                    commit.heartbeat = Heartbeat::decode(&content);
                }
            }
            ReplicationEvent::Commit { .. } => {
                return Ok(self.open.take().map(|(commit, _)| commit));
            }
            _ => {}
        }
        Ok(None)
    }

    fn take_message(&mut self, message: Message<'_>) {
        let all = self.rules.all();
        match (message, &mut self.open) {
            (Message::Type { id, name }, _) => self.tables.define_type(id, &name),
            (Message::Relation(relation), _) => self.tables.define(&relation, self.rules),
            (Message::Truncate(tables), Some((commit, bytes))) => {
                for rule in tables.into_iter().flat_map(|table| self.tables.rules_of(table)) {
                    commit.stale.clear(rule, commit.stamp.clear_id(&all[rule]), Cause::Truncate);
                }
                *bytes = commit.stale.bytes();
            }
            (Message::Row(row), Some((commit, bytes))) => {
                for (rule, name) in self.tables.names(&row, self.rules) {
                    match name {
                        _ if commit.stale.is_cleared(rule) => {}
                        Name::Known(name) => *bytes += commit.stale.add(rule, name),
                        Name::Unreadable => _ = commit.unreadable.insert(rule),
                    }
                }
                while *bytes > MAX_COMMIT_BYTES
                    && let Some(rule) = commit.stale.largest()
                {
                    commit.stale.clear(
                        rule,
                        commit.stamp.clear_id(&all[rule]),
                        Cause::LargeTransaction,
                    );
                    *bytes = commit.stale.bytes();
                }
            }
            (Message::Other, _) | (_, None) => {}
        }
    }
}
