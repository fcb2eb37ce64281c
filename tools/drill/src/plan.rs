//! What the drill does: its scenarios, the defences that each compares, and their numbers.

use std::ops::Range;
use std::time::Duration;

use clap::ValueEnum;

pub(crate) const INSTANCES: usize = 4;
pub(crate) const READERS: usize = 2_000;
/// How often a reader reads, unless its last read is still waiting.
pub(crate) const PACE: Duration = Duration::from_millis(250);

/// The database has the ids below this.
pub(crate) const PRODUCTS: u64 = 20_000;
/// Each instance's connections to the database.
pub(crate) const POOL_SIZE: usize = 4;
/// Each instance's `load_rate`, a second, under [`Defence::Guard`].
pub(crate) const LOAD_RATE: u32 = 500;
pub(crate) const ABSENT_TTL: Duration = Duration::from_secs(1);

/// When Redis fails, and when it is back, from the start of a trial.
pub(crate) const OUTAGE: Range<Duration> = Duration::from_secs(2)..Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Scenario {
    AbsentId,
    RandomIds,
    HotKey,
    SetExpires,
    Flushed,
    Frozen,
    Killed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Defence {
    CacheAside,
    NegativeCaching,
    Lease,
    Filter,
    LogicalExpiry,
    Renewal,
    NoJitter,
    Jitter,
    NoGuard,
    Guard,
}

impl Scenario {
    pub(crate) fn failure(self) -> &'static str {
        match self {
            Self::AbsentId | Self::RandomIds => "Penetration",
            Self::HotKey => "Breakdown",
            Self::SetExpires | Self::Flushed | Self::Frozen | Self::Killed => "Avalanche",
        }
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::AbsentId => "one absent id",
            Self::RandomIds => "random absent ids",
            Self::HotKey => "a hot key expires",
            Self::SetExpires => "a warmed set expires",
            Self::Flushed => "Redis is flushed",
            Self::Frozen => "Redis is frozen",
            Self::Killed => "Redis is killed",
        }
    }

    /// The weakest first.
    pub(crate) fn defences(self) -> &'static [Defence] {
        use Defence::*;
        match self {
            Self::AbsentId | Self::RandomIds => &[CacheAside, NegativeCaching, Lease, Filter],
            Self::HotKey => &[CacheAside, Lease, LogicalExpiry, Renewal],
            Self::SetExpires => &[NoJitter, Jitter],
            Self::Flushed | Self::Frozen | Self::Killed => &[NoGuard, Guard],
        }
    }

    /// The ids that readers pick from, each as likely as the next.
    pub(crate) fn ids(self) -> Range<u64> {
        match self {
            Self::AbsentId => PRODUCTS..PRODUCTS + 1,
            Self::RandomIds => PRODUCTS..1 << 62,
            Self::HotKey => 0..1,
            Self::SetExpires => 0..4_000,
            Self::Flushed | Self::Frozen | Self::Killed => 0..PRODUCTS,
        }
    }

    /// Those of the ids that exist, which are cached before the readers start.
    pub(crate) fn warm_ids(self) -> Range<u64> {
        self.ids().start..self.ids().end.min(PRODUCTS)
    }

    pub(crate) fn ttl(self) -> Duration {
        Duration::from_secs(match self {
            Self::HotKey => 5,
            Self::SetExpires => 8,
            _ => 600,
        })
    }

    /// The hot key expires exactly once in this time, whether it is renewed early or not.
    pub(crate) fn duration(self) -> Duration {
        Duration::from_secs(match self {
            Self::AbsentId | Self::RandomIds => 4,
            Self::HotKey => 7,
            Self::SetExpires | Self::Flushed | Self::Frozen | Self::Killed => 10,
        })
    }

    /// How long a query keeps its connection. The hot key is cached because it is expensive.
    pub(crate) fn query_time(self) -> Duration {
        Duration::from_millis(if self == Self::HotKey { 50 } else { 2 })
    }
}

impl Defence {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::CacheAside => "plain cache-aside",
            Self::NegativeCaching => "negative caching",
            Self::Lease => "lease",
            Self::Filter => "Bloom filter",
            Self::LogicalExpiry => "logical expiry",
            Self::Renewal => "renewal",
            Self::NoJitter => "no jitter",
            Self::Jitter => "jitter",
            Self::NoGuard => "no guard",
            Self::Guard => "guard",
        }
    }
}
