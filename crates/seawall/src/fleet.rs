//! One budget of loads for all instances.
//!
//! Each instance signs a roll in Redis once a second, and limits its guard to the budget divided by
//! the members. No load waits for Redis, and while Redis is away the last share stands.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use seawall_l2_redis::{L2, Roll};
use seawall_resilience::{Guard, Share};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

const SIGN_EVERY: Duration = Duration::from_secs(1);
/// After a flush or an outage the fleet looks small until everyone has reconnected and signed.
const ROLL_IS_NEW_FOR: Duration = Duration::from_secs(5);
/// A share rises only to what this many signings in a row have allowed. By the last of them, the
/// others have seen this instance and made room.
const SIGNINGS_TO_RISE: usize = 3;

/// A client's guards that have a budget for the fleet.
pub(crate) struct Fleet {
    /// Those that `keep_signing` has yet to take up.
    joining: Mutex<Vec<Membership>>,
    joined: Notify,
    /// By the guards' names.
    budgets: Mutex<BTreeMap<Arc<str>, NonZeroUsize>>,
    /// Held while signing, so that no signature follows the signing off. `None` from then on.
    members: tokio::sync::Mutex<Option<Vec<Membership>>>,
}

struct Membership {
    name: Arc<str>,
    guard: Guard,
    share: NonZeroUsize,
    /// The budget divided by the members, at the latest signings without a failure between them.
    fair_shares: VecDeque<NonZeroUsize>,
}

impl Fleet {
    pub(crate) fn new() -> Self {
        let (joining, joined, budgets) = Default::default();
        Self { joining, joined, budgets, members: Some(Vec::new()).into() }
    }

    /// A guard that is new has one permit until the others have made room. The name is escaped.
    pub(crate) fn set_budget(&self, name: Arc<str>, guard: &Guard, budget: NonZeroUsize) {
        if self.budgets.lock().insert(Arc::clone(&name), budget).is_some() {
            return;
        }
        let (share, fair_shares) = (NonZeroUsize::MIN, VecDeque::new());
        guard.set_share(Share { calls: share, members: 0 });
        self.joining.lock().push(Membership { name, guard: guard.clone(), share, fair_shares });
        self.joined.notify_one();
    }

    pub(crate) async fn keep_signing(self: Arc<Self>, l2: L2) {
        self.joined.notified().await;
        loop {
            let (next, mut members) = (Instant::now() + SIGN_EVERY, self.members.lock().await);
            let Some(all) = &mut *members else { return };
            all.append(&mut self.joining.lock());
            let sign = async |member: &mut Membership| {
                let roll = l2.rolls().sign(&member.name).await;
                let budget = self.budgets.lock()[&member.name];
                member.note(roll.ok(), budget);
            };
            join_all(all.iter_mut().map(sign)).await;
            drop(members);
            sleep_until(next).await;
        }
    }

    /// If it fails, the others get this instance's share when the roll drops it.
    pub(crate) async fn sign_off(&self, l2: &L2) {
        let members = self.members.lock().await.take().unwrap_or_default();
        // Reads that are queued in the guard still get their loads.
        let last = Share { calls: NonZeroUsize::MIN, members: 0 };
        members.iter().for_each(|member| member.guard.set_share(last));
        join_all(members.iter().map(|member| l2.rolls().sign_off(&member.name))).await;
    }
}

impl Membership {
    /// A share falls at once, and at most doubles with each signing.
    fn note(&mut self, roll: Option<Roll>, budget: NonZeroUsize) {
        let Some(Roll { members, age }) = roll else { return self.fair_shares.clear() };
        let members = members.max(1) as usize;
        let fair = NonZeroUsize::new(budget.get() / members).unwrap_or(NonZeroUsize::MIN);
        self.fair_shares.truncate(SIGNINGS_TO_RISE - 1);
        self.fair_shares.push_front(fair);
        if age >= ROLL_IS_NEW_FOR && self.fair_shares.len() == SIGNINGS_TO_RISE {
            let doubled = self.share.saturating_add(self.share.get());
            self.share = self.fair_shares.iter().fold(doubled, |least, fair| least.min(*fair));
        }
        self.share = self.share.min(fair).min(self.guard.settings().max_concurrent);
        self.guard.set_share(Share { calls: self.share, members });
    }
}
