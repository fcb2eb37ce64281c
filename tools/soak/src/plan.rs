//! The keyspaces and settings of a run, which the instances use and the checker holds them to.
//!
//! Lifetimes are short, so that entries meet every stage of theirs, but most are longer than the
//! 3 s that a failed subscription may cost, so that one bound cannot hide behind another.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) const NAMESPACE: &str = "soak";
/// Also for connecting. Above the defaults, so that a busy machine is seldom an outage.
pub(crate) const COMMAND_TIMEOUT: Duration = Duration::from_secs(1);
/// Few, so that an old value is read before the next write removes it.
pub(crate) const KEYS_PER_SPACE: u64 = 8;
pub(crate) const TAGS: u64 = 4;
/// Low enough for the guard to be full now and then.
pub(crate) const MAX_CONCURRENT_LOADS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Space {
    /// No tags and no batch loader.
    Plain,
    /// A Bloom filter, and tags.
    Filtered,
    /// Hot copies and tags, and so short an `l1_ttl` that most reads go to Redis.
    Hot,
    /// `stale_while_revalidate`, and tags.
    Revalidating,
    /// `stale_if_error` with a `soft_timeout`.
    Forgiving,
}

impl Space {
    pub(crate) const ALL: [Self; 5] =
        [Self::Plain, Self::Filtered, Self::Hot, Self::Revalidating, Self::Forgiving];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Filtered => "filtered",
            Self::Hot => "hot",
            Self::Revalidating => "revalidating",
            Self::Forgiving => "forgiving",
        }
    }

    pub(crate) fn ttl(self) -> Duration {
        Duration::from_secs(if self.stale_window().is_zero() { 10 } else { 2 })
    }

    pub(crate) fn l1_ttl(self) -> Duration {
        Duration::from_millis(if self == Self::Hot { 100 } else { 5000 })
    }

    pub(crate) fn stale_window(self) -> Duration {
        let stale = matches!(self, Self::Revalidating | Self::Forgiving);
        Duration::from_secs(if stale { 7 } else { 0 })
    }

    pub(crate) fn soft_timeout(self) -> Option<Duration> {
        (self == Self::Forgiving).then_some(Duration::from_millis(150))
    }

    pub(crate) fn has_tags(self) -> bool {
        matches!(self, Self::Filtered | Self::Hot | Self::Revalidating)
    }

    pub(crate) fn keys(self) -> impl Iterator<Item = Key> {
        (0..KEYS_PER_SPACE).map(move |id| Key(self, id))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Key(pub(crate) Space, pub(crate) u64);

impl Key {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Space::ALL.into_iter().flat_map(Space::keys)
    }

    pub(crate) fn tag(self) -> Option<u64> {
        self.0.has_tags().then_some(self.1 % TAGS)
    }

    pub(crate) fn with_tag(tag: u64) -> impl Iterator<Item = Self> {
        Self::all().filter(move |key| key.tag() == Some(tag))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0.name(), self.1)
    }
}
