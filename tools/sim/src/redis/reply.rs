//! Replies, and the parsing of arguments that can end in one.

use std::str::FromStr;

use bytes::Bytes;

/// What a server answers.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// No value.
    Nil,
    /// An integer.
    Int(i64),
    /// A status, such as `OK`. A script can tell it from a string.
    Status(Bytes),
    /// A string.
    Bytes(Bytes),
    /// A list.
    Array(Vec<Reply>),
    /// An error, which starts with its code.
    Error(String),
}

/// A reply, or the text of an error.
pub(super) type Outcome<T = Reply> = Result<T, String>;

impl Reply {
    pub(super) const OK: Self = Self::Status(Bytes::from_static(b"OK"));

    pub(super) fn text(text: impl Into<String>) -> Self {
        Self::Bytes(text.into().into())
    }

    pub(super) fn count(count: usize) -> Self {
        Self::Int(count as i64)
    }

    /// About how many bytes it takes on the wire.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Nil | Self::Int(_) => 8,
            Self::Status(bytes) | Self::Bytes(bytes) => 8 + bytes.len(),
            Self::Array(items) => 8 + items.iter().map(Self::size).sum::<usize>(),
            Self::Error(text) => 8 + text.len(),
        }
    }
}

pub(super) fn number<N: FromStr>(word: &[u8]) -> Outcome<N> {
    let parsed = str::from_utf8(word).ok().and_then(|text| text.parse().ok());
    parsed.ok_or_else(|| "ERR value is not a number or out of range".to_owned())
}

/// The places from `first` to `last` in a list, where negative ones count from its end.
pub(super) fn places(first: &[u8], last: &[u8], length: usize) -> Outcome<std::ops::Range<usize>> {
    let from_start = |place: i64| if place < 0 { place + length as i64 } else { place };
    let end = (from_start(number(last)?) + 1).clamp(0, length as i64);
    Ok(from_start(number(first)?).clamp(0, end) as usize..end as usize)
}
