//! The wire format of the bus: one line of words, which `docs/formats.md` describes.

use std::fmt::Write;

use bytes::Bytes;

use crate::{Change, Clear, Extent, Scope};

const FORMAT: &str = "sw1";

/// A message on the bus.
#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub enum Notice {
    /// Something was invalidated.
    Change(Change),
    /// An instance tests its own subscription.
    Beat {
        /// Counts the sender's beats.
        number: u64,
        /// When it was sent, in microseconds on a clock of the sender's.
        sent: u64,
    },
}

/// Why a message is not a notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// It is in a later format, and may be an invalidation.
    Newer,
    /// It is in no format of ours.
    Malformed,
}

impl Notice {
    /// The bytes to publish.
    pub fn encode(&self, sender: u64) -> Bytes {
        let mut line = format!("{FORMAT} {sender:x} ");
        // Writing to a string cannot fail.
        let _ = match self {
            Self::Beat { number, sent } => write!(line, "beat {number:x} {sent:x}"),
            Self::Change(Change { scope, extent }) => match (scope, extent) {
                (Scope::Keyspace(name), Extent::Named(keys)) => {
                    write!(line, "keys {name} {}", keys.join(" "))
                }
                (Scope::Keyspace(name), Extent::All(clear)) => {
                    write!(line, "clear {name} {:x}", clear.id)
                }
                (Scope::Tags, Extent::Named(tags)) => write!(line, "tags {}", tags.join(" ")),
                (Scope::Tags, Extent::All(clear)) => write!(line, "all-tags {:x}", clear.id),
            },
        };
        line.into()
    }

    /// The sender of a message, and its notice.
    pub fn decode(message: &[u8]) -> Result<(u64, Self), Unreadable> {
        let line = String::from_utf8_lossy(message);
        let words: Vec<&str> = line.split(' ').collect();
        let hex = |word: &str| u64::from_str_radix(word, 16).map_err(|_| Unreadable::Malformed);
        let named = |names: &[&str]| Extent::Named(names.iter().map(|&name| name.into()).collect());
        let all = |id| hex(id).map(|id| Extent::All(Clear { id, keys_lost: false }));
        let (sender, scope, extent) = match words[..] {
            [FORMAT, sender, "beat", number, sent] => {
                return Ok((hex(sender)?, Self::Beat { number: hex(number)?, sent: hex(sent)? }));
            }
            [FORMAT, sender, "keys", name, ref keys @ ..] => {
                (sender, Scope::Keyspace(name.into()), named(keys))
            }
            [FORMAT, sender, "clear", name, id] => (sender, Scope::Keyspace(name.into()), all(id)?),
            [FORMAT, sender, "tags", ref tags @ ..] => (sender, Scope::Tags, named(tags)),
            [FORMAT, sender, "all-tags", id] => (sender, Scope::Tags, all(id)?),
            [format, ..] if version(format) > version(FORMAT) => return Err(Unreadable::Newer),
            _ => return Err(Unreadable::Malformed),
        };
        Ok((hex(sender)?, Self::Change(Change { scope, extent })))
    }
}

fn version(format: &str) -> Option<u32> {
    format.strip_prefix("sw")?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_pinned() {
        let change = |scope, extent| Notice::Change(Change { scope, extent });
        let user = || Scope::Keyspace("user".into());
        let clear = || Extent::All(Clear { id: 0xbeef, keys_lost: false });
        let named = |names: &[&str]| Extent::Named(names.iter().map(|&name| name.into()).collect());
        for (notice, line) in [
            (change(user(), named(&["42", "a%20b"])), "sw1 c0de keys user 42 a%20b"),
            (change(user(), named(&[""])), "sw1 c0de keys user "),
            (change(user(), clear()), "sw1 c0de clear user beef"),
            (change(Scope::Tags, named(&["sale"])), "sw1 c0de tags sale"),
            (change(Scope::Tags, clear()), "sw1 c0de all-tags beef"),
            (Notice::Beat { number: 16, sent: 255 }, "sw1 c0de beat 10 ff"),
        ] {
            assert_eq!(notice.encode(0xc0de), line);
            assert_eq!(Notice::decode(line.as_bytes()), Ok((0xc0de, notice)));
        }
    }

    #[test]
    fn a_later_format_is_told_from_rubbish() {
        assert_eq!(Notice::decode(b"sw2 whatever"), Err(Unreadable::Newer));
        for rubbish in [&b""[..], b"\xff\xfe", b"sw1", b"sw1 zz keys user 1", b"sw1 0 clear user"] {
            assert_eq!(Notice::decode(rubbish), Err(Unreadable::Malformed));
        }
    }

    #[test]
    fn fuzzed_notices_do_no_harm() {
        let samples = [
            "sw1 c0de keys user 42 a%20b",
            "sw1 c0de clear user beef",
            "sw1 0 tags sale new",
            "sw1 c0de all-tags beef",
            "sw1 c0de beat 10 ff",
        ];
        seawall_fuzz::run(&samples, |message| Notice::decode(message).is_ok());
    }
}
