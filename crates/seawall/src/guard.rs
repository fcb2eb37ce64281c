//! The origin guard's settings. The mechanism is `seawall-resilience`.

use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use seawall_resilience::{self as resilience, BreakerSettings, Guard, GuardSettings};

use crate::Error;
use crate::config::Sections;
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

/// When the origin's circuit breaker opens. By default: for 2 s, once half of at least 20 calls in
/// 10 s have failed. A key that fails again within the window counts once.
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

    /// The share of failed calls that opens it: above 0, and at most 1.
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

/// The limits on this instance's loads, for keyspaces that read the same database to
/// [share](crate::KeyspaceBuilder::guard). Any other keyspace has a guard of its own.
///
/// ```
/// # fn main() -> Result<(), seawall::Error> {
/// let database = seawall::OriginGuard::builder()
///     .max_concurrent_loads(10)
///     .load_rate(seawall::Rate::per_second(2_000))
///     .build()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct OriginGuard(pub(crate) Guard);

impl OriginGuard {
    /// Starts from the defaults: 64 loads at once, no rate limit, and the default [`Breaker`].
    pub fn builder() -> OriginGuardBuilder {
        OriginGuardBuilder::default()
    }
}

/// The settings of an [`OriginGuard`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct OriginGuardBuilder {
    limits: Limits,
    /// Set by [`Client::guard`](crate::Client::guard).
    named: Option<(String, Arc<Sections>)>,
}

impl OriginGuardBuilder {
    pub(crate) fn named(name: String, sections: Arc<Sections>) -> Self {
        Self { limits: Limits::default(), named: Some((name, sections)) }
    }

    /// How many loaders may run at once. Up to 10,000 more wait their turn, for `max_wait`.
    pub fn max_concurrent_loads(mut self, loads: usize) -> Self {
        self.limits.max_concurrent_loads = Some(loads);
        self
    }

    /// How often a loader may be called.
    pub fn load_rate(mut self, rate: Rate) -> Self {
        self.limits.load_rate = Some(rate);
        self
    }

    /// When to stop calling an origin that keeps failing.
    pub fn breaker(mut self, breaker: Breaker) -> Self {
        self.limits.breaker = Some(breaker);
        self
    }

    /// Builds the guard, or names the setting that is wrong.
    pub fn build(self) -> Result<OriginGuard, Error> {
        match self.named {
            Some((name, sections)) => sections.guard(&name, self.limits),
            None => self.limits.build(),
        }
    }
}

/// What has been set of a guard's limits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Limits {
    pub(crate) max_concurrent_loads: Option<usize>,
    pub(crate) load_rate: Option<Rate>,
    pub(crate) breaker: Option<Breaker>,
}

impl Limits {
    pub(crate) fn build(self) -> Result<OriginGuard, Error> {
        let loads = NonZeroUsize::new(self.max_concurrent_loads.unwrap_or(MAX_CONCURRENT_LOADS));
        Ok(OriginGuard(Guard::new(GuardSettings {
            max_concurrent: loads
                .ok_or_else(|| Error::setting("max_concurrent_loads", "must be at least 1"))?,
            max_waiters: MAX_WAITERS,
            rate: self.load_rate.map(|rate| rate.checked("load_rate")).transpose()?,
            breaker: self.breaker.unwrap_or_default().checked()?,
        })))
    }
}
