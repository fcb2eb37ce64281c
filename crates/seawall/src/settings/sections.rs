//! The sections of a configuration, which are made from the tables.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::client::{ClientSettings, with_client_settings};
use super::guard::{Breaker, GuardLimits, Rate, with_guard_settings};
use super::keyspace::{KeyspaceSettings, with_keyspace_settings};
use super::named::Named;
use super::table::{FileValue, Layer, section};
use super::values::{Ceiling, OrOff, Secret, Share, Size, Switch, Time, TimeOrZero};
use super::{AfterWait, Consistency, Mode};
use crate::error::require;
use crate::{Codec, Compression, Error};

with_client_settings!(
    section ClientSection "a table of seawall's settings"
    [guards: Named<GuardSection>, keyspaces: Named<KeyspaceSection>]
);

with_guard_settings!(section GuardSection "a table of a guard's settings" []);

// It has the keys of two tables: the keyspace's, and those of the guard that is named after it.
// `guard` names a shared guard to use in place of that one.
with_keyspace_settings!(
    with_guard_settings section KeyspaceSection "a table of a keyspace's settings"
    [guard: Option<String>]
);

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

impl From<OrOff<RateSection>> for Option<Rate> {
    fn from(rate: OrOff<RateSection>) -> Self {
        rate.0.map(Into::into)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a breaker's settings")]
pub(super) struct BreakerSection {
    enabled: Option<bool>,
    threshold: Option<f64>,
    min_calls: Option<u32>,
    window: Option<Time>,
    open_for: Option<Time>,
}

impl From<bool> for BreakerSection {
    fn from(enabled: bool) -> Self {
        Self { enabled: Some(enabled), ..Self::default() }
    }
}

/// It overrides a breaker field by field.
impl FileValue<Option<Breaker>> for Switch<BreakerSection> {
    fn store_in(&self, stored: &mut Option<Breaker>) -> Result<(), Error> {
        let section = self.0;
        let breaker = stored.get_or_insert_default();
        let settings = &mut breaker.settings;
        settings.threshold = section.threshold.unwrap_or(settings.threshold);
        settings.min_calls = section.min_calls.unwrap_or(settings.min_calls);
        settings.window = section.window.map_or(settings.window, Into::into);
        settings.open_for = section.open_for.map_or(settings.open_for, Into::into);
        breaker.on = section.enabled.unwrap_or(breaker.on);
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `capacity` and `error_rate`")]
pub(super) struct BloomSection {
    capacity: Option<u64>,
    error_rate: Option<f64>,
}

/// It overrides a filter's size field by field.
impl FileValue<Option<(u64, f64)>> for OrOff<BloomSection> {
    fn store_in(&self, stored: &mut Option<(u64, f64)>) -> Result<(), Error> {
        let (capacity, error_rate) = stored.take().unzip();
        let Some(section) = self.0 else { return Ok(()) };
        *stored = section.capacity.or(capacity).zip(section.error_rate.or(error_rate));
        require(stored.is_some(), "bloom", "needs both `capacity` and `error_rate`")
    }
}
