use std::fmt;

/// A table's name, and its schema if the rule gives one, exactly as the catalogue has them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName {
    schema: Option<String>,
    name: String,
}

impl TableName {
    /// Reads `table` or `schema.table`. A part with a dot in it needs double quotes or backticks.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let quote = if text.starts_with('`') || text.ends_with('`') { '`' } else { '"' };
        let mut in_quotes = false;
        let parts = text.split(|c| {
            in_quotes ^= c == quote;
            c == '.' && !in_quotes
        });
        let unquote =
            |part: &str| match part.strip_prefix(quote).and_then(|it| it.strip_suffix(quote)) {
                Some(quoted) => quoted.replace(&format!("{quote}{quote}"), &quote.to_string()),
                None => part.to_owned(),
            };
        match &Vec::from_iter(parts.map(unquote))[..] {
            [name] => Ok(Self { schema: None, name: name.clone() }),
            [schema, name] => Ok(Self { schema: Some(schema.clone()), name: name.clone() }),
            _ => Err(format!("`{text}` is neither `table` nor `schema.table`")),
        }
    }

    /// Its schema, which in MySQL is a database.
    pub fn schema_or<'a>(&'a self, default: &'a str) -> &'a str {
        self.schema.as_deref().unwrap_or(default)
    }

    /// Its own name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.name)
    }
}
