//! The longer SQL, and the quoting of what goes into it. A replication connection takes no
//! parameters, so every name is quoted here.

use std::collections::BTreeSet;

/// The columns whose old values the log has for the table `c`.
const IDENTITY: &str = include_str!("sql/identity.sql");

pub(crate) fn identifier(name: &str) -> String {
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

/// The set-up for these quoted tables and the columns that their rules use.
pub(crate) fn setup<'a>(
    publication: &str,
    tables: impl Iterator<Item = (String, BTreeSet<&'a str>)>,
) -> String {
    let rows = tables.map(|(table, columns)| {
        let columns = list(columns);
        format!("({}::regclass, ARRAY[{columns}]::text[])", literal(&table))
    });
    let rows = Vec::from_iter(rows).join(",\n    ");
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

/// One JSON object that describes the publication and these schemas and tables. It has the types
/// only of columns with these names.
pub(crate) fn catalogue<'a>(
    server_version: u32,
    publication: &str,
    tables: impl Iterator<Item = (&'a str, &'a str)>,
    columns: BTreeSet<&str>,
) -> String {
    let rows = tables.map(|(schema, name)| format!("({}, {})", literal(schema), literal(name)));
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
