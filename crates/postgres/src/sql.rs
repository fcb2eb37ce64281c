//! The longer SQL, and the quoting of what goes into it. A replication connection takes no
//! parameters, so every name is quoted here.

use std::collections::BTreeSet;

use seawall_follow::source::{RuleSet, TableName};

pub(crate) const DEFAULT_SCHEMA: &str = "public";

/// The columns whose old values the log has for the table `c`.
const IDENTITY: &str = include_str!("sql/identity.sql");

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// It means the same whatever `standard_conforming_strings` is.
pub(crate) fn literal(text: &str) -> String {
    let escape = if text.contains('\\') { "E" } else { "" };
    format!("{escape}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

fn list(texts: BTreeSet<&str>) -> String {
    Vec::from_iter(texts.into_iter().map(literal)).join(", ")
}

/// The set-up for the rules' tables.
pub(crate) fn setup(publication: &str, rules: &RuleSet) -> String {
    let row = |table: &TableName| {
        let own = rules.all().iter().filter(|rule| rule.table == *table);
        let columns =
            own.flat_map(|rule| rule.columns().iter().chain(rule.watched().unwrap_or_default()));
        let name = [table.schema_or(DEFAULT_SCHEMA), table.name()].map(identifier).join(".");
        format!(
            "({}::regclass, ARRAY[{}]::text[])",
            literal(&name),
            list(columns.map(|it| &**it).collect())
        )
    };
    let rows = Vec::from_iter(rules.tables().into_iter().map(row)).join(",\n    ");
    let mut quote = "seawall".to_owned();
    while rows.contains(&format!("${quote}$")) {
        quote.push('_');
    }
    let (publication, identity) =
        (literal(publication), IDENTITY.trim_end().replace('\n', "\n        "));
    format!(
        include_str!("sql/setup.sql"),
        quote = quote,
        publication = publication,
        rows = rows,
        identity = identity
    )
}

/// One JSON object that describes the publication and the rules' tables. It has the types only of columns
/// with the names that the rules use.
pub(crate) fn catalogue(server_version: u32, publication: &str, rules: &RuleSet) -> String {
    let tables =
        rules.tables().into_iter().map(|table| (table.schema_or(DEFAULT_SCHEMA), table.name()));
    let rows = BTreeSet::from_iter(tables).into_iter();
    let rows = rows.map(|(schema, name)| format!("({}, {})", literal(schema), literal(name)));
    let columns = rules.all().iter().flat_map(|rule| rule.columns()).map(String::as_str).collect();
    let schema_entry = match server_version {
        ..150_000 => "NULL::oid",
        _ => "(SELECT oid FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = n.oid)",
    };
    format!(
        include_str!("sql/catalogue.sql"),
        rows = Vec::from_iter(rows).join(", "),
        publication = literal(publication),
        columns = format!("ARRAY[{}]::name[]", list(columns)),
        schema_entry = schema_entry,
        identity = IDENTITY
    )
}
