//! Collects what one of the database's transactions has made stale.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::cell::Cell;
use crate::heartbeat::Heartbeat;
use crate::rules::RuleSet;
use crate::stale::{Cause, Stale};

/// The most memory for the names of one transaction. Beyond it, the rule with the most is cleared.
pub(crate) const MAX_COMMIT_BYTES: usize = 16 << 20;
/// More of one rule's tags would push other rules' tags out of the change log's memory.
const MAX_TAGS: usize = 10_000;

/// A transaction that is arriving. Rules are given by their place among the rules.
pub struct Transaction {
    rules: Arc<RuleSet>,
    id: String,
    stale: Stale,
    bytes: usize,
    doubts: BTreeMap<usize, Cause>,
    heartbeat: Option<Heartbeat>,
}

/// A transaction that has been committed at the position `P`.
pub struct Commit<P> {
    pub(crate) position: P,
    pub(crate) id: String,
    pub(crate) time: Option<i64>,
    pub(crate) stale: Stale,
    pub(crate) doubts: BTreeMap<usize, Cause>,
    pub(crate) heartbeat: Option<Heartbeat>,
    pub(crate) is_acknowledged: bool,
}

impl Transaction {
    /// `id` is this transaction's alone, and the same whenever it is streamed. So a follower that takes over
    /// does not clear a second time.
    pub fn new(rules: Arc<RuleSet>, id: String) -> Self {
        Self {
            rules,
            id,
            stale: Stale::default(),
            bytes: 0,
            doubts: BTreeMap::new(),
            heartbeat: None,
        }
    }

    /// A row had or has these values in the rule's columns, of which the `nullable` ones allow `NULL`.
    pub fn add_row(&mut self, rule: usize, cells: &[Cell], nullable: &[bool]) {
        if self.stale.is_cleared(rule) {
            return;
        }
        let Some(names) = self.rules.all()[rule].names_of(cells, nullable) else {
            return self.doubt(rule, Cause::UnreadableKey);
        };
        self.bytes += names.into_iter().map(|name| self.stale.add(rule, name)).sum::<usize>();
        if self.rules.all()[rule].keyspace().is_none() && self.stale.count(rule) > MAX_TAGS {
            self.clear(rule, Cause::LargeTransaction);
        }
        while self.bytes > MAX_COMMIT_BYTES
            && let Some(rule) = self.stale.largest()
        {
            self.clear(rule, Cause::LargeTransaction);
        }
    }

    /// Any of the rule's rows may have changed.
    pub fn clear(&mut self, rule: usize, cause: Cause) {
        self.stale.clear(rule, self.rules.all()[rule].clear_id(&self.id), cause);
        self.bytes = self.stale.bytes();
    }

    /// As [`clear`](Self::clear), for a cause that may come with every commit. The clear waits for the next
    /// heartbeat, so there is at most one a second.
    pub fn doubt(&mut self, rule: usize, cause: Cause) {
        self.doubts.insert(rule, cause);
    }

    /// As [`doubt`](Self::doubt), for every rule.
    pub fn doubt_all(&mut self, cause: Cause) {
        self.doubts.extend((0..self.rules.all().len()).map(|rule| (rule, cause)));
    }

    /// Whether more of the rule's rows would make no difference.
    pub fn is_cleared(&self, rule: usize) -> bool {
        self.stale.is_cleared(rule)
    }

    /// It is a heartbeat of the slot that is being streamed.
    pub fn set_heartbeat(&mut self, bytes: &[u8]) {
        self.heartbeat = Heartbeat::decode(bytes);
    }

    /// The memory that its names take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// `time` is by the clock of [`Inspection::now`](crate::source::Inspection::now), if the log has it to
    /// the millisecond. A heartbeat must have one.
    pub fn commit<P>(self, position: P, time: Option<i64>) -> Commit<P> {
        let Self { id, stale, doubts, heartbeat, .. } = self;
        Commit { position, id, time, stale, doubts, heartbeat, is_acknowledged: false }
    }
}

impl<P> Commit<P> {
    /// Says whether it is the commit that the slot was last acknowledged at.
    #[must_use]
    pub fn acknowledged(self, is_acknowledged: bool) -> Self {
        Self { is_acknowledged, ..self }
    }
}
