//! What a client keeps of its configuration, for the keyspaces and guards that are built later.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::sync::Arc;

use parking_lot::Mutex;
use seawall_resilience::{Guard, Share};

use super::keyspace::{GuardSection, KeyspaceSection};
use crate::fleet::Fleet;
use crate::key::name_of;
use crate::settings::{GuardLimits, Settings};
use crate::{Error, ErrorKind};

#[derive(Debug)]
pub(crate) struct Sections {
    keyspaces: BTreeMap<String, KeyspaceSection>,
    guards: BTreeMap<String, GuardSection>,
    /// The keyspaces that have a section, and that nobody has built yet.
    unbuilt: Mutex<BTreeSet<String>>,
    built_guards: Mutex<BTreeMap<String, (GuardLimits, Guard)>>,
    /// `None` for a client without Redis, which is a fleet of one.
    fleet: Option<Arc<Fleet>>,
}

impl Sections {
    pub(super) fn new(
        keyspaces: BTreeMap<String, KeyspaceSection>,
        guards: BTreeMap<String, GuardSection>,
        has_redis: bool,
    ) -> Self {
        let unbuilt = Mutex::new(keyspaces.keys().cloned().collect());
        let fleet = has_redis.then(|| Arc::new(Fleet::new()));
        Self { keyspaces, guards, unbuilt, built_guards: Mutex::default(), fleet }
    }

    pub(crate) fn fleet(&self) -> Option<&Arc<Fleet>> {
        self.fleet.as_ref()
    }

    /// Overrides a keyspace's settings. Returns the shared guard that its section names, if any.
    pub(crate) fn configure(
        &self,
        name: &str,
        settings: &mut Settings,
    ) -> Result<Option<Guard>, Error> {
        let Some(section) = self.keyspaces.get(name) else { return Ok(None) };
        self.unbuilt.lock().remove(name);
        section.apply(settings)?;
        section.guard.as_deref().map(|guard| self.find_guard(guard)).transpose()
    }

    /// Builds the guard of this name, or returns the one that was built with the same limits.
    pub(crate) fn guard(&self, name: &str, mut limits: GuardLimits) -> Result<Guard, Error> {
        let named = |problem| Error::new(ErrorKind::Config, format!("guard `{name}`: {problem}"));
        if let Some(section) = self.guards.get(name) {
            section.apply(&mut limits);
        }
        let mut built = self.built_guards.lock();
        match built.get(name) {
            Some((first, guard)) if *first == limits => Ok(guard.clone()),
            Some(_) => Err(named("it was built already, with other settings".into())),
            None => {
                let guard = limits.build().map_err(|error| named(error.to_string()))?;
                match (limits.fleet_concurrent_loads.and_then(NonZeroUsize::new), &self.fleet) {
                    (Some(budget), Some(fleet)) => fleet.join(name_of(name), guard.clone(), budget),
                    (Some(calls), None) => guard.set_share(Share { calls, members: 1 }),
                    (None, _) => {}
                }
                built.insert(name.into(), (limits, guard.clone()));
                Ok(guard)
            }
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let mut unused: Vec<_> =
            self.unbuilt.lock().iter().map(|name| format!("`keyspaces.{name}`")).collect();
        let built = self.built_guards.lock();
        let guards = self.guards.keys().filter(|name| !built.contains_key(*name));
        unused.extend(guards.map(|name| format!("`guards.{name}`")));
        if unused.is_empty() {
            return Ok(());
        }
        let message = format!("nothing was built from the configuration's {}", unused.join(", "));
        Err(Error::new(ErrorKind::Config, message))
    }

    fn find_guard(&self, name: &str) -> Result<Guard, Error> {
        let built = self.built_guards.lock().get(name).map(|(_, guard)| guard.clone());
        match built {
            Some(guard) => Ok(guard),
            None if self.guards.contains_key(name) => self.guard(name, GuardLimits::default()),
            None => {
                let problem = format!("is `{name}`, but there is no section `guards.{name}`");
                Err(Error::setting("guard", problem))
            }
        }
    }
}
