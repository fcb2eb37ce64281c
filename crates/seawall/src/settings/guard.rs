//! The table of an origin guard's settings. The mechanism is `seawall-resilience`.

use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use seawall_resilience::{self as resilience, BreakerSettings, GuardSettings};

use super::table::fields;
use crate::Error;
use crate::error::require;

const MAX_WAITERS: usize = 10_000;
const MAX_CONCURRENT_LOADS: usize = 64;

/// How many loads are allowed in how much time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    loads: u32,
    per: Duration,
}

impl Rate {
    /// So many loads in each period.
    pub fn new(loads: u32, per: Duration) -> Self {
        Self { loads, per }
    }

    /// So many loads a second.
    pub fn per_second(loads: u32) -> Self {
        Self::new(loads, Duration::from_secs(1))
    }

    pub(crate) fn checked(self, setting: &str) -> Result<resilience::Rate, Error> {
        require(!self.per.is_zero(), setting, "needs a period above zero")?;
        let calls = NonZeroU32::new(self.loads);
        let calls = calls.ok_or_else(|| Error::setting(setting, "must allow at least one"))?;
        Ok(resilience::Rate { calls, per: self.per })
    }
}

/// When the origin's circuit breaker opens, which it does for 2 s by default.
///
/// It suspects the origin once half of at least 20 loads in 10 s have failed, or 20 in a row. A key that
/// fails again within the window counts once. If those took over half of `load_timeout`, it opens. But errors and panics may
/// be the fault of bad keys, so it first loads keys that have loaded before, and opens only if three of
/// those fail in a row. Where there is no such key, it opens after 30 failures in a row.
///
/// An absent row is a success, and so is an error that `is_origin_failure` excuses. Since one bad row
/// cannot open the breaker, lower `min_calls` for a keyspace with fewer than 20 keys in use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Breaker {
    pub(crate) settings: BreakerSettings,
    pub(crate) on: bool,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { settings: BreakerSettings::default(), on: true }
    }
}

impl Breaker {
    /// A breaker that never opens.
    pub fn off() -> Self {
        Self { on: false, ..Self::default() }
    }

    /// The share of failed calls that makes it suspect the origin: above 0, and at most 1.
    pub fn threshold(mut self, share: f64) -> Self {
        self.settings.threshold = share;
        self
    }

    /// It stays closed while the window holds fewer calls than this.
    pub fn min_calls(mut self, calls: u32) -> Self {
        self.settings.min_calls = calls;
        self
    }

    /// How far back calls are counted.
    pub fn window(mut self, window: Duration) -> Self {
        self.settings.window = window;
        self
    }

    /// How long it stays open before it lets one probe through.
    pub fn open_for(mut self, time: Duration) -> Self {
        self.settings.open_for = time;
        self
    }

    fn checked(self) -> Result<Option<BreakerSettings>, Error> {
        let BreakerSettings { threshold, min_calls, window, open_for } = self.settings;
        let share = threshold > 0.0 && threshold <= 1.0;
        require(share, "breaker.threshold", "must be above 0 and at most 1")?;
        require(min_calls > 0, "breaker.min_calls", "must be at least 1")?;
        require(!window.is_zero(), "breaker.window", "must be above zero")?;
        require(!open_for.is_zero(), "breaker.open_for", "must be above zero")?;
        Ok(self.on.then_some(self.settings))
    }
}

/// Passes the table to another macro, after any other tokens that are given.
macro_rules! with_guard_settings {
    ($consumer:ident $($before:tt)*) => {
        $consumer! { $($before)* { GuardLimits
            /// How many loaders may run at once on this instance: 64 by default. Up to 10,000 more
            /// wait their turn, for `max_wait`. While reads keep arriving faster than they are served,
            /// the newest go first, so that those which are served at all are served quickly.
            Live max_concurrent_loads: Option<usize> = None, from usize, set by loads: usize;
            /// How often this instance may call a loader. No limit by default.
            Live load_rate: Option<Rate> = None, from OrOff<RateSection>, set by rate: Rate;
            /// When to stop calling an origin that keeps failing.
            Live breaker: Option<Breaker> = None, from Switch<BreakerSection>,
                set by breaker: Breaker;
            /// Lowers the limit on loads at once while they take longer than this, and raises it
            /// again when they do not. Set it well above the time of a load on an idle origin. Off
            /// by default.
            ///
            /// The guard counts its loads in rounds of as many as its limit, from 8 to 1,024. If
            /// over a quarter of a round took longer than the target, the limit falls to 70%, and
            /// otherwise it rises by one. It stays between 1 and the instance's share or
            /// `max_concurrent_loads`. The reads that no longer fit wait in the guard, for
            /// `max_wait`.
            ///
            /// Choose several times a load's usual time, batches included. A target that the idle
            /// database misses holds the limit at 1. With partitions, the slow loads must also come
            /// from at least two of them, and from over a quarter of those in the round. Give
            /// queries of very different lengths guards of their own.
            Live target_latency: Option<Duration> = None, from OrOff<Time>,
                set by latency: Duration;
            /// Only a guard from `Client::guard` can have it.
            Live fleet_concurrent_loads: Option<usize> = None, from OrOff<usize>;
        } }
    };
}

pub(crate) use with_guard_settings;

// Each is `None` until it is set, so that limits which a keyspace cannot have are noticed.
with_guard_settings!(fields #[derive(Clone, Copy, Debug, PartialEq)]);

impl GuardLimits {
    pub(crate) fn checked(self) -> Result<GuardSettings, Error> {
        let loads = NonZeroUsize::new(self.max_concurrent_loads.unwrap_or(MAX_CONCURRENT_LOADS));
        require(
            self.target_latency != Some(Duration::ZERO),
            "target_latency",
            "must be above zero",
        )?;
        require(
            self.fleet_concurrent_loads != Some(0),
            "fleet_concurrent_loads",
            "must be at least 1",
        )?;
        Ok(GuardSettings {
            target_latency: self.target_latency,
            max_concurrent: loads
                .ok_or_else(|| Error::setting("max_concurrent_loads", "must be at least 1"))?,
            max_waiters: MAX_WAITERS,
            rate: self.load_rate.map(|rate| rate.checked("load_rate")).transpose()?,
            breaker: self.breaker.unwrap_or_default().checked()?,
        })
    }
}
