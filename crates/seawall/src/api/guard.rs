//! An origin guard that keyspaces share.

use std::sync::Arc;
use std::time::Duration;

use crate::settings::{GuardLimits, LiveSettings, SharedGuard, setters, with_guard_settings};
use crate::{Breaker, Error, Rate};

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
pub struct OriginGuard(pub(crate) SharedGuard);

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
    limits: GuardLimits,
    /// Set by [`Client::guard`](crate::Client::guard).
    named: Option<(String, Arc<LiveSettings>)>,
}

impl OriginGuardBuilder {
    pub(crate) fn named(name: String, config: Arc<LiveSettings>) -> Self {
        Self { limits: GuardLimits::default(), named: Some((name, config)) }
    }

    with_guard_settings!(setters[limits]);

    /// How many loaders may run at once on all instances together, for a guard from
    /// [`Client::guard`](crate::Client::guard). Those with the same namespace and guard's name divide
    /// it evenly, and each has at least 1 and at most `max_concurrent_loads`.
    ///
    /// A new instance has one permit for its first seconds. No load asks Redis for a permit, and the
    /// budget holds while Redis is away.
    ///
    /// Each instance checks in with Redis once a second. Its *share* is `fleet_concurrent_loads`
    /// divided by the members, rounded down: at least 1, and at most its `max_concurrent_loads`. No
    /// load asks Redis for a permit. A share falls at once, and rises by doubling once it has been
    /// fair for 2 s.
    ///
    /// | When | The database sees |
    /// |---|---|
    /// | Instances start | At most the budget and one load for each new instance, for a second and one load's time. If loads take over a second, up to twice the budget for that long. A new instance has one permit for 2 s, and a new fleet for 5 s |
    /// | An instance shuts down | The others begin to take its share within 3 s. Its queued reads finish, one load at a time |
    /// | An instance crashes | Less than the budget for two minutes, since it may only be cut off and still loading |
    /// | Redis is flushed, restarts or is away | The same as before. No share rises until everyone has had 5 s to check in again |
    ///
    /// With a budget of 240, going from 8 instances to 80 at once, with loads of 400 ms, peaks at
    /// 312 loads and is back at 240 within 2 s. That, and the first row's bound under random
    /// starts, stops and faults, are tests in the simulator.
    pub fn fleet_concurrent_loads(mut self, loads: usize) -> Self {
        self.limits.fleet_concurrent_loads = Some(loads);
        self
    }

    /// Builds the guard, or names the setting that is wrong.
    pub fn build(self) -> Result<OriginGuard, Error> {
        let guard = match self.named {
            Some((name, config)) => config.build_guard(&name, self.limits),
            None => SharedGuard::unnamed(self.limits),
        };
        guard.map(OriginGuard)
    }
}
