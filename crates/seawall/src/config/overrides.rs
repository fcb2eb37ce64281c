//! The `name=value` pairs of one `seawall override`, read as a section of a file would be.

use serde_json::{Map, Value};

use super::keyspace::{GuardSection, KeyspaceSection};
use crate::settings::{CheckedSettings, GuardLimits, Settings};
use crate::{Error, ErrorKind};

const BUDGET: &str = "fleet_concurrent_loads";

/// Overrides that were issued together, and apply all or not at all.
pub(crate) struct OverrideGroup {
    section: KeyspaceSection,
    /// They go to the keyspace's guard, even if that is shared.
    guard: GuardSection,
    names_absent_ttl: bool,
}

impl OverrideGroup {
    /// Fails for all that is wrong whatever a keyspace's other settings are.
    pub(crate) fn parse(pairs: &[(&str, &str)]) -> Result<Self, Error> {
        let (mut table, mut budget) = (Map::new(), Map::new());
        for &(name, text) in pairs {
            let setting = name.split('.').next().unwrap_or(name);
            // These include all that a writer's duties depend on.
            if Settings::is_fixed(setting) || setting == "guard" {
                return Err(Error::fixed_setting(setting));
            }
            insert(if name == BUDGET { &mut budget } else { &mut table }, name, text)?;
        }
        let (section, budget): (KeyspaceSection, GuardSection) = (read(table)?, read(budget)?);
        let mut guard = section.guard_section();
        guard.fleet_concurrent_loads = budget.fleet_concurrent_loads;
        let is_named = |setting: &str| pairs.iter().any(|(name, _)| *name == setting);
        let group = Self { section, guard, names_absent_ttl: is_named("absent_ttl") };

        let (mut settings, mut limits) = Default::default();
        group.apply(&mut settings, &mut limits)?;
        CheckedSettings::check_each(&settings)?;
        CheckedSettings::check_pairs(&settings, is_named)?;
        limits.checked()?;
        Ok(group)
    }

    pub(super) fn apply(
        &self,
        settings: &mut Settings,
        limits: &mut GuardLimits,
    ) -> Result<(), Error> {
        self.section.apply(settings)?;
        self.guard.apply(limits);
        // Whoever shortens `ttl` in an incident should not need to know the service's `absent_ttl`.
        if !self.names_absent_ttl {
            settings.absent_ttl = settings.absent_ttl.map(|it| it.min(settings.ttl));
        }
        Ok(())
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

fn read<T: serde::de::DeserializeOwned>(table: Map<String, Value>) -> Result<T, Error> {
    serde_path_to_error::deserialize(Value::Object(table))
        .map_err(|error| Error::new(ErrorKind::Config, error.to_string()))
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
