//! What makes a keyspace's settings wrong, and their form once they have passed.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use seawall_policy::{Expiry, FOREVER, Fraction, Shape, ShapeError};
use seawall_resilience::{KeyedThrottle, Throttle};

use super::KeyspaceSettings;
use crate::error::require;
use crate::{Codec, Compression, Error};

const MILLISECOND: Duration = Duration::from_millis(1);
const MAX_HOT_COPIES: u8 = 64;
/// Redis takes no longer string.
const MAX_VALUE_BYTES: usize = 500 << 20;
const MAX_CALLERS: u64 = 100_000;

/// What some settings need of the keyspace's code, and of its client.
#[derive(Clone, Copy)]
pub(crate) struct Provided {
    /// A `loader` or a `batch_loader`.
    pub(crate) any_loader: bool,
    pub(crate) batch_loader: bool,
    pub(crate) partition_by: bool,
    /// The values are encoded by serde.
    pub(crate) serde: bool,
    /// They are not encoded at all.
    pub(crate) local: bool,
    /// They can be compared, by `PartialEq` or by their encodings.
    pub(crate) comparison: bool,
    /// The client's consistency is `Strict`.
    pub(crate) is_strict: bool,
    pub(crate) has_bus: bool,
}

/// Settings that have passed every check, and what is made from them.
pub(crate) struct CheckedSettings {
    settings: KeyspaceSettings,
    pub(crate) expiry: Expiry,
    pub(crate) jitter: Fraction,
    /// Holds writes of absences to `absent_rate`.
    pub(crate) absences: Arc<Throttle>,
    /// Holds each caller to `caller_rate`.
    pub(crate) callers: Option<Arc<KeyedThrottle>>,
}

impl CheckedSettings {
    /// A rate that is the same as in `earlier` keeps what it has counted.
    pub(crate) fn new(
        settings: KeyspaceSettings,
        provided: Provided,
        earlier: Option<&Self>,
    ) -> Result<Self, Error> {
        Self::check_each(&settings)?;
        Self::check_pairs(&settings, |_| true)?;
        check_needs(&settings, provided)?;
        let absences = match earlier.filter(|it| it.absent_rate == settings.absent_rate) {
            Some(earlier) => Arc::clone(&earlier.absences),
            None => Arc::new(Throttle::new(settings.absent_rate.checked("absent_rate")?)),
        };
        let callers = match earlier.filter(|it| it.caller_rate == settings.caller_rate) {
            Some(earlier) => earlier.callers.clone(),
            None => (settings.caller_rate.map(|rate| rate.checked("caller_rate")).transpose()?)
                .map(|rate| Arc::new(KeyedThrottle::new(rate, MAX_CALLERS))),
        };
        let expiry = Expiry {
            refresh_ahead: share("refresh_ahead", settings.refresh_ahead)?,
            stale_while_revalidate: settings.stale_while_revalidate,
            stale_if_error: settings.stale_if_error,
        };
        Ok(Self { expiry, jitter: share("jitter", settings.jitter)?, absences, callers, settings })
    }

    /// Finds a value that is wrong whatever the other settings are.
    pub(crate) fn check_each(it: &KeyspaceSettings) -> Result<(), Error> {
        require(it.ttl >= MILLISECOND, "ttl", "must be at least 1 ms")?;
        require(it.max_ttl >= MILLISECOND, "max_ttl", "must be at least 1 ms")?;
        let usable = it.absent_ttl().is_zero() || it.absent_ttl() >= MILLISECOND;
        require(usable, "absent_ttl", "must be zero, which is off, or at least 1 ms")?;
        share("jitter", it.jitter).and(share("refresh_ahead", it.refresh_ahead))?;
        require((0.0..=1.0).contains(&it.verify), "verify", "must be a share from 0 to 1")?;
        require(!it.load_timeout.is_zero(), "load_timeout", "must be above zero")?;
        it.absent_rate.checked("absent_rate")?;
        it.caller_rate.map(|rate| rate.checked("caller_rate")).transpose()?;
        let hour = Duration::from_secs(3600);
        require(it.replica_lag <= hour, "replica_lag", "must be at most an hour")?;
        let usable = (Duration::from_secs(1)..FOREVER).contains(&it.bloom_max_age);
        require(usable, "bloom_max_age", "must be between a second and a hundred years")?;
        require(it.hot_copies <= MAX_HOT_COPIES, "hot_copies", "must be at most 64")?;
        let usable = it.max_loads_per_partition != Some(0);
        require(usable, "max_loads_per_partition", "must be at least 1")?;
        require(it.max_batch_size > 0, "max_batch_size", "must be at least 1")?;
        require(it.max_key_bytes > 0, "max_key_bytes", "must be at least 1")?;
        let usable = (1..=MAX_VALUE_BYTES).contains(&it.max_value_bytes);
        require(usable, "max_value_bytes", "must be between 1 and 500 MiB")?;
        it.bloom.map_or(Ok(()), |(capacity, rate)| check_bloom(capacity, rate))
    }

    /// Finds two values that contradict each other, among the settings whose values are `known`.
    pub(crate) fn check_pairs(
        it: &KeyspaceSettings,
        known: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        let pair = |holds: bool, setting, other, problem| {
            require(holds || !known(setting) || !known(other), setting, problem)
        };
        pair(it.absent_ttl() <= it.ttl, "absent_ttl", "ttl", "must not be longer than `ttl`")?;
        if let Some(soft_timeout) = it.soft_timeout {
            let problem = "needs `stale_if_error`, to have a value to return";
            pair(!it.stale_if_error.is_zero(), "soft_timeout", "stale_if_error", problem)?;
            let problem = "must be shorter than `load_timeout`";
            pair(soft_timeout < it.load_timeout, "soft_timeout", "load_timeout", problem)?;
        }
        let sooner = it.batch_window.is_zero() || it.batch_window < it.max_wait;
        pair(sooner, "batch_window", "max_wait", "must be shorter than `max_wait`")
    }
}

impl Deref for CheckedSettings {
    type Target = KeyspaceSettings;

    fn deref(&self) -> &KeyspaceSettings {
        &self.settings
    }
}

fn check_needs(it: &KeyspaceSettings, provided: Provided) -> Result<(), Error> {
    let batches = it.batch_window.is_zero() || provided.batch_loader;
    require(batches, "batch_window", "needs a `batch_loader`")?;
    let capped = it.max_loads_per_partition.is_none() || provided.partition_by;
    require(capped, "max_loads_per_partition", "needs `partition_by`")?;
    require(it.codec == Codec::default() || provided.serde, "codec", "needs values with serde")?;
    for (setting, is_set) in [
        ("bloom", it.bloom.is_some()),
        ("hot_copies", it.hot_copies > 0),
        ("compression", it.compression != Compression::None),
    ] {
        require(!(is_set && provided.local), setting, "is not for a local keyspace")?;
        require(!(is_set && provided.has_bus), setting, "needs Redis, and this client has a bus")?;
    }
    for (setting, time) in [
        ("stale_while_revalidate", it.stale_while_revalidate),
        ("stale_if_error", it.stale_if_error),
        ("replica_lag", it.replica_lag),
    ] {
        require(time.is_zero() || !provided.is_strict, setting, "is not for a `Strict` client")?;
    }
    let compares = it.verify == 0.0 || provided.comparison;
    require(compares, "verify", "needs a call of `verify` in the code of a local keyspace")?;
    let loads = it.verify == 0.0 || provided.any_loader;
    require(loads, "verify", "needs a `loader` or a `batch_loader`")
}

fn share(setting: &str, share: f64) -> Result<Fraction, Error> {
    let problem = || format!("must be at least 0 and below 1, not {share}");
    Fraction::new(share).ok_or_else(|| Error::setting(setting, problem()))
}

fn check_bloom(capacity: u64, error_rate: f64) -> Result<(), Error> {
    let problem = match Shape::for_capacity(capacity, error_rate) {
        Ok(_) => return Ok(()),
        Err(ShapeError::NoCapacity) => "needs a `capacity` of at least 1",
        Err(ShapeError::ErrorRate) => "needs an `error_rate` above 0 and below 1",
        Err(ShapeError::TooLarge) => {
            "would pass the limit of 128 MiB: lower its `capacity` or raise its `error_rate`"
        }
    };
    Err(Error::setting("bloom", problem))
}
