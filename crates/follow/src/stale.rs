//! The keys and tags that some commits have made stale.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use seawall::follower_access::{Change, Extent};

use crate::rules::RuleSet;

/// About what a set spends on a name, besides its text.
const BYTES_PER_NAME: usize = 64;

/// Why everything that a rule covers must go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The table was emptied.
    Truncate,
    /// Its keys would take too much memory.
    LargeTransaction,
    /// DDL has touched the table, or the server is another.
    Redefined,
    /// The slot does not go back to the last heartbeat that was confirmed.
    NotFollowedBefore,
    /// The log lacks a column of the key.
    UnreadableKey,
    /// A foreign key has changed rows that the log leaves out.
    Cascade,
    /// The log has a statement or an event in place of rows.
    NoRows,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Truncate => "the table was truncated",
            Self::LargeTransaction => "one transaction changed too many rows to list their keys",
            Self::Redefined => "DDL changed the table, or another server has taken over",
            Self::NotFollowedBefore => {
                "earlier changes are unknown, because the rule is new or the slot is new or was lost"
            }
            Self::UnreadableKey => "the log lacks a changed row's key",
            Self::Cascade => "a foreign key may have changed rows, which the log leaves out",
            Self::NoRows => "the log has a statement or an unknown event in place of rows",
        })
    }
}

/// By the rule's place among the rules.
#[derive(Default)]
pub(crate) struct Stale(BTreeMap<usize, OfRule>);

/// A clear does not stand for later names, since Redis ignores a clear that it has seen before.
#[derive(Default)]
struct OfRule {
    clear: Option<(u64, Cause)>,
    names: HashSet<Arc<str>>,
    bytes: usize,
}

impl Stale {
    /// Returns by how many bytes it has grown.
    pub(crate) fn add(&mut self, rule: usize, name: Arc<str>) -> usize {
        let (of_rule, bytes) = (self.0.entry(rule).or_default(), name.len() + BYTES_PER_NAME);
        let added = if of_rule.names.insert(name) { bytes } else { 0 };
        of_rule.bytes += added;
        added
    }

    /// Puts the clear with this id in place of all that the rule has so far.
    pub(crate) fn clear(&mut self, rule: usize, id: u64, cause: Cause) {
        self.0.insert(rule, OfRule { clear: Some((id, cause)), ..OfRule::default() });
    }

    /// Adds what later commits have made stale.
    pub(crate) fn extend(&mut self, later: Self) {
        for (rule, OfRule { clear, names, .. }) in later.0 {
            if let Some((id, cause)) = clear {
                self.clear(rule, id, cause);
            }
            names.into_iter().for_each(|name| _ = self.add(rule, name));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.values().all(|it| it.clear.is_none() && it.names.is_empty())
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.values().map(|it| it.bytes).sum()
    }

    /// The rule whose names take the most memory.
    pub(crate) fn largest(&self) -> Option<usize> {
        self.0.iter().max_by_key(|(_, it)| it.bytes).map(|(rule, _)| *rule)
    }

    pub(crate) fn count(&self, rule: usize) -> usize {
        self.0.get(&rule).map_or(0, |it| it.names.len())
    }

    /// Takes back a clear that has been made before, and keeps the names that came after it.
    pub(crate) fn forget_clear(&mut self, rule: usize) {
        self.0.entry(rule).or_default().clear = None;
    }

    pub(crate) fn is_cleared(&self, rule: usize) -> bool {
        self.0.get(&rule).is_some_and(|it| it.clear.is_some())
    }

    /// Each clear's rule, id and cause.
    pub(crate) fn clears(&self) -> impl Iterator<Item = (usize, u64, Cause)> {
        self.0.iter().filter_map(|(rule, it)| it.clear.map(|(id, cause)| (*rule, id, cause)))
    }

    /// In the order of the rules.
    pub(crate) fn changes(&self, rules: &RuleSet) -> Vec<Change> {
        let of_rule = |(rule, OfRule { clear, names, .. }): (&usize, &OfRule)| {
            let rule = &rules.all()[*rule];
            let named = || Change {
                scope: rule.scope(),
                extent: Extent::Named(names.iter().cloned().collect()),
            };
            clear.map(|(id, _)| rule.clear(id)).into_iter().chain((!names.is_empty()).then(named))
        };
        self.0.iter().flat_map(of_rule).collect()
    }
}
