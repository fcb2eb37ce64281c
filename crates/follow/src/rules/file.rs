//! The rules as TOML. Every error names its line.

use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::rule::{Options, Rule, Target};
use super::table_name::TableName;
use super::template::Template;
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
    allow_unlimited_wal: bool,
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
    watch: Option<Vec<String>>,
    lowercase: Option<Spanned<Columns>>,
    exact: Option<Spanned<Columns>>,
    optional: Option<Spanned<Columns>>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = r#"a key such as { keyspace = "user", columns = ["id"] }"#
)]
struct Key {
    keyspace: Spanned<String>,
    columns: Spanned<Vec<String>>,
    watch: Option<Vec<String>>,
    lowercase: Option<Spanned<Columns>>,
    exact: Option<Spanned<Columns>>,
    optional: Option<Spanned<Columns>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of columns, or `true`")]
enum Columns {
    All(bool),
    These(Vec<String>),
}

#[derive(Debug)]
pub(super) struct Parsed {
    pub(super) allow_unlimited_wal: bool,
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
        allow_unlimited_wal: file.allow_unlimited_wal,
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
        let rule =
            |target, options, line| Rule { table: name.clone(), target, options, table_line, line };
        let mut rules = Vec::new();
        for key in &table.keys {
            let Key { keyspace, columns, .. } = key;
            if columns.get_ref().is_empty() {
                let cause =
                    "a key needs a column. Use a tag for an entry that covers a whole table";
                return Err(self.error(columns, cause));
            }
            let keyspace = self.read(keyspace, |name| Ok(name.to_owned()))?;
            self.check_listed([&key.lowercase, &key.exact, &key.optional], columns.get_ref())?;
            let options = options(table, Some(key), columns.get_ref());
            let target = Target::Key { keyspace, columns: columns.get_ref().clone() };
            rules.push(rule(target, options, self.line(columns)));
        }
        for tag in &table.tags {
            let template = self.read(tag, Template::parse)?;
            let options = options(table, None, template.columns());
            rules.push(rule(Target::Tag(template), options, self.line(tag)));
        }
        let used = Vec::from_iter(rules.iter().flat_map(Rule::columns).cloned());
        self.check_listed([&table.lowercase, &table.exact, &table.optional], &used)?;
        if rules.is_empty() {
            return Err(self.error(&table.name, "the table has no `keys` and no `tags`"));
        }
        Ok(rules)
    }

    /// A misspelt column in an option would leave the real one without it, and nothing would say so.
    fn check_listed(
        &self,
        lists: [&Option<Spanned<Columns>>; 3],
        used: &[String],
    ) -> Result<(), Error> {
        for list in lists.into_iter().flatten() {
            if let Columns::These(columns) = list.get_ref()
                && let Some(column) = columns.iter().find(|it| !used.contains(it))
            {
                return Err(
                    self.error(list, &format!("no key or tag here has the column `{column}`"))
                );
            }
        }
        Ok(())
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

/// The options of a key or tag with these columns. A key's own override its table's.
fn options(table: &Table, key: Option<&Key>, columns: &[String]) -> Options {
    let choose = |own: Option<&Option<Spanned<Columns>>>, shared: &Option<Spanned<Columns>>| {
        let list = own.and_then(Option::as_ref).or(shared.as_ref())?.get_ref();
        let is_listed = |column: &&String| match list {
            Columns::All(all) => *all,
            Columns::These(these) => these.contains(column),
        };
        Some(Vec::from_iter(columns.iter().filter(is_listed).cloned()))
    };
    Options {
        watch: key.and_then(|key| key.watch.clone()).or_else(|| table.watch.clone()),
        lowercase: choose(key.map(|it| &it.lowercase), &table.lowercase).unwrap_or_default(),
        exact: choose(key.map(|it| &it.exact), &table.exact).unwrap_or_default(),
        optional: choose(key.map(|it| &it.optional), &table.optional),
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
    fn fuzzed_rules_do_no_harm() {
        let sample = format!(
            "late_after = '5s'\n{USERS}tags = ['a-{{id}}']\nlowercase = true\nwatch = ['b']"
        );
        // The crate `toml` takes over a kilobyte for each table, which two bytes can open.
        seawall_fuzz::run_allowing(1024, &[sample], |text| {
            parse(&String::from_utf8_lossy(text)).is_ok()
        });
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
            (format!("{USERS}lowercase = ['di']"), "line 4", "the column `di`"),
            (format!("{USERS}exact = 'id'"), "line 4", "a list of columns"),
            ("# nothing yet".to_owned(), "", "there is no rule"),
        ];
        for (text, line, cause) in cases {
            let error = parse(&text).err().unwrap().to_string();
            assert!(error.contains(line) && error.contains(cause), "{text}\n{error}");
        }
    }
}
