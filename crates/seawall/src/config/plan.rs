//! Works out what every keyspace and guard of a client is to be set to, and changes nothing.
//!
//! Each layer overrides the one before: the code, the configuration, `set_mode`, and the operator's
//! overrides in the order in which they were issued.

use std::collections::BTreeMap;

use seawall_l2_redis::Override;

use super::overrides::OverrideGroup;
use super::{Blueprint, Sections, SharedGuard};
use crate::error::require;
use crate::key::name_of;
use crate::settings::{CheckedSettings, GuardLimits, Settings};
use crate::{Error, Mode, OverrideHealth};

/// A keyspace that has been built.
pub(super) struct Keyspace {
    pub(super) blueprint: Blueprint,
    /// Its own, if it shares none.
    pub(super) guard: SharedGuard,
    pub(super) shares_guard: bool,
    /// What `set_mode` has asked for.
    pub(super) chosen_mode: Option<Mode>,
}

/// What one keyspace is to be set to.
pub(super) struct Adjustment {
    pub(super) settings: Settings,
    pub(super) overrides: Vec<OverrideHealth>,
}

/// What each keyspace, by name, and each guard is to be set to.
pub(super) struct Plan {
    pub(super) keyspaces: BTreeMap<String, Adjustment>,
    pub(super) guards: Vec<(SharedGuard, GuardLimits)>,
}

impl Plan {
    /// Fails if a section is wrong for what has been built.
    pub(super) fn of_sections<'a>(
        sections: &Sections,
        named_guards: &BTreeMap<String, SharedGuard>,
        keyspaces: impl Iterator<Item = (&'a String, &'a Keyspace)>,
    ) -> Result<Self, Error> {
        let mut plan = Self { keyspaces: BTreeMap::new(), guards: Vec::new() };
        for (name, guard) in named_guards {
            let limits = guard.limits(sections);
            check_limits(guard, limits).map_err(|error| error.within("guard", name))?;
            plan.guards.push((guard.clone(), limits));
        }
        for (name, keyspace) in keyspaces {
            let Keyspace { blueprint, guard, shares_guard, chosen_mode } = keyspace;
            let settings = blueprint.configured(sections.keyspaces.get(name), *shares_guard);
            let mut settings = settings.map_err(|error| error.within("keyspace", name))?;
            settings.mode = chosen_mode.unwrap_or(settings.mode);
            if plan.limits_of(guard).is_none() {
                let limits =
                    if *shares_guard { guard.limits(sections) } else { settings.own_guard };
                plan.guards.push((guard.clone(), limits));
            }
            plan.keyspaces.insert(name.clone(), Adjustment { settings, overrides: Vec::new() });
        }
        Ok(plan)
    }

    /// Adds the overrides of these keyspaces. Those that do not fit are left out, with the reason.
    pub(super) fn add_overrides<'a>(
        &mut self,
        overrides: &[Override],
        keyspaces: impl Iterator<Item = (&'a String, &'a Keyspace)>,
    ) {
        let keyspaces = BTreeMap::from_iter(keyspaces.map(|it| (name_of(it.0), it)));
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for it in overrides {
            let pair = it.value.as_deref().map(|value| (&*it.setting, value));
            groups.entry((it.issued_ms, &*it.keyspace)).or_default().extend(pair);
        }
        for ((_, escaped_name), pairs) in groups {
            let Some(&(name, keyspace)) = keyspaces.get(escaped_name) else { continue };
            let problem = self.add_group(name, keyspace, &pairs).err().map(|it| it.to_string());
            let health = pairs.iter().map(|&(setting, value)| OverrideHealth {
                setting: setting.into(),
                value: value.into(),
                problem: problem.clone(),
            });
            self.keyspaces.entry(name.clone()).and_modify(|it| it.overrides.extend(health));
        }
    }

    fn add_group(
        &mut self,
        name: &str,
        keyspace: &Keyspace,
        pairs: &[(&str, &str)],
    ) -> Result<(), Error> {
        let guard = &keyspace.guard;
        let (Some(place), Some(planned)) = (self.limits_of(guard), self.keyspaces.get_mut(name))
        else {
            return Ok(());
        };
        let (mut settings, mut limits) = (planned.settings.clone(), self.guards[place].1);
        OverrideGroup::parse(pairs)?.apply(&mut settings, &mut limits)?;
        CheckedSettings::new(settings.clone(), keyspace.blueprint.provided, None)?;
        check_limits(guard, limits)?;
        (planned.settings, self.guards[place].1) = (settings, limits);
        Ok(())
    }

    /// The guard's place in the plan.
    fn limits_of(&self, guard: &SharedGuard) -> Option<usize> {
        self.guards.iter().position(|(planned, _)| planned.guard.same_as(&guard.guard))
    }
}

/// An instance that joins a roll has one permit for seconds, which a running service cannot afford.
fn check_limits(guard: &SharedGuard, limits: GuardLimits) -> Result<(), Error> {
    let has_budget = guard.guard.snapshot().share.is_some();
    let problem = "can change while the client runs, but cannot be added or removed";
    require(
        limits.fleet_concurrent_loads.is_some() == has_budget,
        "fleet_concurrent_loads",
        problem,
    )?;
    limits.checked().map(drop)
}
