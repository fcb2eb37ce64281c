//! One budget of loads for all instances.
//!
//! Each instance checks in with a guard's members once a second, and limits its guard to the budget
//! divided by their number. No load waits for Redis, and while Redis is away the last share stands.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use seawall_resilience::{Guard, Share};

use crate::backend::{L2, Members};
use crate::env::Timer;
use crate::key::name_of;
use crate::settings::Budgets;

/// After a flush or an outage the fleet looks small until everyone has reconnected and checked in.
const MEMBERS_ARE_NEW_FOR: Duration = Duration::from_secs(5);
/// A share rises only to what this many check-ins in a row have allowed. By the last of them, the
/// others have seen this instance and made room.
const CHECK_INS_TO_RISE: usize = 3;

/// A client's guards that have a budget for the fleet.
pub(crate) struct FleetBudgets {
    /// By the guards' escaped names. `None` once the instance has checked out.
    memberships: Mutex<Option<BTreeMap<Arc<str>, Membership>>>,
    check_in: Timer,
}

struct Membership {
    guard: Guard,
    budget: NonZeroUsize,
    share: NonZeroUsize,
    /// The budget divided by the members, at the latest check-ins without a failure between them.
    fair_shares: VecDeque<NonZeroUsize>,
}

impl FleetBudgets {
    /// `check_in` is the timer of the job that calls [`check_in`](Self::check_in).
    pub(crate) fn new(check_in: Timer) -> Self {
        Self { memberships: Mutex::new(Some(BTreeMap::new())), check_in }
    }

    pub(super) fn timer(&self) -> &Timer {
        &self.check_in
    }

    pub(super) async fn check_in(&self, l2: &L2) {
        let names =
            Vec::from_iter(self.memberships.lock().iter().flat_map(|all| all.keys().cloned()));
        let check_in = async |name: &Arc<str>| {
            let members = l2.memberships().check_in(name).await;
            if let Some(own) = self.memberships.lock().as_mut().and_then(|all| all.get_mut(name)) {
                own.note(members.ok());
            }
        };
        join_all(names.iter().map(check_in)).await;
    }

    /// Gives up all shares but one permit each, so that reads which are queued still get their loads.
    /// Returns the guards' names.
    pub(super) fn give_up(&self) -> Vec<Arc<str>> {
        let all = self.memberships.lock().take().unwrap_or_default();
        let last = Share { calls: NonZeroUsize::MIN, members: 0 };
        all.values().for_each(|own| own.guard.set_share(last));
        all.into_keys().collect()
    }
}

impl Budgets for FleetBudgets {
    /// A guard that is new has one permit until the others have made room.
    fn set_budget(&self, guard_name: &str, guard: &Guard, budget: NonZeroUsize) {
        let mut memberships = self.memberships.lock();
        // Check-ins count as seconds, so only the first guard may bring one forward.
        if memberships.as_ref().is_some_and(BTreeMap::is_empty) {
            self.check_in.wake();
        }
        let (name, share) = (name_of(guard_name), NonZeroUsize::MIN);
        if let Some(known) = memberships.as_mut().and_then(|all| all.get_mut(&name)) {
            known.budget = budget;
            return;
        }
        guard.set_share(Share { calls: share, members: 0 });
        if let Some(all) = &mut *memberships {
            let fair_shares = VecDeque::new();
            all.insert(name, Membership { guard: guard.clone(), budget, share, fair_shares });
        }
    }
}

impl Membership {
    /// A share falls at once, and at most doubles with each check-in.
    fn note(&mut self, members: Option<Members>) {
        let Some(Members { count, age }) = members else { return self.fair_shares.clear() };
        let members = count.max(1) as usize;
        let fair = NonZeroUsize::new(self.budget.get() / members).unwrap_or(NonZeroUsize::MIN);
        self.fair_shares.truncate(CHECK_INS_TO_RISE - 1);
        self.fair_shares.push_front(fair);
        if age >= MEMBERS_ARE_NEW_FOR && self.fair_shares.len() == CHECK_INS_TO_RISE {
            let doubled = self.share.saturating_add(self.share.get());
            self.share = self.fair_shares.iter().fold(doubled, |least, fair| least.min(*fair));
        }
        self.share = self.share.min(fair).min(self.guard.settings().max_concurrent);
        self.guard.set_share(Share { calls: self.share, members });
    }
}
