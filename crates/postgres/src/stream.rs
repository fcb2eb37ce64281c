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
                let commit = Commit {
                    stamp,
                    stale: Stale::default(),
                    unreadable: BTreeSet::new(),
                    heartbeat: None,
                };
                self.open = Some((commit, 0));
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

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: &str = "[[table]]\nname = 'users'\ntags = ['name-{name}']\n\
                         keys = [{ keyspace = 'user', columns = ['id', 'name'] }]";
    /// A `citext` type, and table 1 with a `bytea` column and one of that type.
    const DEFINITIONS: &[u8] = b"Y\0\0\x40\0public\0citext\0\n\
        R\0\0\0\x01public\0users\0f\0\x02\x01id\0\0\0\0\x11\0\0\0\0\x01name\0\0\0\x40\0\0\0\0\0\n";

    /// Each line is a message, so that a row also meets a definition that it does not fit.
    #[test]
    fn fuzzed_pgoutput_does_no_harm() {
        let changes: [&[u8]; 5] = [
            b"I\0\0\0\x01N\0\x02t\0\0\0\x04\\x2at\0\0\0\x03Ann",
            b"U\0\0\0\x01N\0\x02t\0\0\0\x04\\x2an",
            b"U\0\0\0\x01O\0\x02t\0\0\0\x04\\x2at\0\0\0\x03AnnN\0\x02ut\0\0\0\x02Bo",
            b"D\0\0\0\x01O\0\x02t\0\0\0\x04\\x2at\0\0\0\x03Ann",
            b"T\0\0\0\x02\0\0\0\0\x01\0\0\0\x02",
        ];
        let rules: Rules = RULES.parse().unwrap();
        seawall_fuzz::run(&changes.map(|change| [DEFINITIONS, change].concat()), |lines| {
            let mut decoder = Decoder::new(&rules, "slot");
            let begin =
                ReplicationEvent::Begin { final_lsn: Lsn(1), xid: 1, commit_time_micros: 0 };
            decoder.take(begin).unwrap();
            lines.split(|byte| *byte == b'\n').all(|line| {
                let Some(message) = Message::decode(line) else { return false };
                decoder.take_message(message);
                true
            })
        });
    }
}
