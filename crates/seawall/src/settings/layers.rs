//! Works out what every keyspace and guard of a client is to be set to, and changes nothing.
//!
//! Each layer overrides the one before: the code, the configuration, `set_mode`, and the operator's
//! overrides in the order in which they were issued. [`Plan::of`] lays them on each other.

use std::collections::{BTreeMap, HashMap};

use super::guards::{GuardName, Guards};
use super::overrides::OverrideGroup;
use super::table::Layer;
use super::{
    CheckedSettings, GuardLimits, KeyspaceSettings, Mode, OverrideHealth, Provided, Sections,
    SharedGuard,
};
use crate::Error;
use crate::backend::Override;
use crate::error::require;
use crate::key::name_of;

/// What a keyspace's code has said.
#[derive(Default)]
pub(crate) struct Blueprint {
    pub(crate) settings: KeyspaceSettings,
    /// For the guard that is named after it, which it has unless it shares one.
    pub(crate) limits: GuardLimits,
    pub(crate) shared_guard: Option<SharedGuard>,
}

/// A keyspace that is being built, or has been.
pub(super) struct Keyspace {
    pub(super) blueprint: Blueprint,
    pub(super) provided: Provided,
    pub(super) guard: SharedGuard,
    /// What `set_mode` has asked for.
    pub(super) chosen_mode: Option<Mode>,
}

impl Keyspace {
    /// Its settings under every layer but the overrides.
    pub(super) fn settings(
        &self,
        name: &str,
        sections: &Sections,
    ) -> Result<KeyspaceSettings, Error> {
        let (mut settings, section) =
            (self.blueprint.settings.clone(), sections.keyspaces.get(name));
        section.map_or(Ok(()), |section| section.lay_over(&mut settings))?;
        settings.mode = self.chosen_mode.unwrap_or(settings.mode);
        CheckedSettings::new(settings.clone(), self.provided, None)?;

        // A section that names a guard sets the code's limits aside.
        let names_guard = section.is_some_and(|section| section.guard.is_some());
        let coded = if names_guard { GuardLimits::default() } else { self.blueprint.limits };
        let own_guard = GuardName::OfKeyspace(name.into());
        require(
            own_guard.limits(coded, sections)? == GuardLimits::default()
                || *self.guard.name() == own_guard,
            "guard",
            "is shared: set `max_concurrent_loads`, `load_rate`, `breaker` and `target_latency` on it",
        )?;
        Ok(settings)
    }
}

/// What one keyspace is to be set to.
pub(super) struct Adjustment {
    pub(super) settings: KeyspaceSettings,
    pub(super) overrides: Vec<OverrideHealth>,
}

/// What each keyspace, by name, and each of the client's own guards is to be set to.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) keyspaces: BTreeMap<String, Adjustment>,
    pub(super) guards: Vec<(SharedGuard, GuardLimits)>,
    /// Each guard's place in that list, by its id.
    places: HashMap<usize, usize>,
}

impl Plan {
    /// Fails if a section is wrong for what has been built. An override that does not fit is only
    /// left out, with the reason.
    pub(super) fn of<'a>(
        guards: &Guards,
        keyspaces: impl Iterator<Item = (&'a String, &'a Keyspace)>,
        sections: &Sections,
        overrides: impl Iterator<Item = &'a Override>,
    ) -> Result<Self, Error> {
        let (mut plan, mut by_escaped_name) = (Self::default(), BTreeMap::new());
        for (name, guard) in guards.shared() {
            plan.add_guard(guard, sections).map_err(|error| error.within("guard", name))?;
        }
        for (name, keyspace) in keyspaces {
            let within = |error: Error| error.within("keyspace", name);
            let settings = keyspace.settings(name, sections).map_err(within)?;
            if guards.claim(&keyspace.guard) {
                plan.add_guard(&keyspace.guard, sections).map_err(within)?;
            }
            plan.keyspaces.insert(name.clone(), Adjustment { settings, overrides: Vec::new() });
            by_escaped_name.insert(name_of(name), (name, keyspace));
        }

        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for it in overrides {
            let pair = it.value.as_deref().map(|value| (&*it.setting, value));
            groups.entry((it.issued_ms, &*it.keyspace)).or_default().extend(pair);
        }
        for ((_, escaped_name), pairs) in groups {
            let Some(&(name, keyspace)) = by_escaped_name.get(escaped_name) else { continue };
            let problem = plan.add_overrides(name, keyspace, &pairs).err().map(|it| it.to_string());
            let health = pairs.iter().map(|&(setting, value)| OverrideHealth {
                setting: setting.into(),
                value: value.into(),
                problem: problem.clone(),
            });
            plan.keyspaces.entry(name.clone()).and_modify(|it| it.overrides.extend(health));
        }
        Ok(plan)
    }

    fn add_guard(&mut self, guard: &SharedGuard, sections: &Sections) -> Result<(), Error> {
        let limits = guard.limits(sections)?;
        guard.check_change_to(limits)?;
        self.places.entry(guard.guard().id()).or_insert_with(|| {
            self.guards.push((guard.clone(), limits));
            self.guards.len() - 1
        });
        Ok(())
    }

    /// Adds all of these overrides, or none.
    fn add_overrides(
        &mut self,
        name: &str,
        keyspace: &Keyspace,
        pairs: &[(&str, &str)],
    ) -> Result<(), Error> {
        let Some(planned) = self.keyspaces.get_mut(name) else { return Ok(()) };
        let guard = self.places.get(&keyspace.guard.guard().id()).map(|at| &mut self.guards[*at]);
        let mut settings = planned.settings.clone();
        let mut limits = guard.as_ref().map(|(_, limits)| *limits).unwrap_or_default();
        OverrideGroup::parse(pairs)?.lay_over(&mut settings, &mut limits)?;
        CheckedSettings::new(settings.clone(), keyspace.provided, None)?;
        match guard {
            Some((guard, planned)) => guard.check_change_to(limits).map(|()| *planned = limits)?,
            None => require(limits == GuardLimits::default(), "guard", "is another client's")?,
        }
        planned.settings = settings;
        Ok(())
    }
}
