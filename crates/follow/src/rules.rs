//! The rules: which keys and tags a table's rows stand behind.

mod file;
mod rule;
mod table_name;
mod template;

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use seawall::follower_access::SlotClaim;
use xxhash_rust::xxh3::xxh3_64;

pub use self::rule::Rule;
pub use self::table_name::TableName;
use crate::Error;

/// So many deployments can follow one database under one name.
const MAX_SLOTS: usize = 8;

/// All that a file of rules says.
#[derive(Debug)]
pub struct RuleSet(file::Parsed);

/// What the followers of a namespace are called in the database.
pub struct Names {
    slot: String,
    /// PostgreSQL's publication.
    pub publication: String,
}

impl Names {
    /// The slot's name, and then those for further deployments.
    pub(crate) fn slots(&self) -> Vec<String> {
        let further = (2..=MAX_SLOTS).map(|number| format!("{:.60}__{number}", self.slot));
        [self.slot.clone()].into_iter().chain(further).collect()
    }
}

impl RuleSet {
    /// In the order of the file, which is the order of invalidation.
    pub fn all(&self) -> &[Rule] {
        &self.0.rules
    }

    /// The tables, each once.
    pub fn tables(&self) -> BTreeSet<&TableName> {
        self.all().iter().map(|rule| &rule.table).collect()
    }

    /// Whether a slot may be made that could fill the database's disk.
    pub fn allows_unlimited_wal(&self) -> bool {
        self.0.allow_unlimited_wal
    }

    /// Takes the namespace in its written form.
    pub(crate) fn names(&self, namespace: &str) -> Names {
        let slot = self.0.slot.clone().unwrap_or_else(|| default_slot(namespace));
        Names { publication: self.0.publication.clone().unwrap_or_else(|| slot.clone()), slot }
    }

    pub(crate) fn late_after(&self) -> Duration {
        self.0.late_after
    }

    /// What tells a follower with these rules from one with others. Their order does not count.
    pub(crate) fn claim(&self) -> SlotClaim {
        let ids = BTreeSet::from_iter(self.all().iter().map(Rule::id));
        let rules = xxh3_64(&Vec::from_iter(ids.into_iter().flat_map(u64::to_be_bytes)));
        SlotClaim {
            age: Duration::ZERO,
            rules,
            targets: self.all().iter().map(Rule::target_id).collect(),
        }
    }
}

impl FromStr for RuleSet {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        file::parse(text).map(Self)
    }
}

/// A slot's name has at most 63 small letters, digits and underscores. A namespace that must be
/// changed to fit also gives its hash, so that `a-b` and `a_b` do not share a slot.
fn default_slot(namespace: &str) -> String {
    let fit = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    let plain: String = namespace.chars().take(40).map(fit).collect();
    match plain == namespace {
        true => format!("seawall_{plain}"),
        false => format!("seawall_{plain}_{:08x}", xxh3_64(namespace.as_bytes()) as u32),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_and_ids_that_a_database_keeps_are_pinned() {
        assert_eq!(default_slot("shop"), "seawall_shop");
        assert_eq!(default_slot("Shop-EU"), "seawall_shop_eu_f8d22a79");
        let text = "[[table]]\nname = 'users'\nkeys = [{ keyspace = 'user', columns = ['id'] }]";
        assert_eq!(text.parse::<RuleSet>().unwrap().all()[0].id(), 0x7a0ed70645c6cf56);
    }
}
