//! The sections `keyspaces.NAME` and `guards.NAME`, and how each overrides the code's values.

use std::time::Duration;

use serde::Deserialize;

use super::values::{Size, Time};
use crate::guard::Limits;
use crate::keyspace::Settings;
use crate::{AfterWait, Breaker, Codec, Error, Mode, Rate};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a keyspace's settings")]
pub(super) struct KeyspaceSection {
    ttl: Option<Time>,
    jitter: Option<f64>,
    absent_ttl: Option<Time>,
    absent_rate: Option<RateSection>,
    l1_capacity: Option<u64>,
    l1_max_bytes: Option<Size>,
    l1_ttl: Option<Time>,
    refresh_ahead: Option<f64>,
    stale_while_revalidate: Option<Time>,
    stale_if_error: Option<Time>,
    soft_timeout: Option<Time>,
    replica_lag: Option<Time>,
    load_timeout: Option<Time>,
    max_wait: Option<Time>,
    after_wait: Option<AfterWait>,
    /// The name of a shared guard.
    pub(super) guard: Option<String>,
    max_concurrent_loads: Option<usize>,
    load_rate: Option<RateSection>,
    breaker: Option<BreakerSection>,
    bloom: Option<BloomSection>,
    bloom_max_age: Option<Time>,
    caller_rate: Option<RateSection>,
    hot_copies: Option<u8>,
    hot_threshold: Option<u32>,
    max_batch_size: Option<usize>,
    batch_window: Option<Time>,
    codec: Option<Codec>,
    schema_version: Option<u32>,
    max_key_bytes: Option<Size>,
    max_value_bytes: Option<Size>,
    mode: Option<Mode>,
}

impl KeyspaceSection {
    pub(super) fn apply(&self, settings: &mut Settings) -> Result<(), Error> {
        macro_rules! set {
            ($($name:ident)*) => {$(
                if let Some(value) = self.$name {
                    settings.$name = value.into();
                }
            )*};
        }
        set! {
            ttl jitter absent_rate l1_capacity l1_max_bytes l1_ttl refresh_ahead
            stale_while_revalidate stale_if_error replica_lag load_timeout max_wait after_wait
            bloom_max_age hot_copies hot_threshold max_batch_size batch_window codec
            schema_version max_key_bytes max_value_bytes mode
        }
        settings.absent_ttl = self.absent_ttl.map(Into::into).or(settings.absent_ttl);
        settings.soft_timeout = self.soft_timeout.map(Into::into).or(settings.soft_timeout);
        settings.caller_rate = self.caller_rate.map(Into::into).or(settings.caller_rate);
        if let Some(bloom) = self.bloom {
            settings.bloom = Some(bloom.over(settings.bloom)?);
        }
        if self.guard.is_some() {
            settings.own_guard = Limits::default();
        }
        let Self { max_concurrent_loads, load_rate, breaker, .. } = *self;
        GuardSection { max_concurrent_loads, load_rate, breaker }.apply(&mut settings.own_guard);
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a guard's settings")]
pub(super) struct GuardSection {
    max_concurrent_loads: Option<usize>,
    load_rate: Option<RateSection>,
    breaker: Option<BreakerSection>,
}

impl GuardSection {
    pub(super) fn apply(&self, limits: &mut Limits) {
        limits.max_concurrent_loads = self.max_concurrent_loads.or(limits.max_concurrent_loads);
        limits.load_rate = self.load_rate.map(Into::into).or(limits.load_rate);
        if let Some(breaker) = self.breaker {
            limits.breaker = Some(breaker.over(limits.breaker.unwrap_or_default()));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `loads` and, unless it is a second, `per`")]
struct RateSection {
    loads: u32,
    per: Option<Time>,
}

impl From<RateSection> for Rate {
    fn from(rate: RateSection) -> Self {
        Self::new(rate.loads, rate.per.map_or(Duration::from_secs(1), Into::into))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a breaker's settings")]
struct BreakerSection {
    enabled: Option<bool>,
    threshold: Option<f64>,
    min_calls: Option<u32>,
    window: Option<Time>,
    open_for: Option<Time>,
}

impl BreakerSection {
    fn over(self, mut breaker: Breaker) -> Breaker {
        let settings = &mut breaker.settings;
        settings.threshold = self.threshold.unwrap_or(settings.threshold);
        settings.min_calls = self.min_calls.unwrap_or(settings.min_calls);
        settings.window = self.window.map_or(settings.window, Into::into);
        settings.open_for = self.open_for.map_or(settings.open_for, Into::into);
        breaker.on = self.enabled.unwrap_or(breaker.on);
        breaker
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `capacity` and `error_rate`")]
struct BloomSection {
    capacity: Option<u64>,
    error_rate: Option<f64>,
}

impl BloomSection {
    fn over(self, bloom: Option<(u64, f64)>) -> Result<(u64, f64), Error> {
        let (capacity, error_rate) = bloom.unzip();
        let both = self.capacity.or(capacity).zip(self.error_rate.or(error_rate));
        both.ok_or_else(|| Error::setting("bloom", "needs both `capacity` and `error_rate`"))
    }
}
