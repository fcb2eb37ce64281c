//! Stage 2: the Bloom filter answers for the keys that do not exist.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use seawall_policy::Purpose;
use seawall_resilience::{Rate, Throttle};

use super::flight::Route;
use super::leader::{L2State, Leader};
use super::load::{LoadedRow, Origin};
use super::shared::LookupError;
use crate::filter::{Filter, Presence};
use crate::settings::SharedGuard;
use crate::{Error, ErrorKind};

pub(crate) struct FilterStage {
    filter: Arc<Filter>,
    origin: Arc<Origin>,
    guard: SharedGuard,
    audits: Throttle,
}

impl FilterStage {
    pub(crate) fn new(filter: Arc<Filter>, origin: Arc<Origin>, guard: SharedGuard) -> Self {
        let audits = Throttle::new(Rate { calls: NonZeroU32::MIN, per: Duration::from_secs(1) });
        Self { filter, origin, guard, audits }
    }

    /// Answers the flights whose key does not exist, and returns the rest.
    pub(super) async fn check(&self, leaders: Vec<Leader>) -> Vec<Leader> {
        let (asking, mut passed): (Vec<_>, Vec<_>) = leaders.into_iter().partition(|it| {
            it.is_cached()
                && it.route() == Route::ThroughCache
                && it.old_value().flatten().is_none()
        });
        let keys = Vec::from_iter(asking.iter().map(|it| (it.id(), it.located().is_some())));
        let presences = self.filter.check(&keys, Leader::first_deadline(&asking)).await;
        for (mut leader, presence) in asking.into_iter().zip(presences) {
            passed.extend(match presence {
                Presence::MayExist => Some(leader),
                Presence::Absent => self.reject(leader),
                Presence::Unanswered { timed_out } => {
                    if timed_out {
                        leader.cut_off(LookupError::Failed);
                    }
                    self.limit_unchecked(leader)
                }
            });
        }
        passed
    }

    /// Rejects the key, or once a second loads it all the same, to catch writes that went around us.
    fn reject(&self, mut leader: Leader) -> Option<Leader> {
        if leader.request.is_awaited() && self.audits.admit() {
            leader.request.purpose = Purpose::Audit;
            leader.set_l2(L2State::Uncached);
            return Some(leader);
        }
        leader.reject();
        None
    }

    /// Redis cannot say whether the key exists. If the own bitmap does not know it, it may be new, so
    /// it is never answered "absent". But it must not crowd out the keys that are known to exist.
    fn limit_unchecked(&self, mut leader: Leader) -> Option<Leader> {
        if self.filter.is_unknown_here(leader.id()) {
            leader.request.unchecked_permit = self.guard.for_unknown_keys().take();
            if leader.request.unchecked_permit.is_none() {
                let message = "Redis is away, and keys that the Bloom filter does not know have had their share";
                self.origin.refuse(leader, Error::new(ErrorKind::Overloaded, message));
                return None;
            }
        }
        Some(leader)
    }

    /// An audit that comes this far has found a row that the filter lacks, whose key is then added.
    pub(super) fn finish_audits(&self, rows: &[LoadedRow]) {
        for (leader, _) in rows.iter().filter(|(it, _)| it.request.purpose == Purpose::Audit) {
            self.filter.add_hidden_row(leader.id());
        }
    }
}
