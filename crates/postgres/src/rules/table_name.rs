use std::fmt;

use crate::sql::identifier;

/// A table's schema and name, exactly as the catalogue has them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TableName {
    schema: String,
    name: String,
}

impl TableName {
    pub(crate) fn new(schema: String, name: String) -> Self {
        Self { schema, name }
    }

    /// Reads `table` or `schema.table`. A part with a dot in it needs SQL's double quotes.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut in_quotes = false;
        let parts = text.split(|c| {
            in_quotes ^= c == '"';
            c == '.' && !in_quotes
        });
        let unquote = |part: &str| match part.strip_prefix('"').and_then(|it| it.strip_suffix('"'))
        {
            Some(quoted) => quoted.replace("\"\"", "\""),
            None => part.to_owned(),
        };
        match &Vec::from_iter(parts.map(unquote))[..] {
            [name] => Ok(Self::new("public".into(), name.clone())),
            [schema, name] => Ok(Self::new(schema.clone(), name.clone())),
            _ => Err(format!("`{text}` is neither `table` nor `schema.table`")),
        }
    }

    pub(crate) fn schema(&self) -> &str {
        &self.schema
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// For use in SQL.
    pub(crate) fn quoted(&self) -> String {
        format!("{}.{}", identifier(&self.schema), identifier(&self.name))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}
