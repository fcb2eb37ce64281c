//! A column's type, and how its values in the log become what a key of the matching Rust type writes.

use mysql_async::Value;
use seawall_follow::source::{Cell, Rule};

use crate::Error;
use crate::connection::Queries;

const COLUMNS: &str = "SELECT COLUMN_NAME, ORDINAL_POSITION, DATA_TYPE, COLUMN_TYPE, IS_NULLABLE, \
    CHARACTER_OCTET_LENGTH, CHARACTER_SET_NAME, COLLATION_NAME, PRIVILEGES, GENERATION_EXPRESSION \
    FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION";

pub(super) struct Column {
    pub(super) name: String,
    /// Counted from zero.
    pub(super) place: usize,
    pub(super) is_nullable: bool,
    pub(super) may_be_referenced: bool,
    /// Such as `int`, and in full, such as `int unsigned`.
    type_name: String,
    full_type: String,
    bytes: Option<usize>,
    character_set: Option<String>,
    collation: Option<String>,
    expression: Option<String>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Form {
    /// The log may lack its sign.
    Integer {
        bits: u32,
        is_signed: bool,
    },
    /// `BOOLEAN`, which is a `tinyint(1)`. The service may read it as a `bool` or as a number.
    Boolean,
    /// UTF-8, or bytes.
    Same,
    /// The log drops the zeros at the end of a `BINARY`.
    Padded(usize),
    Latin1,
    /// The log has a label's number, counted from one.
    Enum(Vec<String>),
    Date,
}

impl Column {
    pub(super) async fn read(
        queries: &Queries,
        database: &str,
        table: &str,
    ) -> Result<Vec<Self>, Error> {
        type Text = Option<String>;
        type Row = (String, usize, String, String, String, Option<usize>, Text, Text, String, Text);
        let column = |row: Row| {
            let (
                name,
                number,
                type_name,
                full_type,
                nullable,
                bytes,
                character_set,
                collation,
                privileges,
                expression,
            ) = row;
            Self {
                name,
                place: number.saturating_sub(1),
                is_nullable: nullable == "YES",
                may_be_referenced: privileges.contains("references"),
                type_name,
                full_type,
                bytes,
                character_set,
                collation,
                expression,
            }
        };
        Ok(queries.rows(COLUMNS, (database, table)).await?.into_iter().map(column).collect())
    }

    pub(super) fn version(&self) -> String {
        let Self { name, place, full_type, is_nullable, .. } = self;
        let [collation, expression] =
            [&self.collation, &self.expression].map(|it| it.as_deref().unwrap_or_default());
        format!("{name} {place} {full_type} {is_nullable} {collation} {expression}")
    }

    /// Whether equal values are equal bytes, as a foreign key's on both its sides then are.
    pub(super) fn is_exact(&self) -> bool {
        self.collation
            .as_ref()
            .is_none_or(|it| it.ends_with("_0900_bin") || it.ends_with("_nopad_bin"))
    }

    /// Fails if it cannot be the column `name` of the rule's key.
    pub(super) fn form(&self, rule: &Rule, name: &String) -> Result<Form, String> {
        let integer =
            |bits| Form::Integer { bits, is_signed: !self.full_type.contains("unsigned") };
        let form = match (&*self.type_name, self.character_set.as_deref()) {
            ("tinyint", _) if self.full_type == "tinyint(1)" => Form::Boolean,
            ("tinyint", _) => integer(8),
            ("smallint", _) => integer(16),
            ("mediumint", _) => integer(24),
            ("int", _) => integer(32),
            ("bigint", _) => integer(64),
            ("date", _) => Form::Date,
            // The service's key is its own enum, so no other spelling arises.
            ("enum", _) => return Ok(Form::Enum(labels(&self.full_type))),
            ("binary", _) => Form::Padded(self.bytes.unwrap_or_default()),
            ("varbinary", _) => Form::Same,
            ("char" | "varchar" | "tinytext" | "text", Some(set)) => match set {
                "utf8mb4" | "utf8mb3" | "utf8" | "ascii" => Form::Same,
                "latin1" => Form::Latin1,
                _ => {
                    return Err(format!(
                        "`{}.{name}` is in `{set}`. Convert it to utf8mb4",
                        rule.table
                    ));
                }
            },
            (other, _) => {
                return Err(format!(
                    "`{}.{name}` has the type `{other}`, whose text may differ from the key that the service \
                     writes. Use an integer, char, varchar, text, enum, binary, varbinary or date column",
                    rule.table
                ));
            }
        };
        // A binary collation that pads differs only by spaces at the end, which no service's key has by chance.
        let loose = self.collation.as_ref().filter(|it| !it.ends_with("_bin"));
        loose.map_or(Ok(()), |collation| rule.check_spelling(name, collation)).map(|()| form)
    }
}

impl Form {
    /// Each way in which the service may write the value.
    pub(crate) fn cells(&self, value: &Value) -> Vec<Cell> {
        if *self != Self::Boolean {
            return vec![self.cell(value)];
        }
        match (Self::Integer { bits: 8, is_signed: true }).cell(value) {
            Cell::Value(number) => {
                vec![Cell::Value((number != b"0").to_string().into()), Cell::Value(number)]
            }
            other => vec![other],
        }
    }

    fn cell(&self, value: &Value) -> Cell {
        let text = |text: String| Cell::Value(text.into());
        match (self, value) {
            (_, Value::NULL) => Cell::Null,
            (Self::Integer { .. }, Value::UInt(number)) => self.cell(&Value::Int(*number as i64)),
            (Self::Integer { bits, is_signed }, Value::Int(number)) => {
                let (high, unused) = (number << (64 - bits), 64 - bits);
                text(if *is_signed {
                    (high >> unused).to_string()
                } else {
                    (high as u64 >> unused).to_string()
                })
            }
            (Self::Same, Value::Bytes(bytes)) => Cell::Value(bytes.clone()),
            (Self::Padded(length), Value::Bytes(bytes)) => {
                Cell::Value([&bytes[..], &vec![0; length.saturating_sub(bytes.len())]].concat())
            }
            (Self::Latin1, Value::Bytes(bytes)) => {
                text(encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0.into_owned())
            }
            (Self::Enum(_), Value::Int(0)) => text(String::new()),
            // The catalogue shows `?` for a letter that its own character set lacks.
            (Self::Enum(labels), Value::Int(number)) => {
                let label =
                    labels.get((*number as usize).wrapping_sub(1)).filter(|it| !it.contains('?'));
                label.cloned().map_or(Cell::Unknown, text)
            }
            (Self::Date, Value::Date(year, month, day, ..)) => {
                text(format!("{year:04}-{month:02}-{day:02}"))
            }
            _ => Cell::Unknown,
        }
    }
}

/// The labels of a type such as `enum('a','it''s')`.
fn labels(full_type: &str) -> Vec<String> {
    let (mut labels, mut letters) = (Vec::new(), full_type.chars().peekable());
    while letters.any(|letter| letter == '\'') {
        let mut label = String::new();
        while let Some(letter) =
            letters.next().filter(|it| *it != '\'' || letters.next_if_eq(&'\'').is_some())
        {
            label.push(match (letter == '\\').then(|| letters.next()).flatten() {
                Some('n') => '\n',
                Some('r') => '\r',
                Some('0') => '\0',
                escaped => escaped.unwrap_or(letter),
            });
        }
        labels.push(label);
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_enums_do_no_harm_and_their_quotes_are_undone() {
        let sample = r"enum('a,b','it''s','c\\d','')";
        assert_eq!(labels(sample), ["a,b", "it's", r"c\d", ""]);
        seawall_fuzz::run(&[sample], |text| !labels(&String::from_utf8_lossy(text)).is_empty());
    }
}
