//! Reads the replies of our own scripts.

use crate::transport::{Fault, Reply, Value};

/// What a reply of the wrong shape is reported as.
pub(crate) fn unexpected() -> Fault {
    Fault::Refused("a reply was not of the expected form".into())
}

pub(crate) fn flag(reply: Result<Reply, Fault>) -> Result<bool, Fault> {
    match reply?.value {
        Value::Int(number) => Ok(number > 0),
        _ => Err(unexpected()),
    }
}

/// The items of an array reply, taken in order.
pub(crate) struct Items(std::vec::IntoIter<Value>);

impl Items {
    pub(crate) fn of(reply: Result<Reply, Fault>) -> Result<Self, Fault> {
        match reply?.value {
            Value::Array(items) => Ok(Self(items.into_iter())),
            _ => Err(unexpected()),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.len() == 0
    }

    pub(crate) fn number(&mut self) -> Result<u64, Fault> {
        match self.0.next() {
            Some(Value::Int(number)) => number.try_into().map_err(|_| unexpected()),
            _ => Err(unexpected()),
        }
    }

    pub(crate) fn text(&mut self) -> Result<String, Fault> {
        match self.0.next() {
            Some(Value::Bytes(bytes)) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            _ => Err(unexpected()),
        }
    }

    pub(crate) fn id(&mut self) -> Result<u64, Fault> {
        u64::from_str_radix(&self.text()?, 16).map_err(|_| unexpected())
    }
}

/// An id as the scripts store it.
pub(crate) fn hex(id: u64) -> String {
    format!("{id:016x}")
}

/// A reply with an item for each line, for fuzzing. `:7` is an integer, and an empty line is nil.
#[cfg(test)]
pub(crate) fn from_lines(lines: &[u8]) -> Reply {
    let number = |line: &[u8]| str::from_utf8(line).ok()?.strip_prefix(':')?.parse::<i64>().ok();
    let item = |line: &[u8]| match number(line) {
        Some(number) => Value::Int(number),
        None if line.is_empty() => Value::Nil,
        None => Value::Bytes(line.to_vec().into()),
    };
    Reply { value: Value::Array(lines.split(|byte| *byte == b'\n').map(item).collect()), now_ms: 0 }
}
