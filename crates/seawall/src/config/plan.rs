//! Works out what every keyspace and guard of a client is to be set to, and changes nothing.
//!
//! Each layer overrides the one before: the code, the configuration, `set_mode`, and the operator's
//! overrides in the order in which they were issued.

use std::collections::{BTreeMap, HashMap};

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
    /// False if the guard is another client's.
    pub(super) owns_guard: bool,
    /// What `set_mode` has asked for.
    pub(super) chosen_mode: Option<Mode>,
}

/// What one keyspace is to be set to.
pub(super) struct Adjustment {
    pub(super) settings: Settings,
    pub(super) overrides: Vec<OverrideHealth>,
}

/// What each keyspace, by name, and each guard is to be set to.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) keyspaces: BTreeMap<String, Adjustment>,
    pub(super) guards: Vec<(SharedGuard, GuardLimits)>,
    /// Each guard's place in that list, by its id.
    places: HashMap<usize, usize>,
}

impl Plan {
    /// Fails if a section is wrong for what has been built.
    pub(super) fn of_sections<'a>(
        sections: &Sections,
        named_guards: &BTreeMap<String, SharedGuard>,
        keyspaces: impl Iterator<Item = (&'a String, &'a Keyspace)>,
    ) -> Result<Self, Error> {
        let mut plan = Self::default();
        for (name, guard) in named_guards {
            let limits = guard.limits(sections);
            check_limits(guard, limits).map_err(|error| error.within("guard", name))?;
            plan.add_guard(guard, limits);
        }
        for (name, keyspace) in keyspaces {
            let Keyspace { blueprint, guard, shares_guard, owns_guard, chosen_mode } = keyspace;
            let settings = blueprint.configured(sections.keyspaces.get(name), *shares_guard);
            let mut settings = settings.map_err(|error| error.within("keyspace", name))?;
            settings.mode = chosen_mode.unwrap_or(settings.mode);
            if *owns_guard {
                let limits =
                    if *shares_guard { guard.limits(sections) } else { settings.own_guard };
                plan.add_guard(guard, limits);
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
        let Some(planned) = self.keyspaces.get_mut(name) else { return Ok(()) };
        let guard = self.places.get(&keyspace.guard.guard.id()).map(|at| &mut self.guards[*at]);
        let mut settings = planned.settings.clone();
        let mut limits = guard.as_ref().map(|(_, limits)| *limits).unwrap_or_default();
        OverrideGroup::parse(pairs)?.apply(&mut settings, &mut limits)?;
        CheckedSettings::new(settings.clone(), keyspace.blueprint.provided, None)?;
        match guard {
            Some((guard, planned)) => check_limits(guard, limits).map(|()| *planned = limits)?,
            None => require(limits == GuardLimits::default(), "guard", "is another client's")?,
        }
        planned.settings = settings;
        Ok(())
    }

    fn add_guard(&mut self, guard: &SharedGuard, limits: GuardLimits) {
        self.places.entry(guard.guard.id()).or_insert_with(|| {
            self.guards.push((guard.clone(), limits));
            self.guards.len() - 1
        });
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
