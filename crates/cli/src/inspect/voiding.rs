//! Finds the change that has voided an entry, in the log's lines and then in its lists.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use percent_encoding::percent_decode_str;
use seawall_invalidation::{Change, Dependency, Event, numbers_in};
use seawall_l2_redis::transport::Fault;
use seawall_l2_redis::{Depends, L2, ListCheck};
use serde::Serialize;

use super::State;

/// A dependency, with the names as the service spells them.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Named {
    Key { keyspace: String, key: Vec<String> },
    AnyKey { keyspace: String },
    Tag { tag: String },
    AnyTag,
}

/// One change of a name.
#[derive(Serialize)]
pub(super) struct Voiding {
    #[serde(flatten)]
    name: Named,
    /// Its number in the log.
    number: u64,
    /// About when that was given out, by Redis's clock.
    at: String,
    /// It is an intent that has not ended.
    is_open: bool,
}

/// Why an entry is not served.
pub(super) type Verdict = (State, Option<Voiding>);

/// `own` is the entry's key, and `mark` that key's mark. `None` if the entry stands.
pub(super) async fn find(
    l2: &L2,
    own: &Dependency,
    mark: u64,
    depends: Option<&Depends>,
) -> Result<Option<Verdict>, Fault> {
    // An entry without a mark is right unless its delete was lost.
    let own_name = (own, if mark == 0 { u64::MAX } else { mark });
    let others = depends.iter().flat_map(|it| it.names.iter().map(|name| (name, it.mark.number)));
    let names = Vec::from_iter([own_name].into_iter().chain(others));
    let named_by = |change: &Change, number: u64| {
        names
            .iter()
            .find(|(name, mark)| number > *mark && name.is_changed_by(change))
            .map(|it| it.0)
    };
    let verdict = |name: &Dependency, number, is_open| {
        let state = match name.keyspace() {
            _ if name == own => State::Invalidated,
            Some(_) => State::DependencyChanged,
            None => State::TagInvalidated,
        };
        (state, Some(Voiding::new(name, number, is_open)))
    };

    // The lines come first, because the sweep moves them to the lists.
    let (mut after, mut open) = (0, BTreeMap::new());
    while let lines = l2.log().peek_lines(after).await?
        && let Some(last) = lines.last()
    {
        for line in &lines {
            let event = line.original().1;
            match &event {
                Event::Open { intent, change } => {
                    open.extend(
                        named_by(change, u64::MAX).map(|name| (*intent, (name, line.number()))),
                    );
                }
                Event::Close { intent, .. } => _ = open.remove(intent),
                _ => {}
            }
            if let Some(name) = event.into_change().and_then(|it| named_by(&it, line.number())) {
                return Ok(Some(verdict(name, line.number(), false)));
            }
        }
        after = last.number();
    }
    if let Some((_, (name, number))) = open.pop_first() {
        return Ok(Some(verdict(name, number, true)));
    }
    let Some(depends) = depends.filter(|it| !it.names.is_empty()) else { return Ok(None) };
    Ok(match l2.change_lists().check(&[(depends, 0)], None).await.remove(0)? {
        ListCheck::Stands => None,
        ListCheck::Changed { place, number } => Some(match depends.names.get(place) {
            Some(name) => verdict(name, number, false),
            // A whole family of tags was invalidated.
            None => (State::TagInvalidated, None),
        }),
        _ if depends.names.iter().all(Dependency::is_tag) => Some((State::TagInvalidated, None)),
        ListCheck::Lost | ListCheck::FellOff => Some((State::Unverifiable, None)),
    })
}

pub(super) fn unescaped(name: &str) -> String {
    percent_decode_str(name).decode_utf8_lossy().into()
}

impl Voiding {
    fn new(name: &Dependency, number: u64, is_open: bool) -> Self {
        let since_1970 = Duration::from_secs(number / numbers_in(Duration::from_secs(1)));
        let at = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since_1970).to_string();
        Self { name: name.into(), number, at, is_open }
    }
}

impl From<&Dependency> for Named {
    fn from(dependency: &Dependency) -> Self {
        match (dependency.keyspace().map(unescaped), dependency.name()) {
            (Some(keyspace), Some(key)) => {
                Self::Key { keyspace, key: key.split(':').map(unescaped).collect() }
            }
            (Some(keyspace), None) => Self::AnyKey { keyspace },
            (None, Some(tag)) => Self::Tag { tag: unescaped(tag) },
            (None, None) => Self::AnyTag,
        }
    }
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key { keyspace, key } => write!(f, "the key {key:?} of {keyspace:?}"),
            Self::AnyKey { keyspace } => write!(f, "any key of {keyspace:?}"),
            Self::Tag { tag } => write!(f, "the tag {tag:?}"),
            Self::AnyTag => f.write_str("any tag"),
        }
    }
}

impl fmt::Display for Voiding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, number, at, is_open } = self;
        let what = if *is_open { "an open intent on" } else { "a write to" };
        write!(f, "{what} {name}, at {at} (number {number} of the log)")
    }
}
