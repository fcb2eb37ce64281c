//! One key or tag of a table's rows.

use std::sync::Arc;

use seawall::follower_access::{Change, Clear, Extent, Scope, family_tag, name_of, tag_families};
use seawall::{Key, KeyWriter};
use xxhash_rust::xxh3::xxh3_64;

use super::TableName;
use super::template::Template;
use crate::cell::Cell;

/// Each column that may or may not be an `Option` doubles the keys of a row.
const MAX_UNSTATED_NULLABLE: usize = 3;

/// One key or tag of a table's rows.
#[derive(Debug)]
pub struct Rule {
    /// Its table.
    pub table: TableName,
    pub(super) target: Target,
    pub(super) options: Options,
    /// The lines of the table's name and of this key or tag, for errors.
    pub(super) table_line: usize,
    pub(super) line: usize,
}

#[derive(Debug)]
pub(super) enum Target {
    Key { keyspace: String, columns: Vec<String> },
    Tag(Template),
}

/// Lists of columns, which [`Rules`](crate::Rules) describes.
#[derive(Debug)]
pub(super) struct Options {
    pub(super) watch: Option<Vec<String>>,
    pub(super) lowercase: Vec<String>,
    pub(super) exact: Vec<String>,
    pub(super) optional: Option<Vec<String>>,
}

/// The parts of a key, in order.
struct Parts(Vec<Vec<u8>>);

impl Key for Parts {
    fn write_key(&self, out: &mut KeyWriter) {
        self.0.iter().for_each(|part| part.write_key(out));
    }
}

impl Rule {
    /// The columns that its key or tag is made of.
    pub fn columns(&self) -> &[String] {
        match &self.target {
            Target::Key { columns, .. } => columns,
            Target::Tag(template) => template.columns(),
        }
    }

    /// The other columns whose change matters. `None` if all do.
    pub fn watched(&self) -> Option<&[String]> {
        self.options.watch.as_deref()
    }

    /// Fails for a column whose collation finds a row under several spellings, unless the rule says which
    /// one the service uses.
    pub fn check_spelling(&self, column: &String, collation: &str) -> Result<(), String> {
        let Options { lowercase, exact, .. } = &self.options;
        (lowercase.contains(column) || exact.contains(column)).then_some(()).ok_or_else(|| {
            format!(
                "`{}.{column}` has the collation `{collation}`, so a query finds a row under other \
                 spellings than its own. Add `lowercase = [\"{column}\"]` to the rule if the service \
                 puts it into keys in lower case, or `exact = [\"{column}\"]` if it always spells it as \
                 the row does",
                self.table
            )
        })
    }

    /// Fails if too many of its columns allow `NULL` for every form of the key to be invalidated.
    pub fn check_nullable(&self, nullable: &[bool]) -> Result<(), String> {
        let is_clear = self.keyspace().is_none()
            || self.options.optional.is_some()
            || nullable.iter().filter(|it| **it).count() <= MAX_UNSTATED_NULLABLE;
        let remedy =
            "Say with `optional = [...]` which of them are an `Option` in the service's key";
        is_clear
            .then_some(())
            .ok_or_else(|| format!("over three of the key's columns allow NULL. {remedy}"))
    }

    /// A problem with its table, with the table's line in the file.
    pub fn at_table(&self, cause: String) -> String {
        format!("line {} of the rules: {cause}", self.table_line)
    }

    /// A problem with its columns, with their line in the file.
    pub fn at_columns(&self, cause: String) -> String {
        format!("line {} of the rules: {cause}", self.line)
    }

    /// `None` for a tag.
    pub(crate) fn keyspace(&self) -> Option<&str> {
        matches!(self.target, Target::Key { .. }).then(|| self.target_name())
    }

    /// Its keyspace or its tag, as the file has it.
    pub(crate) fn target_name(&self) -> &str {
        match &self.target {
            Target::Key { keyspace, .. } => keyspace,
            Target::Tag(template) => template.text(),
        }
    }

    pub(crate) fn scope(&self) -> Scope {
        self.keyspace().map_or(Scope::Tags, |keyspace| Scope::Keyspace(name_of(keyspace)))
    }

    /// The same for the same rule in any file and any release, because heartbeats carry it.
    pub(crate) fn id(&self) -> u64 {
        let Options { watch, lowercase, optional, .. } = &self.options;
        let lowercase = Some(lowercase).filter(|it| !it.is_empty());
        let mut words =
            Vec::from_iter(self.head().into_iter().chain(self.columns().iter().map(|it| &**it)));
        for (option, columns) in [
            ("=watch", watch.as_ref()),
            ("=lowercase", lowercase),
            ("=optional", optional.as_ref()),
        ] {
            words.extend(
                columns.iter().flat_map(|it| [option].into_iter().chain(it.iter().map(|it| &**it))),
            );
        }
        xxh3_64(words.join("\0").as_bytes())
    }

    /// The same for any rule that leads from its table to its keyspace or tag.
    pub(super) fn target_id(&self) -> u64 {
        xxh3_64(self.head().join("\0").as_bytes())
    }

    fn head(&self) -> [&str; 4] {
        let kind = if self.keyspace().is_some() { "key" } else { "tag" };
        [self.table.schema_or("public"), self.table.name(), kind, self.target_name()]
    }

    /// The written keys or tags of a row with these cells. `None` if one of the cells is unknown.
    pub(crate) fn names_of(&self, cells: &[Cell], nullable: &[bool]) -> Option<Vec<Arc<str>>> {
        let value = |(column, cell): (&String, &Cell)| match cell {
            Cell::Unknown => None,
            Cell::Null => Some(None),
            Cell::Value(bytes) if self.options.lowercase.contains(column) => {
                Some(Some(str::from_utf8(bytes).ok()?.to_lowercase().into_bytes()))
            }
            Cell::Value(bytes) => Some(Some(bytes.clone())),
        };
        let values: Vec<_> = self.columns().iter().zip(cells).map(value).collect::<Option<_>>()?;
        match &self.target {
            Target::Key { .. } => self.keys_of(&values, nullable),
            Target::Tag(template) => {
                let values: Option<Vec<_>> = values.into_iter().collect();
                Some(values.iter().map(|values| name_of(&template.fill(values))).collect())
            }
        }
    }

    /// Every form that the service's key may have: each column plain, or as an `Option`.
    fn keys_of(&self, values: &[Option<Vec<u8>>], nullable: &[bool]) -> Option<Vec<Arc<str>>> {
        self.check_nullable(nullable).ok()?;
        let mut keys: Vec<Vec<&[u8]>> = vec![Vec::new()];
        for (place, (column, value)) in self.columns().iter().zip(values).enumerate() {
            let stated = self.options.optional.as_ref().map(|optional| optional.contains(column));
            let is_nullable = value.is_none() || nullable.get(place) == Some(&true);
            let plain = value.as_deref().filter(|_| stated != Some(true)).map(|value| vec![value]);
            let optional = stated.unwrap_or(is_nullable).then(|| match value {
                Some(value) => vec![&b"Some"[..], value],
                None => vec![&b"None"[..]],
            });
            let forms = Vec::from_iter(plain.into_iter().chain(optional));
            keys = keys
                .iter()
                .flat_map(|key| forms.iter().map(|it| [&key[..], it].concat()))
                .collect();
        }
        Some(
            keys.iter()
                .map(|parts| name_of(&Parts(parts.iter().map(|it| it.to_vec()).collect())))
                .collect(),
        )
    }

    /// The one tag that stands for all that it can name. `None` if only its whole scope does.
    fn covering_tag(&self) -> Option<Arc<str>> {
        let Target::Tag(template) = &self.target else { return None };
        let start = name_of(template.start());
        match template.columns() {
            [] => Some(start),
            _ => tag_families(&start).last().map(|family| family_tag(family).into()),
        }
    }

    /// The id of the clear that the transaction with this id causes.
    pub(crate) fn clear_id(&self, transaction: &str) -> u64 {
        let name = match self.scope() {
            Scope::Keyspace(name) => name.to_string(),
            Scope::Tags => format!("#tags{}", self.covering_tag().unwrap_or_default()),
        };
        xxh3_64(format!("{transaction} {name}").as_bytes())
    }

    /// The change log tells a repeated clear of a scope by its id. One of a tag has none, so this tag is
    /// invalidated with it, and shows that it was made.
    pub(crate) fn clear_marker(&self, id: u64) -> Option<Arc<str>> {
        self.covering_tag().map(|_| format!("clear#{id:x}").into())
    }

    /// The change that invalidates all that it can name.
    pub(crate) fn clear(&self, id: u64) -> Change {
        // The keys that a clear stands for were not added to the Bloom filter, so that goes too.
        self.covering(Clear { id, keys_lost: true }, self.clear_marker(id))
    }

    /// As [`clear`](Self::clear), unlike any earlier one.
    pub(crate) fn everything(&self) -> Change {
        self.covering(Clear::new(true), None)
    }

    fn covering(&self, clear: Clear, marker: Option<Arc<str>>) -> Change {
        let named = |tag| Extent::Named([tag].into_iter().chain(marker).collect());
        Change {
            scope: self.scope(),
            extent: self.covering_tag().map_or(Extent::All(clear), named),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::RuleSet;

    fn names(key: &str, cells: [Option<&str>; 2]) -> Vec<String> {
        let text = format!(
            "[[table]]\nname = 't'\nkeys = [{{ keyspace = 'k', columns = ['a', 'b'] {key} }}]"
        );
        let cells = cells.map(|it| it.map_or(Cell::Null, |text| Cell::Value(text.into())));
        let names = text.parse::<RuleSet>().unwrap().all()[0].names_of(&cells, &[false, true]);
        names.unwrap().iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_nullable_column_has_both_forms_unless_the_rule_says_which() {
        let (german, none) = ([Some("1"), Some("DE")], [Some("1"), None]);
        assert_eq!(names("", german), ["1:DE", "1:Some:DE"]);
        assert_eq!(names("", none), ["1:None"]);
        assert_eq!(names(", optional = ['b'], lowercase = true", german), ["1:Some:de"]);
        assert_eq!(names(", optional = []", german), ["1:DE"]);
        assert!(names(", optional = false", none).is_empty());
    }

    #[test]
    fn a_clear_of_tags_reaches_the_smallest_family_that_has_them_all() {
        for (tag, expected) in [
            ("all", "tags all"),
            ("team-{id}", "tags team-#"),
            ("user:group-x{id}-y", "tags user%3Agroup-#"),
            ("{id}-team", "all-tags"),
        ] {
            let rules: RuleSet =
                format!("[[table]]\nname = 't'\ntags = ['{tag}']").parse().unwrap();
            assert!(rules.all()[0].everything().to_string().starts_with(expected), "{tag}");
        }
    }
}
