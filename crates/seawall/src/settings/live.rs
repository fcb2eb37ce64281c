//! A running client's configuration, and passing each change of it on to its keyspaces and guards.
//!
//! A change is [planned](super::layers) in full before any of it is carried out, under one lock that
//! building a keyspace takes too. So it applies to everything or to nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use seawall_resilience::{Guard, GuardSnapshot};

use super::ceiling::Ceiling;
use super::guards::{GuardName, Guards};
use super::layers::{Adjustment, Keyspace, Plan};
use super::table::{Layer, Table};
use super::{
    Blueprint, CheckedSettings, Fleet, GuardLimits, KeyspaceSettings, Mode, OverrideHealth,
    Provided, Sections, SharedGuard,
};
use crate::backend::Override;
use crate::key::name_of;
use crate::{Error, ErrorKind};

/// A running keyspace.
pub(crate) trait Adjustable: Send + Sync {
    /// Takes settings that have been checked, after its guard has taken its own.
    fn adjust(&self, settings: KeyspaceSettings, overrides: Vec<OverrideHealth>);
}

pub(crate) struct LiveSettings(Mutex<State>);

struct State {
    sections: Sections,
    /// Those that are in force.
    overrides: Vec<Override>,
    guards: Guards,
    ceiling: Ceiling,
    /// By name. One that was dropped stays until its guard has its own limits back, and for as long as
    /// it has a section.
    keyspaces: BTreeMap<String, (Keyspace, Weak<dyn Adjustable>)>,
}

impl LiveSettings {
    pub(crate) fn new(sections: Sections, fleet: Fleet) -> Self {
        let guards = Guards::new(fleet);
        Self(Mutex::new(State {
            sections,
            overrides: Vec::new(),
            guards,
            ceiling: Ceiling::new(),
            keyspaces: BTreeMap::new(),
        }))
    }

    pub(crate) fn build_guard(&self, name: &str, coded: GuardLimits) -> Result<SharedGuard, Error> {
        let State { sections, guards, .. } = &mut *self.0.lock();
        guards.build(name, coded, sections)
    }

    pub(crate) fn set_max_total_loads(&self, loads: Option<usize>) {
        self.0.lock().ceiling.choose(loads);
    }

    /// `start` makes the keyspace from its settings, its guard, and the guard of the client's ceiling.
    pub(crate) fn build_keyspace<A: Adjustable + 'static>(
        &self,
        name: &str,
        blueprint: Blueprint,
        provided: Provided,
        start: impl FnOnce(CheckedSettings, SharedGuard, Guard) -> Result<Arc<A>, Error>,
    ) -> Result<Arc<A>, Error> {
        let state = &mut *self.0.lock();
        state.sections.keyspaces.check_unambiguous(name, state.running().map(|it| it.0))?;
        let State { sections, guards, ceiling, .. } = state;
        let named = sections.keyspaces.get(name).and_then(|section| section.guard.as_deref());
        let guard = match (named, &blueprint.shared_guard) {
            (Some(named), _) => guards.find(named, sections)?,
            (None, Some(shared)) => shared.clone(),
            (None, None) => {
                SharedGuard::new(GuardName::OfKeyspace(name.into()), blueprint.limits, sections)?
            }
        };
        let keyspace = Keyspace { blueprint, provided, guard, chosen_mode: None };
        let settings = CheckedSettings::new(keyspace.settings(name, sections)?, provided, None)?;
        let running = start(settings, keyspace.guard.clone(), ceiling.guard().clone())?;
        ceiling.make_room_for(keyspace.guard.guard());

        guards.claim(&keyspace.guard);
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
        state
            .guards
            .shared()
            .iter()
            .map(|(name, it)| (name.clone(), it.guard().snapshot()))
            .collect()
    }

    /// The paths of the sections that nothing was built from.
    pub(crate) fn unused_sections(&self) -> Vec<String> {
        let State { sections, guards, keyspaces, .. } = &*self.0.lock();
        let keyspaces = sections.keyspaces.unused(keyspaces.keys()).into_iter();
        let guards = sections.guards.unused(guards.shared().keys()).into_iter();
        let keyspaces = keyspaces.map(|name| format!("keyspaces.{name}"));
        keyspaces.chain(guards.map(|name| format!("guards.{name}"))).collect()
    }

    /// Fails, naming them, if there are any.
    pub(crate) fn check_used(&self) -> Result<(), Error> {
        let unused = self.unused_sections();
        if unused.is_empty() {
            return Ok(());
        }
        let message =
            format!("nothing was built from the configuration's `{}`", unused.join("`, `"));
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
        let check_limits =
            |guard: GuardName| guard.limits(GuardLimits::default(), sections)?.checked();
        for name in self.guards.shared().keys() {
            sections.guards.check_unambiguous(name, self.guards.shared().keys())?;
        }
        for (name, _) in self.running() {
            sections.keyspaces.check_unambiguous(name, self.running().map(|it| it.0))?;
        }
        for (name, _) in sections.guards.iter() {
            check_limits(GuardName::Shared(name.clone())).map_err(|it| it.within("guard", name))?;
        }
        for (name, section) in sections.keyspaces.iter() {
            // Its keyspace may not be built yet, and its code may have the filter's other half.
            let mut settings = KeyspaceSettings { bloom: Some((1, 0.5)), ..Default::default() };
            (section.lay_over(&mut settings))
                .and_then(|()| CheckedSettings::check_each(&settings))
                .and_then(|()| check_limits(GuardName::OfKeyspace(name.clone())))
                .map_err(|error| error.within("keyspace", name))?;
        }

        let plan = |sections| Plan::of(&self.guards, self.built(), sections, [].iter());
        let (old, new) = (plan(&self.sections)?.keyspaces, plan(sections)?.keyspaces);
        for (name, keyspace) in self.running() {
            let guard = |sections: &Sections| {
                let named = sections.keyspaces.get(name).and_then(|section| section.guard.clone());
                let coded = keyspace.blueprint.shared_guard.as_ref().map(|it| it.name().clone());
                named.map(GuardName::Shared).or(coded)
            };
            let mut checked = old[name].settings.check_change_to(&new[name].settings);
            if guard(sections) != guard(&self.sections) {
                checked = checked.and(Err(Error::fixed_setting("guard")));
            }
            checked.map_err(|error| error.within("keyspace", name))?;
        }
        Ok(())
    }

    /// Gives every guard and keyspace what it should have now.
    fn refresh(&mut self) {
        // The override of a keyspace that was dropped no longer reaches the guard that it shared.
        let running = BTreeSet::from_iter(self.running().map(|(name, _)| name_of(name)));
        let overrides = self.overrides.iter().filter(|it| running.contains(&*it.keyspace));
        // The sections have passed this for everything that is built.
        let Ok(plan) = Plan::of(&self.guards, self.built(), &self.sections, overrides) else {
            return;
        };
        for (guard, limits) in &plan.guards {
            self.guards.adjust(guard, *limits);
            self.ceiling.make_room_for(guard.guard());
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
        self.keyspaces
            .retain(|name, (_, it)| it.strong_count() > 0 || sections.get(name).is_some());
    }
}

impl fmt::Debug for LiveSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LiveSettings").finish_non_exhaustive()
    }
}
