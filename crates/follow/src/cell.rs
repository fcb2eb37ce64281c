/// What the log says of one column of a row.
#[derive(Clone, PartialEq, Eq)]
pub enum Cell {
    /// SQL's `NULL`.
    Null,
    /// The bytes that a key of the matching Rust type writes.
    Value(Vec<u8>),
    /// The log lacks it.
    Unknown,
}
