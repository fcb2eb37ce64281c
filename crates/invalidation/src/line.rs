//! The lines of the change log, which `docs/formats.md` describes.

use std::fmt;
use std::sync::Arc;

use crate::Change;

/// The writer of a line that an instance has logged on another's behalf.
pub const NOBODY: u64 = 0;

/// What a line says.
#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub enum Event {
    /// These names have changed.
    Change(Change),
    /// These keys had a bad value, which is gone from Redis. Loads that are running still count.
    Discard(Change),
    /// These names are about to change. The same line again renews the intent.
    Open {
        /// Tells this intent from the others.
        intent: u64,
        /// What it holds open.
        change: Change,
    },
    /// The intent has ended, and its names have changed.
    Close {
        /// As in its opening.
        intent: u64,
        /// What it held open.
        change: Change,
    },
    /// An earlier line, which a failover had lost and an instance has put back.
    Again(Line),
    /// The writer has shut down with nothing queued.
    Left,
    /// Nothing has changed. The line only takes a number.
    Tick,
    /// Anything may have changed. A line that this release cannot read means the same.
    Doubt,
}

impl Event {
    /// The text of its line, after the number.
    pub fn text(&self, writer: u64) -> String {
        format!("{writer:x} {self}")
    }

    /// The names that have changed by it, if any.
    pub fn into_change(self) -> Option<Change> {
        match self {
            Self::Change(change) | Self::Close { change, .. } => Some(change),
            _ => None,
        }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let with_intent = |text: &str| {
            let (intent, change) = text.split_once(' ')?;
            u64::from_str_radix(intent, 16).ok().zip(Change::parse(change))
        };
        match text.split_once(' ').unwrap_or((text, "")) {
            ("discard", change) => Change::parse(change).map(Self::Discard),
            ("open", rest) => {
                with_intent(rest).map(|(intent, change)| Self::Open { intent, change })
            }
            ("close", rest) => {
                with_intent(rest).map(|(intent, change)| Self::Close { intent, change })
            }
            ("again", line) => Line::parse(line).map(Self::Again),
            ("left", "") => Some(Self::Left),
            ("tick", "") => Some(Self::Tick),
            _ => Change::parse(text).map(Self::Change),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Change(change) => write!(f, "{change}"),
            Self::Discard(change) => write!(f, "discard {change}"),
            Self::Open { intent, change } => write!(f, "open {intent:x} {change}"),
            Self::Close { intent, change } => write!(f, "close {intent:x} {change}"),
            Self::Again(line) => write!(f, "again {}", line.text()),
            Self::Left => f.write_str("left"),
            Self::Tick => f.write_str("tick"),
            Self::Doubt => f.write_str("doubt"),
        }
    }
}

/// One numbered event. It keeps its text, which is far smaller than the parsed form.
#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub struct Line {
    number: u64,
    writer: u64,
    text: Arc<str>,
}

impl Line {
    /// The line that an event has become.
    pub fn new(number: u64, writer: u64, event: &Event) -> Self {
        Self { number, writer, text: format!("{number} {}", event.text(writer)).into() }
    }

    /// `None` unless it begins with a number and a writer.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.splitn(3, ' ');
        let number = words.next()?.parse().ok().filter(|number| *number < 1 << 53)?;
        let writer = u64::from_str_radix(words.next()?, 16).ok()?;
        Some(Self { number, writer, text: text.into() })
    }

    /// The lines of a text that has one on each of its own.
    pub fn parse_all(text: &str) -> Option<Vec<Self>> {
        text.split_terminator('\n').map(Self::parse).collect()
    }

    /// Its number in the log.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The instance that logged it, or [`NOBODY`].
    pub fn writer(&self) -> u64 {
        self.writer
    }

    /// As the log holds it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// What it says.
    pub fn event(&self) -> Event {
        self.text.splitn(3, ' ').nth(2).and_then(Event::parse).unwrap_or(Event::Doubt)
    }

    /// The line that it puts back, if it is an `again` line. This is quick for any other.
    pub fn repeated(&self) -> Option<Self> {
        (self.text.split(' ').nth(2) == Some("again")).then(|| self.original().0)
    }

    /// The line itself and its event, or for one that puts another back, that other's.
    pub fn original(&self) -> (Self, Event) {
        let mut line = self.clone();
        loop {
            match line.event() {
                Event::Again(earlier) => line = earlier,
                event => return (line, event),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Clear, Extent, Scope};

    fn keys(names: &[&str]) -> Change {
        let names = names.iter().map(|&name| name.into()).collect();
        Change { scope: Scope::Keyspace("user".into()), extent: Extent::Named(names) }
    }

    fn samples() -> Vec<(Event, &'static str)> {
        let clear = Extent::All(Clear { id: 0xbeef, keys_lost: false });
        let tags = Change { scope: Scope::Tags, ..keys(&["sale"]) };
        let lost = Line::new(5, 0xa, &Event::Change(keys(&["1"])));
        vec![
            (Event::Change(keys(&["42", "a%20b"])), "7 c0de keys user 42 a%20b"),
            (Event::Change(keys(&[""])), "7 c0de keys user "),
            (Event::Change(Change { extent: clear, ..keys(&[]) }), "7 c0de clear user beef"),
            (Event::Change(tags.clone()), "7 c0de tags sale"),
            (Event::Discard(keys(&["1"])), "7 c0de discard keys user 1"),
            (Event::Open { intent: 16, change: keys(&["1"]) }, "7 c0de open 10 keys user 1"),
            (Event::Close { intent: 16, change: tags }, "7 c0de close 10 tags sale"),
            (Event::Again(lost), "7 c0de again 5 a keys user 1"),
            (Event::Left, "7 c0de left"),
            (Event::Tick, "7 c0de tick"),
            (Event::Doubt, "7 c0de doubt"),
        ]
    }

    #[test]
    fn the_bytes_are_pinned() {
        for (event, text) in samples() {
            assert_eq!(Line::new(7, 0xc0de, &event).text(), text);
            let line = Line::parse(text).unwrap();
            assert_eq!((line.number(), line.writer(), line.event()), (7, 0xc0de, event));
        }
    }

    #[test]
    fn an_event_of_a_later_release_casts_doubt_on_everything() {
        assert_eq!(Line::parse("7 a rename user people").unwrap().event(), Event::Doubt);
    }

    #[test]
    fn fuzzed_lines_do_no_harm() {
        let samples = Vec::from_iter(samples().into_iter().map(|(_, text)| text));
        seawall_fuzz::run(&samples, |bytes| {
            let line = Line::parse(&String::from_utf8_lossy(bytes));
            line.map(|line| line.original()).is_some()
        });
    }
}
