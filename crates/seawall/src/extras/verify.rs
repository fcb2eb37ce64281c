//! Verifying sampled hits, with what the origin guard has to spare: a look in the cache, a load that
//! is not stored, and a comparison of the two.

use std::collections::{HashSet, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use seawall_l1::KeyId;
use seawall_policy::Purpose;
use seawall_resilience::{BreakerState, QuotaPermit, deadline_after};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::suspects::{Comparison, Suspects};
use crate::env::NextRun;
use crate::key::AnyKey;
use crate::read::Launcher;
use crate::settings::SharedGuard;

const MAX_SAMPLES: usize = 256;
/// The least time between two runs, and so between two looks at a guard that has no room.
const TICK: Duration = Duration::from_millis(10);

pub(crate) struct Verifier {
    launcher: Arc<Launcher>,
    suspects: Arc<Suspects>,
    guard: SharedGuard,
    queue: Mutex<Queue>,
    warning: Once,
}

#[derive(Default)]
struct Queue {
    /// Hits that wait to be verified.
    samples: VecDeque<(AnyKey, KeyId)>,
    /// Their keys, and those of the verifications that are running.
    busy: HashSet<KeyId>,
}

impl Verifier {
    pub(crate) fn start(
        launcher: Arc<Launcher>,
        suspects: Arc<Suspects>,
        guard: SharedGuard,
        stop: &CancellationToken,
    ) -> Arc<Self> {
        let (queue, warning) = (Mutex::default(), Once::new());
        let verifier = Arc::new(Self { launcher, suspects, guard, queue, warning });
        verifier.suspects.timer().start(&verifier, stop, Self::start_due);
        verifier
    }

    /// Asks for a hit's entry to be verified, unless too many wait already.
    pub(crate) fn sample(&self, key: AnyKey) {
        let (id, Queue { samples, busy }) = (key.id(), &mut *self.queue.lock());
        if samples.len() < MAX_SAMPLES && !self.suspects.contains(&id) && busy.insert(id.clone()) {
            samples.push_back((key, id));
            self.suspects.timer().wake();
        }
    }

    async fn start_due(self: Arc<Self>) -> NextRun {
        let env = &self.launcher.context().env;
        while let Some((key, id, permit)) = self.next() {
            let this = Arc::clone(&self);
            env.spawn(async move {
                // A comparison that panics gives no verdict.
                let _ = AssertUnwindSafe(this.verify(&key, &id)).catch_unwind().await;
                this.queue.lock().busy.remove(&id);
                drop(permit);
            });
        }
        sleep(TICK).await;
        let next_suspect = self.suspects.tidy().map(|moment| env.instant_of(moment));
        if self.queue.lock().samples.is_empty() {
            next_suspect
        } else {
            Some(deadline_after(Duration::ZERO))
        }
    }

    /// The next key to verify, if there is one and the guard has room for its load.
    fn next(&self) -> Option<(AnyKey, KeyId, QuotaPermit)> {
        let Queue { samples, busy } = &mut *self.queue.lock();
        let suspect = self.suspects.next_due(|id| !busy.contains(id));
        if !self.launcher.context().functions.can_load() || suspect.is_none() && samples.is_empty()
        {
            return None;
        }
        let permit = self.find_room()?;
        let (key, id) = suspect.or_else(|| samples.pop_front())?;
        busy.insert(id.clone());
        Some((key, id, permit))
    }

    /// A load that has begun keeps its permit, so half of them are left for reads that may come.
    fn find_room(&self) -> Option<QuotaPermit> {
        let (context, quota) = (self.launcher.context(), self.guard.for_verifying());
        let partition = context.settings().max_loads_per_partition.unwrap_or(usize::MAX);
        let (now, taken) = (self.guard.guard().snapshot(), quota.taken());
        if now.limit_on_demand.min(partition) == 1 {
            let keyspace = &context.name;
            self.warning.call_once(|| {
                tracing::warn!(keyspace, "`verify` waits while the limit on loads is 1")
            });
        }
        let is_idle = now.waiting == 0
            && now.running + taken < now.limit_on_demand / 2
            && taken < partition / 2;
        (is_idle && now.breaker == BreakerState::Closed).then(|| quota.take())?
    }

    async fn verify(&self, key: &AnyKey, id: &[u8]) {
        let cached = self.launcher.look_up_in_background(key, id, Purpose::Verify).await;
        let cached_at = self.launcher.context().env.now();
        // A stale value is allowed to differ, so there is nothing to verify in it.
        let cached = cached.filter(|it| cached_at < it.entry.life.fresh_until);
        self.suspects.note_second_look(id, cached.is_some());
        if let Some(cached) = &cached
            && let Some((loaded, inputs)) = self.launcher.load_uncached(key).await
        {
            let loaded = &loaded.entry.value;
            self.suspects.compare(Comparison { key, id, cached, cached_at, loaded, inputs });
        }
    }
}
