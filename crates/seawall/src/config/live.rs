//! A running client's configuration, and passing each change of it on to its keyspaces and guards.
//!
//! A change is [planned](super::plan) in full before any of it is carried out, under one lock that
//! building a keyspace takes too. So it applies to everything or to nothing.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use seawall_l2_redis::Override;
use seawall_resilience::GuardSnapshot;

use super::guards::NamedGuards;
use super::keyspace::KeyspaceSection;
use super::plan::{Adjustment, Keyspace, Plan};
use super::{Sections, SharedGuard};
use crate::error::require;
use crate::fleet::Fleet;
use crate::settings::{CheckedSettings, GuardLimits, Provided, Settings};
use crate::{Error, ErrorKind, Mode, OverrideHealth};

/// A running keyspace, whatever its types.
pub(crate) trait Adjustable: Send + Sync {
    /// Takes settings that have been checked, after its guard has taken its own.
    fn adjust(&self, settings: Settings, overrides: Vec<OverrideHealth>);
}

/// What a keyspace's code has said.
pub(crate) struct Blueprint {
    pub(crate) settings: Settings,
    pub(crate) provided: Provided,
    pub(crate) guard: Option<SharedGuard>,
}

impl Blueprint {
    pub(super) fn configured(
        &self,
        section: Option<&KeyspaceSection>,
        shares_guard: bool,
    ) -> Result<Settings, Error> {
        let mut settings = self.settings.clone();
        section.map(|section| section.apply(&mut settings)).transpose()?;
        CheckedSettings::new(settings.clone(), self.provided, None)?;
        let problem = "is shared: set `max_concurrent_loads`, `load_rate`, `breaker` and `target_latency` on it";
        require(!shares_guard || settings.own_guard == GuardLimits::default(), "guard", problem)?;
        Ok(settings)
    }
}

pub(crate) struct LiveConfig(Mutex<State>);

struct State {
    sections: Sections,
    /// Those that are in force.
    overrides: Vec<Override>,
    guards: NamedGuards,
    /// By name. One that was dropped stays until its guard has its own limits back, and for as long as
    /// it has a section.
    keyspaces: BTreeMap<String, (Keyspace, Weak<dyn Adjustable>)>,
}

impl LiveConfig {
    pub(crate) fn new(sections: Sections, fleet: Option<Arc<Fleet>>) -> Self {
        let (overrides, keyspaces) = Default::default();
        Self(Mutex::new(State { sections, overrides, guards: NamedGuards::new(fleet), keyspaces }))
    }

    pub(crate) fn build_guard(&self, name: &str, coded: GuardLimits) -> Result<SharedGuard, Error> {
        let State { sections, guards, .. } = &mut *self.0.lock();
        guards.build(name, coded, sections)
    }

    /// `start` makes the keyspace from its settings and its guard.
    pub(crate) fn build_keyspace<A: Adjustable + 'static>(
        &self,
        name: &str,
        blueprint: Blueprint,
        start: impl FnOnce(CheckedSettings, SharedGuard) -> Result<Arc<A>, Error>,
    ) -> Result<Arc<A>, Error> {
        let state = &mut *self.0.lock();
        let section = state.sections.keyspaces.get(name);
        let shared = match section.and_then(|section| section.guard.as_deref()) {
            Some(guard) => Some(state.guards.find(guard, &state.sections)?),
            None => blueprint.guard.clone(),
        };
        let shares_guard = shared.is_some();
        let settings = blueprint.configured(section, shares_guard)?;
        let guard = shared.map_or_else(|| SharedGuard::unnamed(settings.own_guard), Ok)?;
        let settings = CheckedSettings::new(settings, blueprint.provided, None)?;
        let running = start(settings, guard.clone())?;

        let owns_guard = state.guards.claim(&guard);
        let keyspace = Keyspace { blueprint, guard, shares_guard, owns_guard, chosen_mode: None };
        state.keyspaces.insert(name.into(), (keyspace, Arc::<A>::downgrade(&running)));
        if state.overrides.is_empty() {
            state.forget_dropped()
        } else {
            state.refresh()
        }
        Ok(running)
    }

    /// Replaces the sections, unless one of them is wrong.
    pub(crate) fn replace_sections(&self, sections: Sections) -> Result<(), Error> {
        let state = &mut *self.0.lock();
        state.check_replacement(&sections)?;
        for (name, (keyspace, _)) in &mut state.keyspaces {
            let mode = |sections: &Sections| sections.keyspaces.get(name)?.mode;
            // Reloading a file for another reason must not undo the kill switch.
            keyspace.chosen_mode.take_if(|_| mode(&sections) != mode(&state.sections));
        }
        state.sections = sections;
        state.refresh();
        Ok(())
    }

    pub(crate) fn set_overrides(&self, overrides: Vec<Override>) {
        let state = &mut *self.0.lock();
        if state.overrides != overrides {
            state.overrides = overrides;
            state.refresh();
        }
    }

    pub(crate) fn set_mode(&self, name: &str, mode: Mode) {
        let state = &mut *self.0.lock();
        state.keyspaces.entry(name.into()).and_modify(|it| it.0.chosen_mode = Some(mode));
        state.refresh();
    }

    pub(crate) fn named_guards(&self) -> Vec<(String, GuardSnapshot)> {
        let state = self.0.lock();
        state.guards.all().iter().map(|(name, it)| (name.clone(), it.guard.snapshot())).collect()
    }

    /// Fails, naming them, if there are sections that nothing was built from.
    pub(crate) fn check_used(&self) -> Result<(), Error> {
        let State { sections, guards, keyspaces, .. } = &*self.0.lock();
        let keyspaces = sections.keyspaces.keys().filter(|name| !keyspaces.contains_key(*name));
        let guards = sections.guards.keys().filter(|name| !guards.all().contains_key(*name));
        let mut unused = Vec::from_iter(keyspaces.map(|name| format!("`keyspaces.{name}`")));
        unused.extend(guards.map(|name| format!("`guards.{name}`")));
        if unused.is_empty() {
            return Ok(());
        }
        let message = format!("nothing was built from the configuration's {}", unused.join(", "));
        Err(Error::new(ErrorKind::Config, message))
    }
}

impl State {
    fn built(&self) -> impl Iterator<Item = (&String, &Keyspace)> {
        self.keyspaces.iter().map(|(name, (keyspace, _))| (name, keyspace))
    }

    fn running(&self) -> impl Iterator<Item = (&String, &Keyspace)> {
        self.built().filter(|(name, _)| self.keyspaces[*name].1.strong_count() > 0)
    }

    fn check_replacement(&self, sections: &Sections) -> Result<(), Error> {
        for (name, section) in &sections.guards {
            let mut limits = GuardLimits::default();
            section.apply(&mut limits);
            limits.checked().map_err(|error| error.within("guard", name))?;
        }
        for (name, section) in &sections.keyspaces {
            // Its keyspace may not be built yet, and its code may have the filter's other half.
            let mut settings = Settings { bloom: Some((1, 0.5)), ..Settings::default() };
            let checked = section.apply(&mut settings).and(CheckedSettings::check_each(&settings));
            checked.map_err(|error| error.within("keyspace", name))?;
        }
        let plan = |sections| Plan::of_sections(sections, self.guards.all(), self.built());
        let (old, new) = (plan(&self.sections)?.keyspaces, plan(sections)?.keyspaces);
        for (name, keyspace) in self.running() {
            let guard = |sections: &Sections| {
                let coded = keyspace.blueprint.guard.as_ref().and_then(|it| it.name.clone());
                sections.keyspaces.get(name).and_then(|section| section.guard.clone()).or(coded)
            };
            let fixed = old[name].settings.fixed_difference(&new[name].settings);
            if let Some(fixed) =
                fixed.or((guard(sections) != guard(&self.sections)).then_some("guard"))
            {
                return Err(Error::fixed_setting(fixed).within("keyspace", name));
            }
        }
        Ok(())
    }

    /// Gives every guard and keyspace what it should have now.
    fn refresh(&mut self) {
        // The sections have passed this for everything that is built.
        let Ok(mut plan) = Plan::of_sections(&self.sections, self.guards.all(), self.built())
        else {
            return;
        };
        plan.add_overrides(&self.overrides, self.running());
        for (guard, limits) in plan.guards {
            if let Ok(settings) = limits.checked() {
                self.guards.adjust(&guard, settings, limits.fleet_concurrent_loads);
            }
        }
        for (name, Adjustment { settings, overrides }) in plan.keyspaces {
            if let Some(running) = self.keyspaces[&name].1.upgrade() {
                running.adjust(settings, overrides);
            }
        }
        self.forget_dropped();
    }

    fn forget_dropped(&mut self) {
        let sections = &self.sections.keyspaces;
        self.keyspaces.retain(|name, (_, it)| it.strong_count() > 0 || sections.contains_key(name));
    }
}

impl fmt::Debug for LiveConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LiveConfig").finish_non_exhaustive()
    }
}
