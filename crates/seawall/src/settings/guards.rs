//! A client's guards, and where their limits come from.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock, Weak};

use seawall_invalidation::unique_id;
use seawall_resilience::{Guard, LowPriorityQuota, Share, TroubledCap};

use super::canaries::{Canaries, CanaryKeyspace};
use super::table::Layer;
use super::{GuardLimits, Sections};
use crate::error::require;
use crate::{Error, ErrorKind};

/// Divides the budgets of guards among the instances.
pub(crate) trait Budgets: Send + Sync {
    fn set_budget(&self, guard_name: &str, guard: &Guard, budget: NonZeroUsize);
}

/// A user's `is_origin_failure`.
#[derive(Clone)]
pub(crate) struct IsFailure(pub(crate) Arc<dyn Fn(&LoaderError) -> bool + Send + Sync>);

type LoaderError = dyn StdError + Send + Sync;

impl fmt::Debug for IsFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("IsFailure")
    }
}

/// What a guard is called, which says where in a configuration its limits are.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum GuardName {
    /// It is from `Client::guard`, and has the section `guards.NAME`. Only it can have a budget.
    Shared(String),
    /// It is that of a keyspace which shares none, and has that keyspace's section.
    OfKeyspace(String),
    /// It is from `OriginGuard::builder`, and has no section.
    None,
}

/// A guard, as its keyspaces and its handles hold it. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct SharedGuard(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    guard: Guard,
    name: GuardName,
    /// The limits that the code gave it.
    coded: GuardLimits,
    /// The first client to use it. Another may use it too, and leaves its limits alone.
    owner: OnceLock<u64>,
    is_origin_failure: OnceLock<IsFailure>,
    canaries: Canaries,
    for_troubled_partitions: TroubledCap,
    for_verifying: LowPriorityQuota,
    for_unknown_keys: LowPriorityQuota,
}

impl SharedGuard {
    pub(crate) fn unnamed(coded: GuardLimits) -> Result<Self, Error> {
        Self::new(GuardName::None, coded, &Sections::default())
    }

    pub(super) fn new(
        name: GuardName,
        coded: GuardLimits,
        sections: &Sections,
    ) -> Result<Self, Error> {
        let guard = Guard::new(name.limits(coded, sections)?.checked()?);
        Ok(Self(Arc::new(Parts {
            for_verifying: LowPriorityQuota::new(guard.clone()),
            for_unknown_keys: LowPriorityQuota::new(guard.clone()),
            name,
            coded,
            owner: OnceLock::new(),
            is_origin_failure: OnceLock::new(),
            canaries: Canaries::default(),
            for_troubled_partitions: TroubledCap::new(guard.clone()),
            guard,
        })))
    }

    pub(crate) fn guard(&self) -> &Guard {
        &self.0.guard
    }

    /// The first function that it is given stays.
    pub(crate) fn set_is_origin_failure(&self, is_failure: IsFailure) {
        self.0.is_origin_failure.get_or_init(|| is_failure);
    }

    pub(crate) fn is_origin_failure(&self) -> Option<&IsFailure> {
        self.0.is_origin_failure.get()
    }

    pub(crate) fn add_keyspace(&self, keyspace: Weak<dyn CanaryKeyspace>) {
        self.0.canaries.add(keyspace);
    }

    /// To be called when a load has failed.
    pub(crate) fn send_canary_if_wanted(&self) {
        self.0.canaries.send_if_wanted(self.guard());
    }

    /// The part of it that all its keyspaces together may use to verify hits.
    pub(crate) fn for_verifying(&self) -> &LowPriorityQuota {
        &self.0.for_verifying
    }

    /// The same, for keys that a Bloom filter does not know while Redis is away.
    pub(crate) fn for_unknown_keys(&self) -> &LowPriorityQuota {
        &self.0.for_unknown_keys
    }

    /// The same, for partitions that were lately slow or failing.
    pub(crate) fn for_troubled_partitions(&self) -> &TroubledCap {
        &self.0.for_troubled_partitions
    }

    pub(super) fn name(&self) -> &GuardName {
        &self.0.name
    }

    /// The code's limits, under those of its section.
    pub(super) fn limits(&self, sections: &Sections) -> Result<GuardLimits, Error> {
        self.0.name.limits(self.0.coded, sections)
    }

    /// Fails unless it can take these limits while it runs.
    pub(super) fn check_change_to(&self, limits: GuardLimits) -> Result<(), Error> {
        let has_budget = self.guard().snapshot().share.is_some();
        let keeps_it = limits.fleet_concurrent_loads.is_some() == has_budget;
        let problem = "can change while the client runs, but cannot be added or removed";
        require(keeps_it, "fleet_concurrent_loads", problem)?;
        limits.checked().map(drop)
    }
}

impl GuardName {
    pub(super) fn limits(
        &self,
        mut limits: GuardLimits,
        sections: &Sections,
    ) -> Result<GuardLimits, Error> {
        let section: Option<&dyn Layer<GuardLimits>> = match self {
            Self::Shared(name) => sections.guards.get(name).map(|it| it as _),
            Self::OfKeyspace(name) => sections.keyspaces.get(name).map(|it| it as _),
            Self::None => None,
        };
        section.map_or(Ok(()), |section| section.lay_over(&mut limits))?;
        let may_have_budget = matches!(self, Self::Shared(_));
        require(
            limits.fleet_concurrent_loads.is_none() || may_have_budget,
            "fleet_concurrent_loads",
            "needs a name that the instances share: get the guard from `client.guard(name)`",
        )?;
        Ok(limits)
    }
}

/// The guards that a client has built by name.
pub(super) struct Guards {
    /// Stands for the client.
    id: u64,
    shared: BTreeMap<String, SharedGuard>,
    fleet: Fleet,
}

/// Who shares a guard's budget with this client.
pub(crate) enum Fleet {
    Alone,
    /// They cannot share one.
    OnBus,
    InRedis(Arc<dyn Budgets>),
}

impl Guards {
    pub(super) fn new(fleet: Fleet) -> Self {
        Self { id: unique_id(), shared: BTreeMap::new(), fleet }
    }

    /// Makes the client the owner of a guard, unless another is. Says whether it is.
    pub(super) fn claim(&self, guard: &SharedGuard) -> bool {
        *guard.0.owner.get_or_init(|| self.id) == self.id
    }

    pub(super) fn shared(&self) -> &BTreeMap<String, SharedGuard> {
        &self.shared
    }

    /// Builds the guard of this name, or returns the one that was built with the same limits.
    pub(super) fn build(
        &mut self,
        name: &str,
        coded: GuardLimits,
        sections: &Sections,
    ) -> Result<SharedGuard, Error> {
        let mut build = || {
            sections.guards.check_unambiguous(name, self.shared.keys())?;
            let guard = SharedGuard::new(GuardName::Shared(name.into()), coded, sections)?;
            let limits = guard.limits(sections)?;
            let can_share =
                limits.fleet_concurrent_loads.is_none() || !matches!(self.fleet, Fleet::OnBus);
            require(can_share, "fleet_concurrent_loads", "needs Redis, and this client has a bus")?;
            if let Some(built) = self.shared.get(name) {
                let differs = "it was built already, with other settings";
                let is_same = built.limits(sections)? == limits;
                return is_same
                    .then(|| built.clone())
                    .ok_or(Error::new(ErrorKind::Config, differs));
            }
            self.claim(&guard);
            self.adjust(&guard, limits);
            self.shared.insert(name.into(), guard.clone());
            Ok(guard)
        };
        build().map_err(|error| error.within("guard", name))
    }

    /// The guard that a keyspace's section names.
    pub(super) fn find(&mut self, name: &str, sections: &Sections) -> Result<SharedGuard, Error> {
        match self.shared.get(name) {
            Some(guard) => Ok(guard.clone()),
            None if sections.guards.get(name).is_some() => {
                self.build(name, GuardLimits::default(), sections)
            }
            None => {
                let problem = format!("is `{name}`, but there is no section `guards.{name}`");
                Err(Error::setting("guard", problem))
            }
        }
    }

    /// Gives any guard limits that have been checked.
    pub(super) fn adjust(&self, shared: &SharedGuard, limits: GuardLimits) {
        let Parts { guard, name, .. } = &*shared.0;
        if let Ok(settings) = limits.checked() {
            guard.reconfigure(settings);
        }
        let budget = limits.fleet_concurrent_loads.and_then(NonZeroUsize::new);
        let (GuardName::Shared(name), Some(budget)) = (name, budget) else { return };
        match &self.fleet {
            Fleet::InRedis(budgets) => budgets.set_budget(name, guard, budget),
            Fleet::Alone | Fleet::OnBus => {
                guard.set_share(Share { calls: budget, fair_calls: budget, members: 1 })
            }
        }
    }
}
