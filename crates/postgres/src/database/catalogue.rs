//! What the database's catalogue says of the rules' tables: whether each rule can be followed, and
//! a fingerprint that changes when rows may have changed with no trace in the stream.

use seawall_follow::source::{Inspection, Rule, RuleSet, RuleState};
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::Server;
use super::table::{Publication, RUN_SETUP, Table};
use crate::Error;
use crate::sql::{self, DEFAULT_SCHEMA};
use crate::wire::Queries;

pub(crate) struct Catalogue {
    server: Server,
    publication_name: String,
    publication: Publication,
    tables: Vec<Wanted>,
}

/// What the stream needs to know of a rule's table, and does not carry.
#[derive(Clone, Default)]
pub(crate) struct TableFacts {
    /// It stays when the table is renamed.
    pub(crate) id: Option<u32>,
    /// For each of the rule's columns.
    pub(crate) nullable: Vec<bool>,
}

#[derive(Deserialize)]
struct Answer {
    publication: Option<Publication>,
    tables: Vec<Wanted>,
}

#[derive(Deserialize)]
struct Wanted {
    schema: String,
    name: String,
    /// A table whose name differs only in its case or its schema.
    similar: Option<String>,
    found: Option<Table>,
}

impl Catalogue {
    /// Fails if the server or the publication lets no table be followed. Without the publication, PostgreSQL
    /// 18 sends an empty stream and only logs a warning.
    pub(crate) async fn read(
        connection: &Queries,
        rules: &RuleSet,
        name: &str,
    ) -> Result<Self, Error> {
        let server = Server::check(connection).await?;
        let Answer { publication, tables } =
            connection.query(&sql::catalogue(server.version(), name, rules)).await?;
        match publication {
            None => {
                Err(Error::setup(format!("the database has no publication `{name}`. {RUN_SETUP}")))
            }
            Some(publication) if publication.has_all_changes => {
                Ok(Self { server, publication_name: name.into(), publication, tables })
            }
            Some(_) => Err(Error::setup(format!(
                "the publication `{name}` leaves out a kind of change. Run `ALTER PUBLICATION \
                 {name} SET (publish = 'insert, update, delete, truncate')`"
            ))),
        }
    }

    pub(crate) fn inspection(&self, rules: &RuleSet) -> Inspection {
        let tables = self.tables.iter().filter_map(|it| it.found.as_ref());
        Inspection {
            now: self.server.now(),
            rules: rules.all().iter().map(|rule| self.state(rule)).collect(),
            warnings: tables
                .flat_map(|it| it.hazards(&self.publication, self.server.version()))
                .collect(),
        }
    }

    pub(crate) fn facts(&self, rule: &Rule) -> TableFacts {
        let facts =
            |table: &Table| TableFacts { id: Some(table.id), nullable: table.nullable(rule) };
        self.table(rule).map(facts).unwrap_or_default()
    }

    /// Heartbeats carry the fingerprint, so a release that computes another clears every keyspace once.
    fn state(&self, rule: &Rule) -> RuleState {
        let table = self.table(rule).map_err(|cause| rule.at_table(cause));
        let check = |table: &Table| table.check(rule, &self.publication_name, &self.publication);
        let problem = table.clone().and_then(check).err();
        let mut facts = vec![problem.is_some().to_string(), self.publication.version.clone()];
        facts.extend(table.into_iter().flat_map(Table::versions));
        facts.extend(self.server.later_timeline().map(String::from));
        RuleState { fingerprint: xxh3_64(facts.join("\0").as_bytes()), problem }
    }

    fn table(&self, rule: &Rule) -> Result<&Table, String> {
        let (schema, name) = (rule.table.schema_or(DEFAULT_SCHEMA), rule.table.name());
        let wanted = self.tables.iter().find(|it| it.schema == schema && it.name == name);
        wanted.and_then(|it| it.found.as_ref()).ok_or_else(|| {
            let remedy = match wanted.and_then(|it| it.similar.as_ref()) {
                Some(similar) => format!("Did you mean `{similar}`?"),
                None => "Check its name and schema, and the database in the URL".into(),
            };
            format!("there is no table `{schema}.{name}`. {remedy}")
        })
    }
}
