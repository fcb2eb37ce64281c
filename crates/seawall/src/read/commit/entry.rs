//! A loaded value as an entry, and why it may not be fit for Redis.

use std::time::Duration;

use bytes::Bytes;
use seawall_l1::{Dependencies, Entry};

use crate::Source;
use crate::read::flight::Found;

/// A value or an absence, ready to be stored.
pub(in crate::read) struct NewEntry {
    pub(super) entry: Entry,
    pub(super) encoded: Result<Encoded, Uncacheable>,
}

pub(super) struct Encoded {
    pub(super) payload: Option<Bytes>,
    pub(super) compressed: bool,
    /// The mark of the dependencies that its loader gave it, if there are any.
    pub(super) inputs_mark: Option<u64>,
    pub(super) load_time: Duration,
}

/// Why an entry is not stored in Redis.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::read) enum Uncacheable {
    NoLifetime,
    /// Its loader read something through the cache that the change log had not vouched for.
    Unchecked,
    TooLarge,
    LongTag,

    Unencodable,
    /// The codec cannot read what it wrote, so no other instance could.
    Unreadable,
}

impl Uncacheable {
    /// What is wrong with the value, if the user has something to mend. A codec's own error is left
    /// out, because it can quote the value.
    pub(super) fn problem(self) -> Option<&'static str> {
        match self {
            Self::NoLifetime | Self::Unchecked => None,
            Self::TooLarge => Some("it is larger than `max_value_bytes`"),
            Self::LongTag => {
                Some("one of its tags has over 1,024 bytes, and could not be invalidated")
            }
            Self::Unencodable => Some("the codec cannot encode it"),
            Self::Unreadable => Some(
                "the codec cannot decode what it has encoded, as with an address inside `flatten` or \
                 a tagged enum in MessagePack, or an infinite float in JSON",
            ),
        }
    }
}

impl NewEntry {
    pub(in crate::read) fn found(&self) -> Found {
        Found::new(self.entry.clone(), Source::Origin)
    }

    pub(in crate::read) fn dependencies(&self) -> &Dependencies {
        &self.entry.dependencies
    }

    pub(in crate::read) fn uncacheable(&self) -> Option<Uncacheable> {
        self.encoded.as_ref().err().copied()
    }

    pub(in crate::read) fn suits_l1(&self) -> bool {
        matches!(self.encoded, Ok(_) | Err(Uncacheable::Unchecked | Uncacheable::Unreadable))
    }

    /// What cannot be cached still replaces what was.
    pub(super) fn for_l1(&self) -> Option<Entry> {
        self.suits_l1().then(|| self.entry.clone())
    }
}
