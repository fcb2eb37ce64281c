//! The `name=value` pairs of one `seawall override`, read as a section of a file would be.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::document::Document;
use super::sections::KeyspaceSection;
use super::table::{Layer, Table};
use super::{CheckedSettings, GuardLimits, KeyspaceSettings};
use crate::error::require;
use crate::{Error, ErrorKind};

/// One setting that an operator has overridden for the whole fleet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OverrideHealth {
    /// The setting's name.
    pub setting: String,
    /// Its value, as the operator wrote it.
    pub value: String,
    /// Why this instance does not follow it, if it does not.
    pub problem: Option<String>,
}

/// Overrides that were issued together, and apply all or not at all. A guard's settings among them go
/// to the keyspace's guard, even if that is shared.
pub(crate) struct OverrideGroup {
    section: KeyspaceSection,
}

impl OverrideGroup {
    /// Fails for all that is wrong whatever a keyspace's other settings are.
    pub(crate) fn parse(pairs: &[(&str, &str)]) -> Result<Self, Error> {
        let mut table = Map::new();
        for &(name, text) in pairs {
            let setting = name.split('.').next().unwrap_or(name);
            // These include all that a writer's duties depend on.
            if KeyspaceSettings::is_fixed(setting) || setting == "guard" {
                return Err(Error::fixed_setting(setting));
            }
            require(!text.is_empty(), name, "has no value")?;
            insert(&mut table, name, text)?;
        }
        let section = Document::deserialize(Value::Object(table))
            .and_then(Document::read)
            .map_err(|error| Error::new(ErrorKind::Config, error.to_string()))?;
        let group = Self { section };

        let (mut settings, mut limits) = (KeyspaceSettings::default(), GuardLimits::default());
        group.lay_over(&mut settings, &mut limits)?;
        CheckedSettings::check_each(&settings)?;
        let is_named = |setting: &str| pairs.iter().any(|(name, _)| *name == setting);
        CheckedSettings::check_pairs(&settings, is_named)?;
        limits.checked()?;
        Ok(group)
    }

    pub(super) fn lay_over(
        &self,
        settings: &mut KeyspaceSettings,
        limits: &mut GuardLimits,
    ) -> Result<(), Error> {
        self.section.lay_over(settings)?;
        // Whoever shortens `ttl` in an incident should not need to know the service's `absent_ttl`.
        if self.section.absent_ttl.is_none() {
            settings.absent_ttl = settings.absent_ttl.map(|it| it.min(settings.ttl));
        }
        self.section.lay_over(limits)
    }
}

/// A dot in the name leads into a table, and a rate that is given as a number is its `loads`.
fn insert(table: &mut Map<String, Value>, name: &str, text: &str) -> Result<(), Error> {
    let is_plain = |value: &Value| value.is_number() || value.is_boolean();
    let value = serde_json::from_str(text).ok().filter(is_plain).unwrap_or_else(|| text.into());
    let is_rate = name.ends_with("_rate") && value.is_number();
    let earlier = match name.split_once('.').or(is_rate.then_some((name, "loads"))) {
        None => table.insert(name.into(), value),
        Some((outer, inner)) => match table.entry(outer).or_insert(Map::new().into()) {
            Value::Object(fields) => fields.insert(inner.into(), value),
            other => Some(other.take()),
        },
    };
    earlier.map_or(Ok(()), |_| Err(Error::setting(name, "is given twice")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_values_of_overrides_do_no_harm() {
        let samples = [
            "ttl=1h 30m\nabsent_ttl=1.5s\njitter=0.2",
            "mode=bypass\nmax_value_bytes=2 MiB\nverify=0.5",
            "load_rate=100\nload_rate.per=500 ms\nabsent_rate=10",
            "breaker.threshold=0.5\nbreaker.enabled=true\nfleet_concurrent_loads=24",
        ];
        seawall_fuzz::run(&samples, |lines| {
            let lines = String::from_utf8_lossy(lines);
            let pairs = Vec::from_iter(lines.lines().filter_map(|line| line.split_once('=')));
            OverrideGroup::parse(&pairs).is_ok()
        });
    }

    #[test]
    fn a_duration_that_overflows_by_its_last_carry_is_refused() {
        assert!(OverrideGroup::parse(&[("ttl", "18446744073709551615s 1000ms")]).is_err());
    }
}
