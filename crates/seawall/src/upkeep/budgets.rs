//! One budget of loads for all instances, which follows their demand.
//!
//! Each instance reports what it uses and wants once a second, and sooner when a load finds no permit.
//! Redis answers with its share, which `scripts/members.lua` works out. No load waits for Redis: an
//! instance always has one permit, and while Redis is away it takes a share that needs no agreement.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use seawall_resilience::{Demand, Guard, Share};
use tokio::time::Instant;

use crate::backend::{Allotment, Claim, L2};
use crate::env::{Env, NextRun, Timer};
use crate::key::name_of;
use crate::log::ChangeLog;
use crate::settings::Budgets;

const EVERY: Duration = Duration::from_secs(1);
/// The least time between two check-ins. It grows with the fleet, which thus makes about 200 a second at
/// most.
const LEAST_PAUSE: Duration = Duration::from_millis(50);
const PAUSE_PER_MEMBER: Duration = Duration::from_millis(5);
/// An instance asks for room for its latest peak until so long after it.
const PEAK_LASTS: Duration = Duration::from_secs(2);
/// Without Redis, an instance that cannot tell how many others have traffic assumes so many in all.
const ASSUMED_MEMBERS: usize = 4;

/// A client's guards that have a budget for the fleet.
pub(crate) struct FleetBudgets {
    this: Weak<Self>,
    env: Arc<Env>,
    l2: L2,
    log: Arc<ChangeLog>,
    /// By the guards' escaped names. `None` once the instance has checked out.
    memberships: Mutex<Option<BTreeMap<Arc<str>, Membership>>>,
    /// Held during a check-in, so that none follows the check-out.
    checking_in: tokio::sync::Mutex<()>,
    timer: Timer,
    /// The next check-in may be brought forward to this time.
    earliest: Mutex<Instant>,
    is_brought_forward: AtomicBool,
}

struct Membership {
    guard: Guard,
    budget: NonZeroUsize,
    /// The last answer that it had from a complete list of members, or from any if it has had none such.
    allotment: Option<Allotment>,
    peak: (usize, Instant),
}

impl FleetBudgets {
    pub(crate) fn start(env: Arc<Env>, l2: L2, log: Arc<ChangeLog>) -> Arc<Self> {
        let budgets = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            timer: env.timers().timer(),
            env,
            l2,
            log,
            memberships: Mutex::new(Some(BTreeMap::new())),
            checking_in: tokio::sync::Mutex::default(),
            earliest: Mutex::new(Instant::now()),
            is_brought_forward: false.into(),
        });
        budgets.timer.start(&budgets, budgets.env.stop(), Self::check_in);
        budgets
    }

    async fn check_in(self: Arc<Self>) -> NextRun {
        let (_checking_in, began) = (self.checking_in.lock().await, Instant::now());
        let is_serving = self.log.is_member();
        let claims = Vec::from_iter(
            self.memberships
                .lock()
                .as_mut()?
                .iter_mut()
                .map(|(name, it)| (Arc::clone(name), it.claim(is_serving))),
        );
        let check_in = async |(name, claim): &(Arc<str>, Claim)| {
            let allotment = self.l2.memberships().check_in(name, claim).await.ok();
            self.memberships.lock().as_mut()?.get_mut(name)?.take(allotment);
            allotment
        };
        let allotments = join_all(claims.iter().map(check_in)).await;
        let pause = |(allotment, (_, claim)): (Option<Allotment>, &(_, Claim))| match allotment {
            // An instance that holds nothing must be able to ask at once.
            Some(Allotment { share: 0, .. }) if claim.wants == 0 => LEAST_PAUSE,
            Some(allotment) => {
                (PAUSE_PER_MEMBER * allotment.members as u32).clamp(LEAST_PAUSE, EVERY)
            }
            None => EVERY,
        };
        let earliest =
            began + allotments.into_iter().zip(&claims).map(pause).min().unwrap_or_default();
        *self.earliest.lock() = earliest;
        self.is_brought_forward.store(false, SeqCst);
        let memberships = self.memberships.lock();
        let all = memberships.as_ref().filter(|all| !all.is_empty())?;
        let has_queue = all.values().any(|it| it.guard.snapshot().waiting > 0);
        Some(if has_queue { earliest } else { self.env.timers().next_tick(EVERY) })
    }

    fn check_in_soon(&self) {
        if !self.is_brought_forward.load(SeqCst) && !self.is_brought_forward.swap(true, SeqCst) {
            self.timer.wake_at(*self.earliest.lock());
        }
    }

    /// Gives up all shares but one permit each, so that reads which are queued still get their loads. If
    /// that fails, the others take the shares over a few seconds later.
    pub(super) async fn check_out(&self) {
        let all = self.memberships.lock().take().unwrap_or_default();
        all.values().for_each(|own| own.guard.set_share(share_of(1, 1, 0)));
        let _checking_in = self.checking_in.lock().await;
        let check_out = async |(name, own): (&Arc<str>, &Membership)| {
            let (budget, running) = (own.budget.get(), own.guard.snapshot().running);
            let claim = Claim { budget, running, used: running, ..Claim::default() };
            match running {
                0 => self.l2.memberships().check_out(name).await,
                // It holds what its last loads use, until it is found silent.
                _ => self.l2.memberships().check_in(name, &claim).await.map(drop),
            }
        };
        join_all(all.iter().map(check_out)).await;
    }
}

impl Budgets for FleetBudgets {
    fn set_budget(&self, guard_name: &str, guard: &Guard, budget: NonZeroUsize) {
        let (mut memberships, name) = (self.memberships.lock(), name_of(guard_name));
        if let Some(known) = memberships.as_mut().and_then(|all| all.get_mut(&name)) {
            known.budget = budget;
            return;
        }
        guard.set_share(share_of(1, budget.get() / ASSUMED_MEMBERS, 0));
        let this = self.this.clone();
        guard.on_wait(move || this.upgrade().iter().for_each(|budgets| budgets.check_in_soon()));
        if let Some(all) = &mut *memberships {
            let peak = (0, Instant::now());
            all.insert(name, Membership { guard: guard.clone(), budget, allotment: None, peak });
            self.timer.wake();
        }
    }
}

impl Membership {
    fn claim(&mut self, is_serving: bool) -> Claim {
        let Demand { running, waiting, mean_running, mean, peak } = self.guard.take_demand();
        if peak >= self.peak.0 || self.peak.1.elapsed() >= PEAK_LASTS {
            self.peak = (peak, Instant::now());
        }
        let most = self.guard.settings().max_concurrent.get();
        let needs = (mean.ceil() as usize).max(if waiting > 0 { running + waiting } else { 0 });
        Claim {
            budget: self.budget.get(),
            running,
            most_if_young: self.share_without_redis(),
            used: mean_running.ceil() as usize,
            needs: needs.min(most),
            wants: (self.peak.0 + self.peak.0.div_ceil(2)).min(most),
            is_serving: is_serving || peak > 0,
        }
    }

    /// `None` if the check-in has failed.
    fn take(&mut self, allotment: Option<Allotment>) {
        let is_complete = |it: Allotment| !it.is_young;
        if allotment.is_some_and(is_complete) || !self.allotment.is_some_and(is_complete) {
            self.allotment = allotment.or(self.allotment);
        }
        let (fair, members) =
            (self.share_without_redis(), allotment.or(self.allotment).map_or(0, |it| it.members));
        self.guard.set_share(share_of(allotment.map_or(fair, |it| it.share), fair, members));
    }

    /// Half of its last share, and an even part of all that the others' halves leave. If every instance
    /// loses Redis, these add up to the budget, and yet the busy ones keep more than the rest.
    fn share_without_redis(&self) -> usize {
        let (budget, assumed) =
            (self.budget.get(), Allotment { members: ASSUMED_MEMBERS, ..Allotment::default() });
        let Allotment { share, members, serving, held, is_young } =
            self.allotment.unwrap_or(assumed);
        let among = match serving {
            _ if is_young => members.max(ASSUMED_MEMBERS),
            0 => members.max(1),
            _ => serving.max(members.min(ASSUMED_MEMBERS)),
        };
        (share * among).saturating_add(budget.saturating_mul(2).saturating_sub(held)) / (2 * among)
    }
}

fn share_of(calls: usize, fair_calls: usize, members: usize) -> Share {
    let [calls, fair_calls] =
        [calls, fair_calls].map(|it| NonZeroUsize::new(it).unwrap_or(NonZeroUsize::MIN));
    Share { calls, fair_calls, members }
}
