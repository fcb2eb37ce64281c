//! The rules as TOML. Every error names its line.

use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::table_name::TableName;
use super::template::Template;
use super::{Rule, Target};
use crate::Error;

const LATE_AFTER: Duration = Duration::from_secs(10);
/// A reader's view of a follower that is well can be 3 s old.
const LEAST_LATE_AFTER: Duration = Duration::from_secs(4);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    slot: Option<Spanned<String>>,
    publication: Option<Spanned<String>>,
    late_after: Option<Spanned<String>>,
    #[serde(default)]
    table: Vec<Table>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section `[[table]]`")]
struct Table {
    name: Spanned<String>,
    #[serde(default)]
    keys: Vec<Key>,
    #[serde(default)]
    tags: Vec<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = r#"a key such as { keyspace = "user", columns = ["id"] }"#
)]
struct Key {
    keyspace: Spanned<String>,
    columns: Spanned<Vec<String>>,
}

pub(super) struct Parsed {
    pub(super) slot: Option<String>,
    pub(super) publication: Option<String>,
    pub(super) late_after: Duration,
    pub(super) rules: Vec<Rule>,
}

pub(super) fn parse(text: &str) -> Result<Parsed, Error> {
    let file: File = toml::from_str(text).map_err(|it| Error::config(it.to_string().trim_end()))?;
    let source = Source(text);
    let mut rules = Vec::new();
    for table in &file.table {
        rules.extend(source.rules(table)?);
    }
    if rules.is_empty() {
        return Err(Error::config("there is no rule: start one with `[[table]]`"));
    }
    Ok(Parsed {
        slot: file.slot.map(|it| source.read(&it, identifier)).transpose()?,
        publication: file.publication.map(|it| source.read(&it, identifier)).transpose()?,
        late_after: file.late_after.map_or(Ok(LATE_AFTER), |it| source.read(&it, late_after))?,
        rules,
    })
}

/// The file's text, which turns a value's place into its line.
struct Source<'a>(&'a str);

impl Source<'_> {
    fn rules(&self, table: &Table) -> Result<Vec<Rule>, Error> {
        let (name, table_line) =
            (self.read(&table.name, TableName::parse)?, self.line(&table.name));
        let rule = |target, line| Rule { table: name.clone(), target, table_line, line };
        let mut rules = Vec::new();
        for Key { keyspace, columns } in &table.keys {
            if columns.get_ref().is_empty() {
                let cause =
                    "a key needs a column. Use a tag for an entry that covers a whole table";
                return Err(self.error(columns, cause));
            }
            let keyspace = self.read(keyspace, |name| Ok(name.to_owned()))?;
            let key = Target::Key { keyspace, columns: columns.get_ref().clone() };
            rules.push(rule(key, self.line(columns)));
        }
        for tag in &table.tags {
            rules.push(rule(Target::Tag(self.read(tag, Template::parse)?), self.line(tag)));
        }
        if rules.is_empty() {
            return Err(self.error(&table.name, "the table has no `keys` and no `tags`"));
        }
        Ok(rules)
    }

    /// A stray space would make a name that matches nothing, and nothing would say so.
    fn read<T>(
        &self,
        value: &Spanned<String>,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, Error> {
        let text = value.get_ref();
        if text.is_empty() || text.trim() != text {
            return Err(self.error(value, &format!("{text:?} is empty, or has a space at an end")));
        }
        parse(text).map_err(|cause| self.error(value, &cause))
    }

    fn error<T>(&self, value: &Spanned<T>, cause: &str) -> Error {
        Error::config(format!("line {}: {cause}", self.line(value)))
    }

    fn line<T>(&self, value: &Spanned<T>) -> usize {
        1 + self.0.bytes().take(value.span().start).filter(|byte| *byte == b'\n').count()
    }
}

/// The replication protocol takes these two names without quotes.
fn identifier(name: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    let starts_well = name.starts_with(|c: char| c.is_ascii_lowercase());
    (starts_well && name.len() <= 63 && name.chars().all(allowed)).then(|| name.to_owned()).ok_or(
        format!(
            "`{name}` must be a small letter and up to 62 small letters, digits or underscores"
        ),
    )
}

fn late_after(text: &str) -> Result<Duration, String> {
    let duration = seawall::follower_access::parse_duration(text)
        .map_err(|it| format!("`late_after`: {it}"))?;
    let usable = LEAST_LATE_AFTER..=Duration::from_secs(86_400);
    let cause = "`late_after` must be between 4 s and a day";
    usable.contains(&duration).then_some(duration).ok_or(cause.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const USERS: &str =
        "[[table]]\nname = \"users\"\nkeys = [{ keyspace = \"user\", columns = [\"id\"] }]\n";

    #[test]
    fn the_ways_to_write_one_rule_give_the_same_rule() {
        let sections =
            "[[table]]\nname = 'public.users'\n[[table.keys]]\nkeyspace = 'user'\ncolumns = ['id']";
        let id = |text: &str| parse(text).unwrap().rules[0].id();
        for text in [format!("\u{feff}{USERS}"), USERS.replace('\n', "\r\n"), sections.to_owned()] {
            assert_eq!(id(&text), id(USERS), "{text:?}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let cases = [
            (USERS.replace("[[table]]", "[table]"), "line 1", "expected a sequence"),
            (USERS.replace("[[table]]", "[[tables]]"), "line 1", "unknown field `tables`"),
            (USERS.replace("columns", "column"), "line 3", "unknown field `column`"),
            (USERS.replace("[\"id\"]", "\"id\""), "line 3", "expected a sequence"),
            (USERS.replace("[\"id\"]", "[]"), "line 3", "needs a column"),
            (USERS.replace("\"user\"", "\"user \""), "line 3", "space at an end"),
            (USERS.replace("\"users\"", "“users”"), "line 2", "quote"),
            (USERS.replace("users", "db.public.users"), "line 2", "`schema.table`"),
            (format!("{USERS}tags = ['team-{{team']"), "line 4", "brace"),
            (format!("{USERS}[[table]]\nname = 'b'"), "line 5", "no `keys`"),
            (format!("{USERS}slot = 'a'"), "line 4", "unknown field `slot`"),
            (format!("slot = 'My-Slot'\n{USERS}"), "line 1", "small letter"),
            (format!("late_after = '10'\n{USERS}"), "line 1", "unit"),
            (format!("late_after = '{}s 1000ms'\n{USERS}", u64::MAX), "line 1", "too large"),
            ("# nothing yet".to_owned(), "", "there is no rule"),
        ];
        for (text, line, cause) in cases {
            let error = parse(&text).err().unwrap().to_string();
            assert!(error.contains(line) && error.contains(cause), "{text}\n{error}");
        }
    }
}
