//! Guards, and where their limits come from.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use seawall_invalidation::unique_id;
use seawall_resilience::{EighthOfGuard, Guard, GuardSettings, Share};

use super::Sections;
use crate::fleet::Fleet;
use crate::key::name_of;
use crate::settings::GuardLimits;
use crate::{Error, ErrorKind};

/// A guard that keyspaces can share.
#[derive(Clone, Debug)]
pub(crate) struct SharedGuard {
    pub(super) guard: Guard,
    /// Only a named guard has a section, and a budget.
    pub(super) name: Option<String>,
    /// The limits that the code gave it.
    coded: GuardLimits,
    /// The first client to use it. Another may use it too, and leaves its limits alone.
    owner: Arc<OnceLock<u64>>,
    for_verifying: Arc<EighthOfGuard>,
}

impl SharedGuard {
    pub(crate) fn unnamed(coded: GuardLimits) -> Result<Self, Error> {
        Ok(Self::new(coded.checked()?, None, coded))
    }

    fn new(settings: GuardSettings, name: Option<String>, coded: GuardLimits) -> Self {
        let guard = Guard::new(settings);
        let for_verifying = Arc::new(EighthOfGuard::new(guard.clone()));
        Self { guard, name, coded, owner: Arc::default(), for_verifying }
    }

    pub(crate) fn guard(&self) -> &Guard {
        &self.guard
    }

    /// The part of it that all its keyspaces together may use to verify hits.
    pub(crate) fn for_verifying(&self) -> &EighthOfGuard {
        &self.for_verifying
    }

    pub(super) fn limits(&self, sections: &Sections) -> GuardLimits {
        limits_of(self.name.as_deref(), self.coded, sections)
    }
}

fn limits_of(name: Option<&str>, mut limits: GuardLimits, sections: &Sections) -> GuardLimits {
    name.and_then(|name| sections.guards.get(name)).inspect(|section| section.apply(&mut limits));
    limits
}

/// A client's named guards.
pub(super) struct NamedGuards {
    /// Stands for the client.
    id: u64,
    built: BTreeMap<String, SharedGuard>,
    /// `None` for a client without Redis, which is a fleet of one.
    fleet: Option<Arc<Fleet>>,
}

impl NamedGuards {
    pub(super) fn new(fleet: Option<Arc<Fleet>>) -> Self {
        Self { id: unique_id(), built: BTreeMap::new(), fleet }
    }

    /// Makes the client the owner of a guard, named or not, unless another is. Says whether it is.
    pub(super) fn claim(&self, guard: &SharedGuard) -> bool {
        *guard.owner.get_or_init(|| self.id) == self.id
    }

    pub(super) fn all(&self) -> &BTreeMap<String, SharedGuard> {
        &self.built
    }

    /// Builds the guard of this name, or returns the one that was built with the same limits.
    pub(super) fn build(
        &mut self,
        name: &str,
        coded: GuardLimits,
        sections: &Sections,
    ) -> Result<SharedGuard, Error> {
        let limits = limits_of(Some(name), coded, sections);
        if let Some(built) = self.built.get(name) {
            let differs =
                Error::new(ErrorKind::Config, "it was built already, with other settings");
            let same = built.limits(sections) == limits;
            return same.then(|| built.clone()).ok_or_else(|| differs.within("guard", name));
        }
        let settings = limits.checked().map_err(|error| error.within("guard", name))?;
        let shared = SharedGuard::new(settings, Some(name.into()), coded);
        self.claim(&shared);
        self.adjust(&shared, settings, limits.fleet_concurrent_loads);
        self.built.insert(name.into(), shared.clone());
        Ok(shared)
    }

    /// The guard that a keyspace's section names.
    pub(super) fn find(&mut self, name: &str, sections: &Sections) -> Result<SharedGuard, Error> {
        match self.built.get(name) {
            Some(guard) => Ok(guard.clone()),
            None if sections.guards.contains_key(name) => {
                self.build(name, GuardLimits::default(), sections)
            }
            None => {
                let problem = format!("is `{name}`, but there is no section `guards.{name}`");
                Err(Error::setting("guard", problem))
            }
        }
    }

    /// Gives a guard, named or not, its limits.
    pub(super) fn adjust(
        &self,
        shared: &SharedGuard,
        settings: GuardSettings,
        budget: Option<usize>,
    ) {
        let SharedGuard { guard, name, .. } = shared;
        guard.reconfigure(settings);
        match (name.as_ref().zip(budget.and_then(NonZeroUsize::new)), &self.fleet) {
            (Some((name, budget)), Some(fleet)) => fleet.set_budget(name_of(name), guard, budget),
            (Some((_, calls)), None) => guard.set_share(Share { calls, members: 1 }),
            (None, _) => {}
        }
    }
}
