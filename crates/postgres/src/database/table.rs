//! One table as the catalogue has it: whether it fits a rule, and what could break its writes.

use seawall_follow::source::Rule;
use serde::Deserialize;

/// The types whose text is, or can be made into, what a seawall key writes.
const KEY_TYPES: [&str; 12] = [
    "int2", "int4", "int8", "text", "varchar", "bpchar", "citext", "uuid", "bool", "bytea", "date",
    "enum",
];
pub(super) const RUN_SETUP: &str = "Run the SQL that `seawall follow --print-sql` prints";
const USE_INDEX: &str = "Avoid that with a unique index on the rules' columns, which must be NOT NULL, \
    and `REPLICA IDENTITY USING INDEX`";

#[derive(Deserialize)]
pub(super) struct Publication {
    pub(super) version: String,
    pub(super) has_all_changes: bool,
    via_root: bool,
    sends_generated: bool,
    /// An event trigger gives new partitions their table's replica identity.
    mends_partitions: bool,
}

#[derive(Deserialize)]
pub(super) struct Table {
    pub(super) id: u32,
    /// The labels of every enum in its columns, if there are any.
    labels: Option<String>,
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
    is_virtual: bool,
    is_nullable: bool,
    base_type: String,
    /// Its collation, if that takes different texts for equal.
    loose_collation: Option<String>,
}

#[derive(Deserialize)]
struct Part {
    name: String,
    version: String,
    is_logged: bool,
    logs_whole_rows: bool,
    /// The columns whose old values are logged.
    identity: Vec<String>,
}

impl Table {
    /// Fails, with the remedy, unless the rule can be followed.
    pub(super) fn check(
        &self,
        rule: &Rule,
        name: &str,
        publication: &Publication,
    ) -> Result<(), String> {
        self.check_kind(rule).map_err(|cause| rule.at_table(cause))?;
        let columns =
            self.check_columns(rule).and_then(|()| rule.check_nullable(&self.nullable(rule)));
        columns.and_then(|()| self.check_identity(rule)).map_err(|cause| rule.at_columns(cause))?;
        self.check_published(rule, name, publication).map_err(|cause| rule.at_table(cause))
    }

    /// What changes when its rows may have changed with no trace in the stream.
    pub(super) fn versions(&self) -> impl Iterator<Item = String> {
        let columns = self.columns.iter().map(|it| format!("{} {}", it.name, it.version));
        let parts = self.parts.iter().map(|it| it.version.clone());
        self.published_by
            .map(|id| id.to_string())
            .into_iter()
            .chain(columns)
            .chain(parts)
            .chain(self.labels.clone())
    }

    /// Which of the rule's columns allow `NULL`.
    pub(super) fn nullable(&self, rule: &Rule) -> Vec<bool> {
        rule.columns().iter().map(|name| self.column(name).is_ok_and(|it| it.is_nullable)).collect()
    }

    /// How being published makes the service's own `UPDATE` and `DELETE` fail, now or after a likely step.
    pub(super) fn hazards(&self, publication: &Publication, server_version: u32) -> Vec<String> {
        let Some(Part { name, .. }) = self.parts.iter().find(|part| part.logs_whole_rows) else {
            return Vec::new();
        };
        let has_virtual = self.columns.iter().any(|it| it.is_virtual);
        let has_generated = self.columns.iter().any(|it| it.is_generated);
        let generated = match server_version >= 180_000 {
            true if has_virtual => Some(format!("every UPDATE and DELETE fails, because it has a virtual column. {USE_INDEX}")),
            true if has_generated && !publication.sends_generated => {
                Some(format!("every UPDATE and DELETE fails, because a generated column is not published. {RUN_SETUP}"))
            }
            true if !publication.sends_generated => {
                Some(format!("adding a generated column would make every UPDATE and DELETE fail. {RUN_SETUP}"))
            }
            true => Some(format!(
                "adding a generated column that is not STORED would make every UPDATE and DELETE fail. {USE_INDEX}"
            )),
            false => has_generated.then(|| format!(
                "after an upgrade to PostgreSQL 18 every UPDATE and DELETE fails, because it has a generated \
                 column, until the SQL of `seawall follow --print-sql` is run again. {USE_INDEX}"
            )),
        };
        let partitions = (self.is_partitioned && !publication.mends_partitions).then(|| format!(
            "a new partition does not. It is then not followed, and without a primary key it refuses UPDATE \
             and DELETE. {RUN_SETUP}, as a superuser, or give each new partition `REPLICA IDENTITY FULL`"
        ));
        let hazard = |what| format!("`{name}` has `REPLICA IDENTITY FULL`, and {what}");
        generated.into_iter().chain(partitions).map(hazard).collect()
    }

    fn column(&self, name: &str) -> Result<&Column, String> {
        self.columns.iter().find(|column| column.name == name).ok_or_else(|| {
            let all = Vec::from_iter(self.columns.iter().map(|it| it.name.as_str())).join(", ");
            format!("the table has no column `{name}`. Its columns are: {all}")
        })
    }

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
        rule.watched().into_iter().flatten().try_for_each(|name| self.column(name).map(drop))?;
        for name in rule.columns() {
            let column = self.column(name)?;
            column.loose_collation.iter().try_for_each(|it| rule.check_spelling(name, it))?;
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
        // The stream describes a partition's rows by its table, and so hides that watched columns are missing.
        let watched = rule.watched().filter(|_| self.is_partitioned).unwrap_or_default();
        for Part { name, identity, .. } in &self.parts {
            let cause = match rule
                .columns()
                .iter()
                .chain(watched)
                .find(|column| !identity.contains(column))
            {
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
