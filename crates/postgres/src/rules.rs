//! The rules: which keys and tags a table's rows stand behind.

mod file;
mod table_name;
mod template;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use seawall::follower_access::{Scope, name_of};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::table_name::TableName;
pub(crate) use self::template::Template;
use crate::{Error, sql};

/// Which keys and tags to invalidate when a row changes. They are written in TOML:
///
/// ```
/// let rules: seawall_postgres::Rules = r#"
///     [[table]]
///     name = "shop.products"
///     keys = [
///       { keyspace = "product", columns = ["tenant", "id"] },
///       { keyspace = "product-list", columns = ["tenant"] },
///     ]
///     tags = ["category-{category}"]
/// "#.parse()?;
/// # Ok::<(), seawall_postgres::Error>(())
/// ```
///
/// Names are as the catalogue has them, with their case, and the default schema is `public`. For a
/// partitioned table, name the root. Views, unlogged tables and tables with inheritance are
/// refused.
///
/// | Before the first table | Default | |
/// |---|---|---|
/// | `slot` | `seawall_` and the namespace, with a hash if that is no plain name | Set it if one namespace follows two databases |
/// | `publication` | The slot's name | |
/// | `late_after` | `"10s"` | When readers call the follower late |
///
/// `REPLICA IDENTITY FULL` logs whole old rows, which can double the log. To avoid it, create a
/// unique index on the key and the rule's columns, which must be `NOT NULL`, and set `REPLICA
/// IDENTITY USING INDEX` before running the printed SQL.
#[derive(Clone, Debug)]
pub struct Rules {
    slot: Option<String>,
    publication: Option<String>,
    late_after: Duration,
    /// In the order of the file, which is the order of invalidation.
    rules: Vec<Rule>,
}

/// One key or tag of a table's rows.
#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub(crate) table: TableName,
    pub(crate) target: Target,
    /// The lines of the table's name and of this key or tag, for errors.
    pub(crate) table_line: usize,
    pub(crate) line: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Target {
    Key { keyspace: String, columns: Vec<String> },
    Tag(Template),
}

/// What the follower of a namespace is called in the database.
pub(crate) struct Names {
    pub(crate) slot: String,
    pub(crate) publication: String,
}

impl Rules {
    /// Reads a file of rules.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let in_file = |cause: String| Error::config(format!("{}: {cause}", path.display()));
        let text = fs::read_to_string(path).map_err(|error| in_file(error.to_string()))?;
        text.parse().map_err(|error: Error| in_file(error.to_string()))
    }

    /// The SQL that prepares a database for these rules and the client's namespace. It is for the
    /// tables' owner to run, and changes nothing when it is run a second time.
    ///
    /// It creates a publication, adds the tables, and sets `REPLICA IDENTITY FULL` where a rule
    /// needs old values that the primary key lacks. Run it again when the rules gain a table or a
    /// column, and for each new partition of a table that is `FULL`. It changes nothing if that
    /// would break the table's `UPDATE`, as another publication's column list or an unpublished
    /// generated column does.
    pub fn setup_sql(&self, namespace: &str) -> String {
        let tables = self.tables().into_iter().map(|table| (table, self.columns_of(table)));
        let tables = tables.map(|(table, columns)| (table.quoted(), columns));
        sql::setup(&self.names(&name_of(namespace)).publication, tables)
    }

    /// Takes the namespace in its written form.
    pub(crate) fn names(&self, namespace: &str) -> Names {
        let slot = self.slot.clone().unwrap_or_else(|| default_slot(namespace));
        Names { publication: self.publication.clone().unwrap_or_else(|| slot.clone()), slot }
    }

    pub(crate) fn late_after(&self) -> Duration {
        self.late_after
    }

    pub(crate) fn all(&self) -> &[Rule] {
        &self.rules
    }

    pub(crate) fn tables(&self) -> BTreeSet<&TableName> {
        self.rules.iter().map(|rule| &rule.table).collect()
    }

    fn columns_of(&self, table: &TableName) -> BTreeSet<&str> {
        let rules = self.rules.iter().filter(|rule| rule.table == *table);
        rules.flat_map(Rule::columns).map(String::as_str).collect()
    }
}

impl FromStr for Rules {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let file::Parsed { slot, publication, late_after, rules } = file::parse(text)?;
        Ok(Self { slot, publication, late_after, rules })
    }
}

impl Rule {
    pub(crate) fn columns(&self) -> &[String] {
        match &self.target {
            Target::Key { columns, .. } => columns,
            Target::Tag(template) => template.columns(),
        }
    }

    pub(crate) fn scope(&self) -> Scope {
        match &self.target {
            Target::Key { keyspace, .. } => Scope::Keyspace(name_of(keyspace)),
            Target::Tag(_) => Scope::Tags,
        }
    }

    /// The same for the same rule in any file and any release, because heartbeats carry it.
    pub(crate) fn id(&self) -> u64 {
        let (kind, name) = match &self.target {
            Target::Key { keyspace, .. } => ("key", keyspace.as_str()),
            Target::Tag(template) => ("tag", template.text()),
        };
        let head = [self.table.schema(), self.table.name(), kind, name];
        let words = Vec::from_iter(head.into_iter().chain(self.columns().iter().map(|it| &**it)));
        xxh3_64(words.join("\0").as_bytes())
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
        assert_eq!(text.parse::<Rules>().unwrap().all()[0].id(), 0x7a0ed70645c6cf56);
    }
}
