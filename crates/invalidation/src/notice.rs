//! The messages on Redis's pub/sub, which `docs/formats.md` describes.

use bytes::Bytes;

use crate::{Change, Line};

/// A message on Redis's pub/sub.
#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub enum Notice {
    /// The change log's own news.
    Batch(Batch),
    /// A program that does not write to the log has invalidated something.
    Foreign(Change),
    /// An instance tests its own subscription.
    Echo {
        /// The instance.
        sender: u64,
        /// Counts its echoes.
        number: u64,
        /// When it was sent, in microseconds on a clock of the sender's.
        sent: u64,
    },
}

/// The log's latest lines, and how far it is settled.
#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub struct Batch {
    /// The log's database. Pub/sub ignores that number, so another fleet's batches arrive too.
    pub database: u32,
    /// Changes whenever the log's members may have been lost.
    pub epoch: u64,
    /// The number of the line before the first of these.
    pub previous: u64,
    /// Every member has applied the lines up to this number.
    pub settled: u64,
    /// The member that was the last to do so.
    pub last_member: u64,
    /// In order. There may be none.
    pub lines: Vec<Line>,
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
    /// The bytes of an [`Echo`](Self::Echo). The log's scripts write the batches.
    pub(crate) fn echo(sender: u64, number: u64, sent: u64) -> Bytes {
        format!("sw1 {sender:x} beat {number:x} {sent:x}").into()
    }

    /// Reads a message.
    pub fn decode(message: &[u8]) -> Result<Self, Unreadable> {
        let text = String::from_utf8_lossy(message);
        let (format, rest) = text.split_once(' ').unwrap_or((&text, ""));
        match format.strip_prefix("sw").and_then(|version| version.parse::<u32>().ok()) {
            Some(1) => Self::decode_unnumbered(rest).ok_or(Unreadable::Malformed),
            Some(2) => Batch::decode(rest).map(Self::Batch).ok_or(Unreadable::Malformed),
            Some(3..) => Err(Unreadable::Newer),
            Some(0) | None => Err(Unreadable::Malformed),
        }
    }

    fn decode_unnumbered(text: &str) -> Option<Self> {
        let (sender, rest) = text.split_once(' ')?;
        let sender = hex(sender)?;
        let Some(echo) = rest.strip_prefix("beat ") else {
            return Change::parse(rest)?.without_unescaped_names().map(Self::Foreign);
        };
        let (number, sent) = echo.split_once(' ')?;
        Some(Self::Echo { sender, number: hex(number)?, sent: hex(sent)? })
    }
}

impl Batch {
    fn decode(text: &str) -> Option<Self> {
        let (heading, lines) = text.split_once('\n').unwrap_or((text, ""));
        let mut words = heading.split(' ');
        Some(Self {
            database: words.next()?.parse().ok()?,
            epoch: words.next()?.parse().ok()?,
            previous: words.next()?.parse().ok()?,
            settled: words.next()?.parse().ok()?,
            last_member: hex(words.next()?)?,
            lines: Line::parse_all(lines)?,
        })
    }
}

fn hex(word: &str) -> Option<u64> {
    u64::from_str_radix(word, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Clear, Event, Extent, Scope};

    fn named(scope: Scope, names: &[&str]) -> Change {
        Change { scope, extent: Extent::Named(names.iter().map(|&name| name.into()).collect()) }
    }

    fn user() -> Scope {
        Scope::Keyspace("user".into())
    }

    fn samples() -> Vec<(Notice, &'static str)> {
        let all =
            |scope| Change { scope, extent: Extent::All(Clear { id: 0xbeef, keys_lost: false }) };
        let lines = vec![Line::new(8, 0xa, &Event::Tick), Line::new(9, 0xb, &Event::Left)];
        let batch =
            Batch { database: 3, epoch: 55, previous: 7, settled: 6, last_member: 12, lines };
        vec![
            (Notice::Foreign(named(user(), &["42", "a%20b"])), "sw1 c0de keys user 42 a%20b"),
            (Notice::Foreign(named(user(), &[""])), "sw1 0 keys user "),
            (Notice::Foreign(all(user())), "sw1 c0de clear user beef"),
            (Notice::Foreign(named(Scope::Tags, &["sale"])), "sw1 c0de tags sale"),
            (Notice::Foreign(all(Scope::Tags)), "sw1 c0de all-tags beef"),
            (Notice::Echo { sender: 0xc0de, number: 16, sent: 255 }, "sw1 c0de beat 10 ff"),
            (Notice::Batch(Batch { lines: Vec::new(), ..batch.clone() }), "sw2 3 55 7 6 c"),
            (Notice::Batch(batch), "sw2 3 55 7 6 c\n8 a tick\n9 b left"),
        ]
    }

    #[test]
    fn the_bytes_are_pinned() {
        for (notice, text) in samples() {
            assert_eq!(Notice::decode(text.as_bytes()), Ok(notice));
        }
        assert_eq!(Notice::echo(0xc0de, 16, 255), "sw1 c0de beat 10 ff");
    }

    #[test]
    fn a_name_that_is_not_escaped_cannot_get_into_the_log() {
        let notice = Notice::decode(b"sw1 0 tags #latest sale a\n9 b");
        assert_eq!(notice, Ok(Notice::Foreign(named(Scope::Tags, &["sale", "b"]))));
        assert_eq!(Notice::decode(b"sw1 0 keys a\n9 1"), Err(Unreadable::Malformed));
    }

    #[test]
    fn a_later_format_is_told_from_rubbish() {
        assert_eq!(Notice::decode(b"sw3 whatever"), Err(Unreadable::Newer));
        for rubbish in [&b""[..], b"\xff\xfe", b"sw1", b"sw1 zz keys user 1", b"sw1 0 clear user"] {
            assert_eq!(Notice::decode(rubbish), Err(Unreadable::Malformed));
        }
    }

    #[test]
    fn fuzzed_notices_do_no_harm() {
        let samples = Vec::from_iter(samples().into_iter().map(|(_, text)| text));
        seawall_fuzz::run(&samples, |message| Notice::decode(message).is_ok());
    }
}
