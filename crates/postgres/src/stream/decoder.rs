//! Puts the messages of the stream together into commits.

use std::sync::Arc;

use seawall_follow::source::{Cause, Commit, RuleSet, Transaction};

use super::pgoutput::Message;
use super::tables::Tables;
use crate::database::TableFacts;

/// Which commit it is.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub(crate) transaction: u32,
    /// Where its commit record begins. A stream that starts here sends it again.
    pub(crate) commit_start: u64,
}

pub(super) struct Decoder {
    rules: Arc<RuleSet>,
    heartbeat_prefix: String,
    tables: Tables,
    /// That of the latest transaction to begin.
    position: Position,
    /// The transaction that is arriving, and the time of its commit.
    open: Option<(Transaction, i64)>,
}

impl Decoder {
    pub(super) fn new(rules: Arc<RuleSet>, heartbeat_prefix: String) -> Self {
        Self {
            rules,
            heartbeat_prefix,
            tables: Tables::default(),
            position: Position::default(),
            open: None,
        }
    }

    pub(super) fn position(&self) -> u64 {
        self.position.commit_start
    }

    /// Returns the commit that this message completes.
    pub(super) fn take(
        &mut self,
        message: Message<'_>,
        facts: &[TableFacts],
    ) -> Option<Commit<Position>> {
        match (message, self.open.as_mut().map(|(transaction, _)| transaction)) {
            (Message::Begin { commit_start, time, transaction }, _) => {
                self.position = Position { transaction, commit_start };
                let id = format!("{commit_start} {time}");
                self.open = Some((Transaction::new(Arc::clone(&self.rules), id), time));
            }
            (Message::Commit, _) => {
                return self
                    .open
                    .take()
                    .map(|(transaction, time)| transaction.commit(self.position, Some(time)));
            }
            (Message::Type { id, name }, _) => self.tables.define_type(id, &name),
            (Message::Relation(relation), _) => self.tables.define(&relation, &self.rules, facts),
            (Message::Truncate(tables), Some(transaction)) => {
                let rules = tables.into_iter().flat_map(|table| self.tables.rules_of(table));
                rules.for_each(|rule| transaction.clear(rule, Cause::Truncate));
            }
            (Message::Row(change), Some(transaction)) => {
                self.tables.add(&change, facts, transaction)
            }
            (Message::Logical { prefix, content }, Some(transaction))
                if prefix == self.heartbeat_prefix =>
            {
                transaction.set_heartbeat(content);
            }
            (Message::Logical { .. } | Message::Other, _) | (_, None) => {}
        }
        None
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
        let rules = Arc::new(RULES.parse::<RuleSet>().unwrap());
        seawall_fuzz::run(&changes.map(|change| [DEFINITIONS, change].concat()), |lines| {
            let mut decoder = Decoder::new(Arc::clone(&rules), "slot".into());
            let facts = vec![TableFacts::default(); rules.all().len()];
            decoder.take(Message::Begin { commit_start: 1, time: 0, transaction: 1 }, &facts);
            lines.split(|byte| *byte == b'\n').all(|line| {
                Message::decode(line).map(|message| decoder.take(message, &facts)).is_some()
            })
        });
    }
}
