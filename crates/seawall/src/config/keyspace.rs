//! The sections `keyspaces.NAME` and `guards.NAME`, and how each overrides the code's values.

use std::time::Duration;

use serde::Deserialize;

use super::values::{Size, Time};
use crate::settings::{GuardLimits, Settings, with_settings};
use crate::{AfterWait, Breaker, Codec, Compression, Error, Mode, Rate};

macro_rules! section {
    ($($(#[$doc:meta])* $when:ident $name:ident($value:ident: $type:ty) from $file:ty => $stored:ty = $default:expr;)*) => {
        #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = "a table of a keyspace's settings")]
        pub(super) struct KeyspaceSection {
            $(pub(super) $name: Option<$file>,)*
            /// The name of a shared guard.
            pub(super) guard: Option<String>,
            max_concurrent_loads: Option<usize>,
            load_rate: Option<RateSection>,
            breaker: Option<BreakerSection>,
            target_latency: Option<Time>,
            bloom: Option<BloomSection>,
            verify: Option<f64>,
        }

        fn apply_table(section: &KeyspaceSection, settings: &mut Settings) {
            $(section.$name.inspect(|value| settings.$name = <$type>::from(*value).into());)*
        }
    };
}

with_settings!(section);

impl KeyspaceSection {
    pub(super) fn apply(&self, settings: &mut Settings) -> Result<(), Error> {
        apply_table(self, settings);
        if let Some(bloom) = self.bloom {
            settings.bloom = Some(bloom.over(settings.bloom)?);
        }
        settings.verify = self.verify.unwrap_or(settings.verify);
        if self.guard.is_some() {
            settings.own_guard = GuardLimits::default();
        }
        self.guard_section().apply(&mut settings.own_guard);
        Ok(())
    }

    /// What it sets of a guard's limits.
    pub(super) fn guard_section(&self) -> GuardSection {
        let Self { max_concurrent_loads, load_rate, breaker, target_latency, .. } = *self;
        let unset = GuardSection::default();
        GuardSection { max_concurrent_loads, load_rate, breaker, target_latency, ..unset }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a guard's settings")]
pub(super) struct GuardSection {
    max_concurrent_loads: Option<usize>,
    load_rate: Option<RateSection>,
    breaker: Option<BreakerSection>,
    target_latency: Option<Time>,
    pub(super) fleet_concurrent_loads: Option<usize>,
}

impl GuardSection {
    pub(super) fn apply(&self, limits: &mut GuardLimits) {
        limits.max_concurrent_loads = self.max_concurrent_loads.or(limits.max_concurrent_loads);
        limits.load_rate = self.load_rate.map(Into::into).or(limits.load_rate);
        limits.target_latency = self.target_latency.map(Into::into).or(limits.target_latency);
        limits.fleet_concurrent_loads =
            self.fleet_concurrent_loads.or(limits.fleet_concurrent_loads);
        if let Some(breaker) = self.breaker {
            limits.breaker = Some(breaker.over(limits.breaker.unwrap_or_default()));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `loads` and, unless it is a second, `per`")]
pub(super) struct RateSection {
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
