//! Settings that are plain data, their defaults, and what makes them wrong.

mod client;
mod limits;
mod table;

use std::time::Duration;

use seawall_policy::{Expiry, FOREVER, Fraction, Shape, ShapeError};
use serde::{Deserialize, Serialize};

pub(crate) use self::client::ClientSettings;
pub(crate) use self::limits::GuardLimits;
pub use self::limits::{Breaker, Rate};
pub(crate) use self::table::with_settings;
use crate::error::require;
use crate::{Codec, Error};

const MILLISECOND: Duration = Duration::from_millis(1);
const ABSENT_TTL: Duration = Duration::from_secs(60);
const MAX_HOT_COPIES: u8 = 64;
/// Redis takes no longer string.
const MAX_VALUE_BYTES: usize = 500 << 20;

/// What a read does when another instance's load outlasts `max_wait`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AfterWait {
    /// Load the key too, if the origin guard has a permit free, and do not cache the result.
    #[default]
    Load,
    /// Fail with [`ErrorKind::Busy`](crate::ErrorKind::Busy).
    Fail,
}

/// Whether a keyspace caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// It does.
    #[default]
    Normal,
    /// Reads go to the origin, under its guard, and nothing is stored. Writes still invalidate.
    Bypass,
}

macro_rules! fields {
    ($($(#[$doc:meta])* $name:ident($value:ident: $type:ty) from $file:ty => $stored:ty = $default:expr;)*) => {
        #[derive(Clone, Debug)]
        pub(crate) struct Settings {
            $(pub(crate) $name: $stored,)*
            /// `max_concurrent_loads`, `load_rate`, `breaker` and `target_latency`.
            pub(crate) own_guard: GuardLimits,
            /// The capacity and the error rate.
            pub(crate) bloom: Option<(u64, f64)>,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)* own_guard: GuardLimits::default(), bloom: None }
            }
        }
    };
}

with_settings!(fields);

impl Settings {
    /// Checks what the methods below do not.
    pub(crate) fn check(&self) -> Result<(), Error> {
        require(self.ttl >= MILLISECOND, "ttl", "must be at least 1 ms")?;
        require(self.max_ttl >= MILLISECOND, "max_ttl", "must be at least 1 ms")?;
        let absent_ttl = self.absent_ttl();
        require(absent_ttl <= self.ttl, "absent_ttl", "must not be longer than `ttl`")?;
        let usable = absent_ttl.is_zero() || absent_ttl >= MILLISECOND;
        require(usable, "absent_ttl", "must be zero, which is off, or at least 1 ms")?;
        require(!self.load_timeout.is_zero(), "load_timeout", "must be above zero")?;
        if let Some(soft_timeout) = self.soft_timeout {
            let stale = !self.stale_if_error.is_zero();
            require(stale, "soft_timeout", "needs `stale_if_error`, to have a value to return")?;
            let sooner = soft_timeout < self.load_timeout;
            require(sooner, "soft_timeout", "must be shorter than `load_timeout`")?;
        }
        let hour = Duration::from_secs(3600);
        require(self.replica_lag <= hour, "replica_lag", "must be at most an hour")?;
        let usable = (Duration::from_secs(1)..FOREVER).contains(&self.bloom_max_age);
        require(usable, "bloom_max_age", "must be between a second and a hundred years")?;
        require(self.hot_copies <= MAX_HOT_COPIES, "hot_copies", "must be at most 64")?;
        let usable = self.max_loads_per_partition != Some(0);
        require(usable, "max_loads_per_partition", "must be at least 1")?;
        require(self.max_batch_size > 0, "max_batch_size", "must be at least 1")?;
        let sooner = self.batch_window.is_zero() || self.batch_window < self.max_wait;
        require(sooner, "batch_window", "must be shorter than `max_wait`")?;
        require(self.max_key_bytes > 0, "max_key_bytes", "must be at least 1")?;
        let usable = (1..=MAX_VALUE_BYTES).contains(&self.max_value_bytes);
        require(usable, "max_value_bytes", "must be between 1 and 500 MiB")?;
        self.bloom.map_or(Ok(()), |(capacity, rate)| check_bloom(capacity, rate))
    }

    pub(crate) fn absent_ttl(&self) -> Duration {
        self.absent_ttl.unwrap_or(ABSENT_TTL.min(self.ttl))
    }

    pub(crate) fn jitter(&self) -> Result<Fraction, Error> {
        share("jitter", self.jitter)
    }

    pub(crate) fn expiry(&self) -> Result<Expiry, Error> {
        Ok(Expiry {
            refresh_ahead: share("refresh_ahead", self.refresh_ahead)?,
            stale_while_revalidate: self.stale_while_revalidate,
            stale_if_error: self.stale_if_error,
        })
    }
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
