//! What passes over a connection: requests, and their replies.

use bytes::Bytes;

/// A command as it goes on the wire.
#[derive(Clone)]
pub struct Request {
    /// Its first word, in capitals.
    pub name: &'static str,
    /// Everything after that word.
    pub args: Vec<Bytes>,
}

impl Request {
    pub(super) fn new(name: &'static str, args: &[&str]) -> Self {
        Self { name, args: args.iter().map(|arg| Bytes::copy_from_slice(arg.as_bytes())).collect() }
    }
}

/// A reply's content. Status strings are `Bytes`.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// No value.
    Nil,
    /// An integer.
    Int(i64),
    /// A string.
    Bytes(Bytes),
    /// A list of values.
    Array(Vec<Value>),
}

impl Value {
    /// The string, if it is UTF-8.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// The integer, or the one that the string spells, if it fits.
    pub fn number<N: TryFrom<i64>>(&self) -> Option<N> {
        match self {
            Self::Int(number) => (*number).try_into().ok(),
            _ => self.text()?.parse::<i64>().ok()?.try_into().ok(),
        }
    }

    /// The items of the list. Any other value has none.
    pub fn items(&self) -> &[Value] {
        match self {
            Self::Array(items) => items,
            _ => &[],
        }
    }

    /// Looks a name up in a list of alternating names and values.
    pub fn field(&self, name: &str) -> Option<&Value> {
        self.items().chunks(2).find(|pair| pair[0].text() == Some(name))?.get(1)
    }
}

/// What a server answered, and when.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The answer.
    pub value: Value,
    /// An estimate of that server's clock, in Unix milliseconds, when the answer arrived.
    pub now_ms: u64,
}
