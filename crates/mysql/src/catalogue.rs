//! What the server's catalogue says of the rules' tables.
//!
//! The log's rows are read by this description, which may be a second older or much newer than they are.
//! That is safe because each change of a table clears its rules: once at its DDL in the log, and again at the
//! first heartbeat with another fingerprint.

mod cascades;
mod column;
mod table;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use seawall_follow::source::{Rule, RuleSet, RuleState};
use xxhash_rust::xxh3::xxh3_64;

use self::cascades::cascades_into;
pub(crate) use self::cascades::{Cascade, ParentEvent};
use self::column::Column;
pub(crate) use self::column::Form;
use self::table::Table;
pub(crate) use self::table::TableId;
use crate::Error;
use crate::connection::Queries;
use crate::server::Server;

/// The rules' tables and all their parents. Past this, a parent counts as one that cannot be read.
const MAX_TABLES: usize = 4096;

/// How to read one rule's changes from the log.
pub(crate) struct Layout {
    pub(crate) table: TableId,
    /// The places and forms of its columns. `None` while the rule does not fit its table.
    pub(crate) columns: Option<Vec<(usize, Form)>>,
    pub(crate) nullable: Vec<bool>,
    /// The places of the only columns whose change matters, if the rule lists them.
    pub(crate) watched: Option<Vec<usize>>,
    pub(crate) cascades: Vec<Cascade>,
}

pub(crate) struct Catalogue {
    database: String,
    /// `None` for one that does not exist, or that this user cannot see.
    tables: BTreeMap<TableId, Option<Table>>,
}

impl Catalogue {
    /// `database` has the tables whose rules name none.
    pub(crate) async fn read(
        queries: &Queries,
        rules: &RuleSet,
        database: &str,
    ) -> Result<Self, Error> {
        let mut catalogue = Self { database: database.into(), tables: BTreeMap::new() };
        let mut wanted = Vec::from_iter(rules.all().iter().map(|rule| catalogue.id_of(rule)));
        while let Some(id) = wanted.pop().filter(|_| catalogue.tables.len() < MAX_TABLES) {
            if let Entry::Vacant(entry) = catalogue.tables.entry(id) {
                let table = Table::read(queries, entry.key()).await?;
                wanted.extend(
                    table.iter().flat_map(|it| &it.foreign_keys).map(|it| it.parent.clone()),
                );
                entry.insert(table);
            }
        }
        Ok(catalogue)
    }

    /// What the rule's heartbeats say, and how its rows are read.
    pub(crate) fn describe(&self, rule: &Rule, server: &Server) -> (RuleState, Layout) {
        let id = self.id_of(rule);
        let fitted = self.fit(rule, &id, server);
        let cascades = fitted.iter().flat_map(|it| &it.cascades);
        let tables =
            [&id].into_iter().chain(cascades.clone().map(|it| &it.parent)).map(|it| self.table(it));
        let versions = tables.flatten().flat_map(|table| table.columns.iter().map(Column::version));
        let mut facts = vec![server.identity.clone(), fitted.is_err().to_string()];
        facts.extend(versions.chain(cascades.map(Cascade::version)));
        let state = RuleState {
            fingerprint: xxh3_64(facts.join("\0").as_bytes()),
            problem: fitted.as_ref().err().cloned(),
        };
        let unread = || Layout {
            table: id,
            columns: None,
            nullable: Vec::new(),
            watched: None,
            cascades: Vec::new(),
        };
        (state, fitted.unwrap_or_else(|_| unread()))
    }

    fn fit(&self, rule: &Rule, id: &TableId, server: &Server) -> Result<Layout, String> {
        let table = self.table(id).map_err(|cause| rule.at_table(cause))?;
        if table.kind == "VIEW" {
            let cause = format!(
                "`{}` is a view, so the log has none of its changes. Name a table",
                rule.table
            );
            return Err(rule.at_table(cause));
        }
        let find = |name: &String| table.column(name).map_err(|cause| rule.at_columns(cause));
        let columns: Vec<_> = rule.columns().iter().map(find).collect::<Result<_, _>>()?;
        let placed =
            |(name, column): (&String, &&Column)| Ok((column.place, column.form(rule, name)?));
        let forms: Result<Vec<_>, String> =
            rule.columns().iter().zip(&columns).map(placed).collect();
        let nullable = Vec::from_iter(columns.iter().map(|it| it.is_nullable));
        let forms =
            rule.check_nullable(&nullable).and(forms).map_err(|cause| rule.at_columns(cause))?;
        let places = |names: &[String]| {
            names.iter().chain(rule.columns()).map(|it| Ok(find(it)?.place)).collect()
        };
        let watched: Option<Result<Vec<_>, String>> = rule.watched().map(places);
        let cascades =
            cascades_into(id, rule, |id| self.table(id)).map_err(|cause| rule.at_table(cause))?;
        [id].into_iter()
            .chain(cascades.iter().map(|it| &it.parent))
            .try_for_each(|(database, _)| server.check_logged(database))
            .map_err(|it| rule.at_table(it))?;
        Ok(Layout {
            table: id.clone(),
            columns: Some(forms),
            nullable,
            // MariaDB deletes from a table with versions by changing a hidden column.
            watched: watched.transpose()?.filter(|_| table.kind == "BASE TABLE"),
            cascades,
        })
    }

    fn id_of(&self, rule: &Rule) -> TableId {
        (rule.table.schema_or(&self.database).into(), rule.table.name().into())
    }

    /// Without `REFERENCES`, MariaDB would hide the table's foreign keys.
    fn table(&self, id: &TableId) -> Result<&Table, String> {
        let table = self.tables.get(id).and_then(Option::as_ref);
        table.filter(|it| it.columns.iter().all(|column| column.may_be_referenced)).ok_or_else(|| {
            let (database, name) = id;
            format!(
                "there is no table `{database}.{name}`, or the follower cannot see all of it. Check its name, \
                 or run `GRANT REFERENCES ON {database}.*` for the follower's user"
            )
        })
    }
}
