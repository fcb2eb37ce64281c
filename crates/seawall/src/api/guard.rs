//! An origin guard that keyspaces share.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use crate::settings::{
    GuardLimits, IsFailure, LiveSettings, SharedGuard, setters, with_guard_settings,
};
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
    is_origin_failure: Option<IsFailure>,
    /// Set by [`Client::guard`](crate::Client::guard).
    named: Option<(String, Arc<LiveSettings>)>,
}

impl OriginGuardBuilder {
    pub(crate) fn named(name: String, config: Arc<LiveSettings>) -> Self {
        Self { named: Some((name, config)), ..Self::default() }
    }

    with_guard_settings!(setters[limits]);

    /// Says which loader errors mean that the origin is in trouble, for every keyspace that uses the guard
    /// and has no [`is_origin_failure`](crate::KeyspaceBuilder::is_origin_failure) of its own.
    pub fn is_origin_failure(
        mut self,
        is_failure: impl Fn(&(dyn StdError + Send + Sync + 'static)) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.is_origin_failure = Some(IsFailure(Arc::new(is_failure)));
        self
    }

    /// How many loaders may run at once on all instances together, for a guard from
    /// [`Client::guard`](crate::Client::guard). Those with the same namespace and guard's name share it.
    ///
    /// Each instance tells Redis its demand once a second, and sooner when a load finds no permit. Its
    /// *share* is what it asks for while the budget lasts, and otherwise an even part. It is at least 1,
    /// and at most the instance's `max_concurrent_loads`.
    ///
    /// | When | What happens |
    /// |---|---|
    /// | An instance starts, or its traffic rises | It has its share after one round trip. The fleet may pass the budget by a fifth until the others have made room, which takes a second and one load's time |
    /// | An instance's share falls | It goes by the old one until Redis's answer arrives, so a slow link adds to that fifth |
    /// | An instance is idle | It holds nothing |
    /// | An instance shuts down | Its share is free at once, but for the loads that it is running. Its queued reads finish, one load at a time |
    /// | An instance crashes | After 1.5 s it holds only what it was using, and after 4 s nothing |
    /// | Redis is away | The instances that were serving reads divide the budget, with more for the busy ones. One that starts meanwhile takes a quarter of it. Each goes by its own last answer, so the shares can add up to more, also for 2.5 s after Redis has lost its data |
    /// | One instance is cut off | It keeps such a share, and after 4 s the others have the whole budget too |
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
        let guard = guard?;
        self.is_origin_failure.into_iter().for_each(|it| guard.set_is_origin_failure(it));
        Ok(OriginGuard(guard))
    }
}
