//! What the database's catalogue says of the rules' tables: whether each rule can be followed, and
//! a fingerprint that changes when rows may have changed with no trace in the stream.

use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{Connection, Server};
use crate::rules::{Rule, Rules};
use crate::{Error, sql};

/// The types whose text is, or can be made into, what a seawall key writes.
const KEY_TYPES: [&str; 12] = [
    "int2", "int4", "int8", "text", "varchar", "bpchar", "citext", "uuid", "bool", "bytea", "date",
    "enum",
];
const RUN_SETUP: &str = "Run the SQL that `seawall follow --print-sql` prints";

pub(crate) struct Catalogue {
    publication_name: String,
    publication: Option<Publication>,
    tables: Vec<Wanted>,
}

#[derive(Deserialize)]
struct Answer {
    publication: Option<Publication>,
    tables: Vec<Wanted>,
}

#[derive(Deserialize)]
struct Publication {
    version: String,
    has_all_changes: bool,
    via_root: bool,
}

#[derive(Deserialize)]
struct Wanted {
    schema: String,
    name: String,
    /// A table whose name differs only in its case or its schema.
    similar: Option<String>,
    found: Option<Table>,
}

#[derive(Deserialize)]
struct Table {
    is_partitioned: bool,
    is_partition: bool,
    /// The id of the catalogue's row that puts it in the publication.
    published_by: Option<i64>,
    is_filtered: bool,
    columns: Vec<Column>,
    /// The table itself, and all its partitions or children.
    parts: Vec<Part>,
}

#[derive(Deserialize)]
struct Column {
    name: String,
    version: String,
    is_generated: bool,
    base_type: String,
}

#[derive(Deserialize)]
struct Part {
    name: String,
    version: String,
    is_logged: bool,
    /// The columns whose old values are logged.
    identity: Vec<String>,
}

impl Catalogue {
    pub(crate) async fn read(
        connection: &Connection,
        server: &Server,
        rules: &Rules,
        publication: &str,
    ) -> Result<Self, Error> {
        let tables = rules.tables().into_iter().map(|table| (table.schema(), table.name()));
        let columns = rules.all().iter().flat_map(Rule::columns).map(String::as_str).collect();
        let query = sql::catalogue(server.version(), publication, tables, columns);
        let publication_name = publication.to_owned();
        let Answer { publication, tables } = connection.query(&query).await?;
        Ok(Self { publication_name, publication, tables })
    }

    /// Without the publication, PostgreSQL 18 sends an empty stream and only logs a warning.
    pub(crate) fn check_publication(&self) -> Result<(), Error> {
        self.publication().map(drop).map_err(Error::setup)
    }

    /// Why a rule cannot be followed, with the remedy.
    pub(crate) fn problem(&self, rule: &Rule) -> Option<String> {
        let at = |line: usize| move |cause: String| format!("line {line} of the rules: {cause}");
        let check = || {
            let table = self.table(rule).map_err(at(rule.table_line))?;
            table.check_kind(rule).map_err(at(rule.table_line))?;
            table.check_columns(rule).map_err(at(rule.line))?;
            let publication = self.publication()?;
            table.check_identity(rule).map_err(at(rule.line))?;
            table
                .check_published(rule, &self.publication_name, publication)
                .map_err(at(rule.table_line))
        };
        check().err()
    }

    /// Heartbeats carry it, so a release that computes another clears every keyspace once.
    pub(crate) fn fingerprint(&self, rule: &Rule) -> u64 {
        let mut facts = vec![self.problem(rule).is_some().to_string()];
        facts.extend(self.publication.iter().map(|it| it.version.clone()));
        if let Ok(table) = self.table(rule) {
            facts.extend(table.published_by.map(|id| id.to_string()));
            facts.extend(table.columns.iter().map(|it| format!("{} {}", it.name, it.version)));
            facts.extend(table.parts.iter().map(|it| it.version.clone()));
        }
        xxh3_64(facts.join("\0").as_bytes())
    }

    fn publication(&self) -> Result<&Publication, String> {
        let name = &self.publication_name;
        match &self.publication {
            None => Err(format!("the database has no publication `{name}`. {RUN_SETUP}")),
            Some(publication) if publication.has_all_changes => Ok(publication),
            Some(_) => Err(format!(
                "the publication `{name}` leaves out a kind of change. Run `ALTER PUBLICATION \
                 {name} SET (publish = 'insert, update, delete, truncate')`"
            )),
        }
    }

    fn table(&self, rule: &Rule) -> Result<&Table, String> {
        let is_it = |it: &&Wanted| it.schema == rule.table.schema() && it.name == rule.table.name();
        let wanted = self.tables.iter().find(is_it);
        wanted.and_then(|it| it.found.as_ref()).ok_or_else(|| {
            let remedy = match wanted.and_then(|it| it.similar.as_ref()) {
                Some(similar) => format!("Did you mean `{similar}`?"),
                None => "Check its name and schema, and the database in the URL".into(),
            };
            format!("there is no table `{}`. {remedy}", rule.table)
        })
    }
}

impl Table {
    fn check_kind(&self, Rule { table, .. }: &Rule) -> Result<(), String> {
        if let Some(part) = self.parts.iter().find(|part| !part.is_logged) {
            Err(format!(
                "`{}` is a view, or a foreign or unlogged table, so the log has none of its \
                 changes. Name an ordinary table",
                part.name
            ))
        } else if self.is_partition {
            Err(format!("`{table}` is a partition. Name the table that it is a part of"))
        } else if !self.is_partitioned && self.parts.len() > 1 {
            Err(format!("other tables inherit from `{table}`, which the follower cannot follow"))
        } else {
            Ok(())
        }
    }

    fn check_columns(&self, rule: &Rule) -> Result<(), String> {
        let table = &rule.table;
        for name in rule.columns() {
            let Some(column) = self.columns.iter().find(|column| column.name == *name) else {
                let all = Vec::from_iter(self.columns.iter().map(|it| it.name.as_str())).join(", ");
                return Err(format!("`{table}` has no column `{name}`. Its columns are: {all}"));
            };
            if column.is_generated {
                return Err(format!(
                    "`{table}.{name}` is a generated column, which the log leaves out. Use an \
                     ordinary column, or one that a trigger fills"
                ));
            }
            if !KEY_TYPES.contains(&column.base_type.as_str()) {
                return Err(format!(
                    "`{table}.{name}` has the type `{}`, whose text may differ from the key that \
                     the service writes. Use a column of one of these types: {}",
                    column.base_type,
                    KEY_TYPES.join(", ")
                ));
            }
        }
        Ok(())
    }

    fn check_identity(&self, rule: &Rule) -> Result<(), String> {
        for Part { name, identity, .. } in &self.parts {
            let cause = match rule.columns().iter().find(|column| !identity.contains(column)) {
                Some(column) => format!("the log lacks the old values of `{name}.{column}`"),
                None if identity.is_empty() => format!("`{name}` has no replica identity"),
                None => continue,
            };
            return Err(format!(
                "{cause}. Run `ALTER TABLE {name} REPLICA IDENTITY FULL`, or set `REPLICA IDENTITY \
                 USING INDEX` on a unique index that has the rules' columns"
            ));
        }
        Ok(())
    }

    fn check_published(
        &self,
        rule: &Rule,
        name: &str,
        publication: &Publication,
    ) -> Result<(), String> {
        let table = &rule.table;
        if self.published_by.is_none() {
            Err(format!("`{table}` is not in the publication `{name}`. {RUN_SETUP}"))
        } else if self.is_filtered {
            Err(format!(
                "the publication `{name}` has only some rows or columns of `{table}`. Add the table \
                 again without a `WHERE` or a list of columns"
            ))
        } else if self.is_partitioned && !publication.via_root {
            Err(format!(
                "`{table}` is partitioned. Run `ALTER PUBLICATION {name} SET \
                 (publish_via_partition_root = true)`"
            ))
        } else {
            Ok(())
        }
    }
}
