/// A tag with columns in it, such as `tenant-{tenant_id}`.
#[derive(Clone, Debug)]
pub(crate) struct Template {
    text: String,
    /// The text before each column, and then that after the last.
    literals: Vec<String>,
    columns: Vec<String>,
}

impl Template {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let unmatched =
            || format!("the tag `{text}` has a brace that is not around a column's name");
        let mut pieces = text.split('{');
        let mut literals = Vec::from_iter(pieces.next().map(str::to_owned));
        let mut columns = Vec::new();
        for piece in pieces {
            let (column, literal) = piece.split_once('}').ok_or_else(unmatched)?;
            columns.push(column.trim().to_owned());
            literals.push(literal.to_owned());
        }
        if literals.iter().any(|it| it.contains('}')) || columns.iter().any(String::is_empty) {
            return Err(unmatched());
        }
        Ok(Self { text: text.to_owned(), literals, columns })
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// The text before its first column.
    pub(crate) fn start(&self) -> &str {
        &self.literals[0]
    }

    pub(crate) fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The tag of a row that has these values in [`columns`](Self::columns).
    pub(crate) fn fill(&self, values: &[Vec<u8>]) -> Vec<u8> {
        let values = values.iter().map(Vec::as_slice).chain([&[][..]]);
        let pieces = self.literals.iter().zip(values);
        pieces.flat_map(|(literal, value)| [literal.as_bytes(), value]).flatten().copied().collect()
    }
}
