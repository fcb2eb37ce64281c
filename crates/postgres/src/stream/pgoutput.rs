//! Version 1 of PostgreSQL's logical replication messages, with values as text.

use bytes::Buf;

pub(super) enum Message<'a> {
    /// The time is that of the commit, in microseconds since the year 2000.
    Begin {
        commit_start: u64,
        time: i64,
        transaction: u32,
    },
    Commit,
    /// What `pg_logical_emit_message` has put into a transaction.
    Logical {
        prefix: String,
        content: &'a [u8],
    },
    /// A type that is not built in. For a domain, the name is that of its base type.
    Type {
        id: u32,
        name: String,
    },
    Relation(Relation),
    Row(RowChange<'a>),
    Truncate(Vec<u32>),
    Other,
}

/// A table's definition, which comes before its first change and after each change of it.
pub(super) struct Relation {
    pub(super) id: u32,
    pub(super) schema: String,
    pub(super) name: String,
    pub(super) columns: Vec<Column>,
}

pub(super) struct Column {
    pub(super) name: String,
    pub(super) type_id: u32,
    /// Whether its old value is logged.
    pub(super) is_identity: bool,
}

pub(super) struct RowChange<'a> {
    pub(super) table: u32,
    pub(super) rows: Rows<'a>,
}

pub(super) enum Rows<'a> {
    Insert {
        new: Vec<Cell<'a>>,
    },
    /// There is no old row if the identity's columns are unchanged.
    Update {
        old: Option<Vec<Cell<'a>>>,
        new: Vec<Cell<'a>>,
    },
    Delete {
        old: Vec<Cell<'a>>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cell<'a> {
    Null,
    /// A large value that the update did not touch.
    Unchanged,
    Text(&'a [u8]),
}

impl<'a> Message<'a> {
    /// `None` if it is malformed.
    pub(super) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Input(bytes);
        Some(match input.byte()? {
            b'B' => Self::Begin {
                commit_start: input.0.try_get_u64().ok()?,
                time: input.0.try_get_i64().ok()?,
                transaction: input.number()?,
            },
            b'C' => Self::Commit,
            b'M' => {
                let (is_transactional, _position) =
                    (input.byte()? == 1, input.0.try_get_u64().ok()?);
                let (prefix, _length) = (input.string()?, input.number()?);
                if is_transactional {
                    Self::Logical { prefix, content: input.0 }
                } else {
                    Self::Other
                }
            }
            b'Y' => {
                let (id, _schema) = (input.number()?, input.string()?);
                Self::Type { id, name: input.string()? }
            }
            b'R' => Self::Relation(input.relation()?),
            kind @ (b'I' | b'U' | b'D') => {
                let table = input.number()?;
                let rows = match (kind, input.row()?) {
                    (b'I', (_, new)) => Rows::Insert { new },
                    (b'D', (_, old)) => Rows::Delete { old },
                    (_, (b'N', new)) => Rows::Update { old: None, new },
                    (_, (_, old)) => Rows::Update { old: Some(old), new: input.row()?.1 },
                };
                Self::Row(RowChange { table, rows })
            }
            b'T' => {
                let (count, _options) = (input.number()?, input.byte()?);
                Self::Truncate((0..count).map(|_| input.number()).collect::<Option<_>>()?)
            }
            _ => Self::Other,
        })
    }
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn relation(&mut self) -> Option<Relation> {
        let id = self.number()?;
        let (schema, name) = (self.string()?, self.string()?);
        let (_identity, count) = (self.byte()?, self.0.try_get_u16().ok()?);
        let column = |_| {
            let (flags, name, type_id) = (self.byte()?, self.string()?, self.number()?);
            let _type_modifier = self.number()?;
            Some(Column { name, type_id, is_identity: flags & 1 == 1 })
        };
        Some(Relation { id, schema, name, columns: (0..count).map(column).collect::<Option<_>>()? })
    }

    /// The letter that says which row it is, and its cells.
    fn row(&mut self) -> Option<(u8, Vec<Cell<'a>>)> {
        let (letter, count) = (self.byte()?, self.0.try_get_u16().ok()?);
        let cell = |_| match self.byte()? {
            b'n' => Some(Cell::Null),
            b'u' => Some(Cell::Unchanged),
            b't' => {
                let length = self.number()? as usize;
                self.0.split_off(..length).map(Cell::Text)
            }
            _ => None,
        };
        Some((letter, (0..count).map(cell).collect::<Option<_>>()?))
    }

    fn string(&mut self) -> Option<String> {
        let length = self.0.iter().position(|byte| *byte == 0)?;
        Some(String::from_utf8_lossy(&self.0.split_off(..=length)?[..length]).into_owned())
    }

    fn number(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }
}
