//! The messages of instances that share a bus in place of Redis, which `docs/formats.md` describes.

use std::fmt;
use std::time::Duration;

use crate::{Change, Clear, Event, Extent, Unreadable};

const FORMAT: &str = "swb1";
/// No heading is longer, and no line is longer than its change by more.
const HEADING_BYTES: usize = 128;
const EVENT_WORDS_BYTES: usize = 32;

/// One message. It is ASCII: a heading, and then its lines.
#[derive(Clone, Debug, PartialEq)]
pub struct BusMessage<'a> {
    /// The instance that sent it.
    pub sender: u64,
    /// What it is for.
    pub kind: MessageKind,
    /// How long the sender had been running.
    pub uptime: Duration,
    /// How many messages of the kind [`Events`](MessageKind::Events) the sender has sent before this one.
    pub sent_before: u64,
    /// The time since the last of those.
    pub quiet_for: Duration,
    /// The longest `replica_lag` of the sender's keyspaces.
    pub replica_lag: Duration,
    /// Its events or notes, each after a line break.
    pub body: &'a str,
}

/// What a [`BusMessage`] is for. All but `Events` carry [`Note`]s, if anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageKind {
    /// Its lines are [`Event`]s.
    Events,
    /// The sender has just subscribed, and asks everybody for a heartbeat.
    Hello,
    /// A heartbeat.
    Beat,
    /// A heartbeat of a sender that has writes queued, or knows an instance that has fallen silent.
    Behind,
    /// The sender has stopped.
    Left,
}

const KINDS: [(MessageKind, &str); 5] = [
    (MessageKind::Events, "events"),
    (MessageKind::Hello, "hello"),
    (MessageKind::Beat, "beat"),
    (MessageKind::Behind, "behind"),
    (MessageKind::Left, "left"),
];

/// Something that a follower tells everybody, and that the latest note of the same name replaces.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    /// It has no spaces.
    pub name: String,
    /// The time since it was written.
    pub age: Duration,
    /// It is ASCII, on one line.
    pub text: String,
}

impl<'a> BusMessage<'a> {
    /// Reads a message.
    pub fn decode(message: &'a [u8]) -> Result<Self, Unreadable> {
        let text = str::from_utf8(message).map_err(|_| Unreadable::Malformed)?;
        let (heading, body) = text.split_at(text.find('\n').unwrap_or(text.len()));
        match heading.split_once(' ') {
            Some((FORMAT, words)) => Self::of_words(words, body).ok_or(Unreadable::Malformed),
            Some((format, _)) if format.starts_with("swb") => Err(Unreadable::Newer),
            _ => Err(Unreadable::Malformed),
        }
    }

    /// How many bytes the body of a message of this size may have.
    pub fn room_in(max_bytes: usize) -> usize {
        max_bytes.saturating_sub(HEADING_BYTES)
    }

    /// The lines that say the same as the event, none of which is longer than `room`. A name that is too long
    /// for any line makes its whole scope count as changed.
    pub fn lines_for(event: &Event, room: usize) -> Vec<String> {
        let (Event::Change(change)
        | Event::Discard(change)
        | Event::Open { change, .. }
        | Event::Close { change, .. }) = event
        else {
            return vec![format!("\n{event}")];
        };
        let of = |extent| Change { scope: change.scope.clone(), extent };
        let room = room
            .saturating_sub(EVENT_WORDS_BYTES + of(Extent::Named(Vec::new())).to_string().len());
        let (mut parts, mut used) = (Vec::<Vec<_>>::new(), 0);
        for name in change.names() {
            used += name.len() + 1;
            match parts.last_mut().filter(|_| used <= room) {
                Some(part) => part.push(name.clone()),
                None => {
                    parts.push(vec![name.clone()]);
                    used = name.len() + 1;
                }
            }
        }
        let extents = match &change.extent {
            Extent::Named(names) if names.iter().all(|it| it.len() < room) => {
                parts.into_iter().map(Extent::Named).collect()
            }
            Extent::Named(_) => vec![Extent::All(Clear::new(false))],
            all => vec![all.clone()],
        };
        // An intent's opening and its closing are split alike, so each part has the same id in both.
        let line = |(place, change): (u64, Change)| match event {
            Event::Open { intent, .. } => {
                Event::Open { intent: intent.wrapping_add(place), change }
            }
            Event::Close { intent, .. } => {
                Event::Close { intent: intent.wrapping_add(place), change }
            }
            _ => Event::Change(change),
        };
        (0..).zip(extents.into_iter().map(of)).map(|part| format!("\n{}", line(part))).collect()
    }

    /// Its events. One that this release cannot read casts doubt on everything.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        let lines = self.body.split('\n').skip(1).filter(|_| self.kind == MessageKind::Events);
        lines.map(|line| Event::parse(line).unwrap_or(Event::Doubt))
    }

    /// Its notes.
    pub fn notes(&self) -> impl Iterator<Item = Note> {
        self.body.split('\n').filter(|_| self.kind != MessageKind::Events).filter_map(|line| {
            let (name, rest) = line.split_once(' ')?;
            let (age, text) = rest.split_once(' ')?;
            Some(Note { name: name.into(), age: millis(age)?, text: text.into() })
        })
    }

    fn of_words(words: &str, body: &'a str) -> Option<Self> {
        let mut words = words.split(' ');
        let (sender, kind) = (u64::from_str_radix(words.next()?, 16).ok()?, words.next()?);
        Some(Self {
            sender,
            kind: KINDS.iter().find(|(_, word)| *word == kind)?.0,
            uptime: millis(words.next()?)?,
            sent_before: words.next()?.parse().ok()?,
            quiet_for: millis(words.next()?)?,
            replica_lag: millis(words.next()?)?,
            body,
        })
    }
}

/// Up to about 35 years, so that no sum of them overflows.
fn millis(word: &str) -> Option<Duration> {
    word.parse().ok().filter(|it| *it < 1 << 40).map(Duration::from_millis)
}

impl fmt::Display for BusMessage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sender, sent_before, body, .. } = self;
        let kind = KINDS.iter().find(|(kind, _)| *kind == self.kind).map_or("", |it| it.1);
        let [uptime, quiet_for, lag] =
            [self.uptime, self.quiet_for, self.replica_lag].map(|it| it.as_millis());
        write!(f, "{FORMAT} {sender:x} {kind} {uptime} {sent_before} {quiet_for} {lag}{body}")
    }
}

/// As a line of a message.
impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{} {} {}", self.name, self.age.as_millis(), self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scope;

    const EVENTS: &str = "swb1 c0de events 9000 3 250 40\nkeys user 42 a%20b\nclose 10 tags sale";
    const NOTES: &str = "swb1 c0de beat 9000 4 0 0\nslot 12 1 removed";

    #[test]
    fn the_bytes_are_pinned() {
        let [events, notes] = [EVENTS, NOTES].map(|it| BusMessage::decode(it.as_bytes()).unwrap());
        assert_eq!(
            (events.sender, events.sent_before, events.quiet_for.as_millis()),
            (0xc0de, 3, 250)
        );
        assert_eq!([events.to_string(), notes.to_string()], [EVENTS, NOTES]);
        assert_eq!(
            Vec::from_iter(events.events().map(|it| it.to_string())),
            ["keys user 42 a%20b", "close 10 tags sale"]
        );
        assert_eq!(String::from_iter(notes.notes().map(|it| it.to_string())), notes.body);
        assert_eq!(BusMessage::decode(b"swb2 anything"), Err(Unreadable::Newer));
    }

    #[test]
    fn a_long_event_is_split_and_a_name_that_fits_nowhere_becomes_a_clear() {
        let lines = |names: &[&str]| {
            let change = Change {
                scope: Scope::Tags,
                extent: Extent::Named(names.iter().map(|&it| it.into()).collect()),
            };
            BusMessage::lines_for(&Event::Open { intent: 1, change }, 44)
        };
        assert_eq!(lines(&["abc", "def", "g"]), ["\nopen 1 tags abc def", "\nopen 2 tags g"]);
        assert!(lines(&["abc", "abcdefgh"])[0].starts_with("\nopen 1 all-tags "));
    }

    #[test]
    fn fuzzed_messages_do_no_harm() {
        seawall_fuzz::run(&[EVENTS, NOTES], |bytes| {
            BusMessage::decode(bytes).is_ok_and(|it| it.events().count() + it.notes().count() > 0)
        });
    }
}
