//! The keys and tags that some commits have made stale.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use seawall::follower_access::{Change, Clear, Extent};

use crate::rules::Rules;

/// About what a set spends on a name, besides its text.
const BYTES_PER_NAME: usize = 64;

/// Why everything that a rule covers must go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    Truncate,
    LargeTransaction,
    Redefined,
    NotFollowedBefore,
    UnreadableKey,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Truncate => "the table was truncated",
            Self::LargeTransaction => "one transaction changed too many rows to list their keys",
            Self::Redefined => "DDL changed the table's columns, files, partitions or publication",
            Self::NotFollowedBefore => {
                "earlier changes are unknown, because the rule is new or the slot is new or was lost"
            }
            Self::UnreadableKey => "the log lacks a changed row's key",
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

    pub(crate) fn is_cleared(&self, rule: usize) -> bool {
        self.0.get(&rule).is_some_and(|it| it.clear.is_some())
    }

    /// Each clear's rule, id and cause.
    pub(crate) fn clears(&self) -> impl Iterator<Item = (usize, u64, Cause)> {
        self.0.iter().filter_map(|(rule, it)| it.clear.map(|(id, cause)| (*rule, id, cause)))
    }

    /// In the order of the rules.
    pub(crate) fn changes(&self, rules: &Rules) -> Vec<Change> {
        let of_rule = |(rule, OfRule { clear, names, .. }): (&usize, &OfRule)| {
            // The keys that a clear stands for were not added to the Bloom filter, so that goes too.
            let all = clear.map(|(id, _)| Extent::All(Clear { id, keys_lost: true }));
            let named = (!names.is_empty()).then(|| Extent::Named(names.iter().cloned().collect()));
            let scope = rules.all()[*rule].scope();
            all.into_iter().chain(named).map(move |extent| Change { scope: scope.clone(), extent })
        };
        self.0.iter().flat_map(of_rule).collect()
    }
}
