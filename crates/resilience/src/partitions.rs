//! A breaker and a cap on concurrent calls for each tenant of a [`Guard`].
//!
//! A call waits for a place in its partition first, so a slow tenant's calls queue there and not in
//! the guard. If the partition is troubled, it then waits for a place among all such. A partition exists only while it has calls or a recent failure, so tenants that are
//! well cost no memory.

mod places;
mod troubled;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use self::places::{Place, Places};
use self::troubled::Troubled;
pub use self::troubled::TroubledCap;
use crate::breaker::{Breaker, Ending, Pass};
use crate::{BreakerSettings, BreakerState, Guard, Permit, Priority, Refusal, Verdict};

/// How many partitions with a recent failure are remembered. The one that was asked for longest ago
/// goes first.
const MAX_FAILING: usize = 16_384;
/// An open breaker that nobody asks for is forgotten this long after its pause has ended.
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// The partitions of one keyspace, by the hashes of their names. Clones share them.
#[derive(Clone)]
pub struct Partitions(Arc<Table>);

struct Table {
    guard: Guard,
    max_concurrent: NonZeroUsize,
    /// Room for the calls that wait for a place in any partition: as much as the guard has.
    waiters: Semaphore,
    in_use: Mutex<HashMap<u64, Weak<State>>>,
    /// Keeps those partitions alive, in the order in which they were last asked for.
    failing: Mutex<LinkedHashMap<u64, Failing>>,
    troubled: Troubled,
    cap: TroubledCap,
}

struct Failing {
    state: Arc<State>,
    failed_at: Instant,
    asked_at: Instant,
}

struct State {
    id: u64,
    table: Weak<Table>,
    places: Places,
    breaker: Option<Mutex<Breaker>>,
}

/// The right to make one call for a partition. Dropping it gives its breaker no verdict.
#[must_use = "dropping a permit frees its place"]
pub struct PartitionPermit {
    state: Arc<State>,
    pass: Pass,
    ending: Option<Ending>,
    began: Instant,
    _places: (Place, Option<Permit>),
}

impl Partitions {
    /// Each has `max_concurrent` places, and a breaker with the guard's settings. Those that were lately
    /// slow or failing share a quarter of the guard, or `max_concurrent` if that is more.
    pub fn new(cap: TroubledCap, max_concurrent: Option<NonZeroUsize>) -> Self {
        let (guard, max_waiters) = (cap.guard().clone(), cap.guard().settings().max_waiters);
        max_concurrent.into_iter().for_each(|places| cap.leave_room_for(places));
        Self(Arc::new(Table {
            guard,
            max_concurrent: max_concurrent.unwrap_or(NonZeroUsize::MAX),
            waiters: Semaphore::new(max_waiters),
            troubled: Troubled::default(),
            cap,
            in_use: Mutex::default(),
            failing: Mutex::default(),
        }))
    }

    /// For when the guard's breaker has new settings, which a partition takes up once it is idle.
    pub fn forget_failures(&self) {
        self.0.failing.lock().clear();
    }

    /// How many calls one partition may run at once.
    pub fn max_concurrent(&self) -> NonZeroUsize {
        self.0.max_concurrent
    }

    /// Whether the partition's breaker would refuse a call now.
    pub fn is_refusing(&self, id: u64, priority: &Priority) -> bool {
        self.0.ask_for_failing(id).is_some_and(|state| state.refuses(priority))
    }

    /// How many partitions have a breaker that is not closed.
    pub fn open(&self) -> usize {
        let mut failing = self.0.failing.lock();
        self.0.forget_idle(&mut failing);
        failing.values().filter(|it| it.state.breaker_state() != BreakerState::Closed).count()
    }

    /// As [`Guard::try_acquire`], for the partition and the guard together.
    pub fn try_acquire(
        &self,
        id: u64,
        priority: &Priority,
    ) -> Result<(Permit, PartitionPermit), Refusal> {
        let state = self.state(id, priority)?;
        let place = state.places.try_take(priority).ok_or(Refusal::NoPermitInTime)?;
        let shared_place =
            self.0.shared_cap(id, priority).map(|it| it.try_acquire(priority)).transpose()?;
        let permit = self.0.guard.try_acquire(priority)?.for_partition(id);
        Ok((permit, state.admit((place, shared_place), priority)?))
    }

    /// As [`Guard::acquire`], for the partition and then the guard. Unless `queues`, a call that
    /// finds its partition full is refused at once.
    pub async fn acquire(
        &self,
        id: u64,
        priority: Priority,
        deadline: Instant,
        queues: bool,
    ) -> Result<(Permit, PartitionPermit), Refusal> {
        let state = self.state(id, &priority)?;
        let place = match state.places.try_take(&priority) {
            Some(place) => place,
            None if queues => {
                let _waiting = self.0.waiters.try_acquire().map_err(|_| Refusal::QueueFull)?;
                state.places.take(&priority, deadline).await?
            }
            None => return Err(Refusal::NoPermitInTime),
        };
        let shared_place = match self.0.shared_cap(id, &priority) {
            Some(cap) if queues => Some(cap.acquire(priority.clone(), deadline).await?),
            Some(cap) => Some(cap.try_acquire(&priority)?),
            None => None,
        };
        if state.refuses(&priority) {
            return Err(Refusal::BreakerOpen);
        }
        let permit = self.0.guard.acquire(priority.clone(), deadline).await?;
        Ok((permit.for_partition(id), state.admit((place, shared_place), &priority)?))
    }

    /// The partition, unless its breaker refuses.
    fn state(&self, id: u64, priority: &Priority) -> Result<Arc<State>, Refusal> {
        if self.is_refusing(id, priority) {
            return Err(Refusal::BreakerOpen);
        }
        let mut in_use = self.0.in_use.lock();
        Ok(in_use.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let state = Arc::new(State {
                id,
                table: Arc::downgrade(&self.0),
                places: Places::new(self.0.max_concurrent),
                breaker: self.0.breaker().map(|settings| Mutex::new(Breaker::unlogged(settings))),
            });
            in_use.insert(id, Arc::downgrade(&state));
            state
        }))
    }
}

/// `failing` may be held while `in_use` or a breaker is locked, and never the other way round.
impl Table {
    fn breaker(&self) -> Option<BreakerSettings> {
        self.guard.settings().breaker
    }

    /// A nested call does not wait for it, since its places may be held by calls that wait for the lender.
    fn shared_cap(&self, id: u64, priority: &Priority) -> Option<&Guard> {
        let is_capped = !matches!(priority, Priority::Nested(_)) && self.troubled.has(id);
        is_capped.then(|| self.cap.places())
    }

    fn ask_for_failing(&self, id: u64) -> Option<Arc<State>> {
        let (window, mut failing) = (self.breaker()?.window, self.failing.lock());
        self.forget_idle(&mut failing);
        let found = failing.to_back(&id)?;
        found.asked_at = Instant::now();
        if found.failed_at.elapsed() < window || found.state.breaker_state() != BreakerState::Closed
        {
            return Some(Arc::clone(&found.state));
        }
        failing.remove(&id);
        None
    }

    fn note_failure(&self, state: &Arc<State>) {
        if self.breaker().is_none() {
            return;
        }
        let (now, mut failing) = (Instant::now(), self.failing.lock());
        failing
            .insert(state.id, Failing { state: Arc::clone(state), failed_at: now, asked_at: now });
        if failing.len() > MAX_FAILING {
            failing.pop_front();
        }
    }

    fn forget_idle(&self, failing: &mut LinkedHashMap<u64, Failing>) {
        let Some(BreakerSettings { window, open_for, .. }) = self.breaker() else { return };
        let idle = window.max(open_for).saturating_add(FORGET_AFTER);
        while failing.front().is_some_and(|(_, oldest)| oldest.asked_at.elapsed() > idle) {
            failing.pop_front();
        }
    }
}

impl State {
    fn breaker_state(&self) -> BreakerState {
        self.breaker.as_ref().map_or(BreakerState::Closed, |breaker| breaker.lock().state())
    }

    fn refuses(&self, priority: &Priority) -> bool {
        self.breaker.as_ref().is_some_and(|breaker| refuses(&breaker.lock(), priority))
    }

    fn admit(
        self: Arc<Self>,
        places: (Place, Option<Permit>),
        priority: &Priority,
    ) -> Result<PartitionPermit, Refusal> {
        let pass = match self.breaker.as_ref().map(Mutex::lock) {
            Some(breaker) if refuses(&breaker, priority) => return Err(Refusal::BreakerOpen),
            Some(mut breaker) => breaker.admit(),
            None => Pass::default(),
        };
        Ok(PartitionPermit {
            state: self,
            pass,
            ending: None,
            began: Instant::now(),
            _places: places,
        })
    }
}

/// A nested call passes a half-open breaker, because the probe may be waiting for it.
fn refuses(breaker: &Breaker, priority: &Priority) -> bool {
    match priority {
        Priority::Nested(_) => breaker.state() == BreakerState::Open,
        _ => breaker.refuses(None),
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let Some(table) = self.table.upgrade() else { return };
        let mut in_use = table.in_use.lock();
        // Another thread may have put a new one in its place already.
        if in_use.get(&self.id).is_some_and(|state| state.strong_count() == 0) {
            in_use.remove(&self.id);
        }
    }
}

impl PartitionPermit {
    /// The hash of its partition's name.
    pub fn partition(&self) -> u64 {
        self.state.id
    }

    /// Whether other calls of its partition have failed lately.
    pub fn is_failing(&self) -> bool {
        self.state
            .table
            .upgrade()
            .is_some_and(|table| table.ask_for_failing(self.state.id).is_some())
    }

    /// As [`Permit::finish`].
    pub fn finish(mut self, verdict: Verdict, subject: u64) {
        self.ending = Some(Ending { verdict, subject });
    }
}

impl Drop for PartitionPermit {
    fn drop(&mut self) {
        let State { id, table, breaker, .. } = &*self.state;
        breaker.iter().for_each(|breaker| breaker.lock().finish(self.pass, self.ending));
        let (Some(Ending { verdict, .. }), Some(table)) = (self.ending, table.upgrade()) else {
            return;
        };
        if verdict != Verdict::Succeeded {
            table.note_failure(&self.state);
        }
        match table.guard.snapshot().breaker {
            BreakerState::Closed => table.troubled.note(*id, verdict, self.began.elapsed()),
            // The service is to blame, and all its tenants will be well together.
            BreakerState::Open | BreakerState::HalfOpen => table.troubled.forget_all(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::GuardSettings;

    #[tokio::test(start_paused = true)]
    async fn a_million_tenants_take_bounded_memory_and_a_dead_one_that_is_asked_for_stays_open() {
        let breaker =
            BreakerSettings { open_for: Duration::from_secs(30), ..BreakerSettings::default() };
        let (max_concurrent, breaker) = (NonZeroUsize::MIN, Some(breaker));
        let settings = GuardSettings {
            max_concurrent,
            max_waiters: 0,
            rate: None,
            breaker,
            target_latency: None,
        };
        let partitions =
            Partitions::new(TroubledCap::new(Guard::new(settings)), Some(NonZeroUsize::MIN));
        let call = |id| partitions.try_acquire(id, &Priority::Caller).map(|(_, permit)| permit);
        (0..30).for_each(|key| call(0).unwrap().finish(Verdict::Failed, key));

        for tenant in 1..=1_000_000 {
            match tenant % 10 {
                0 => call(tenant).unwrap().finish(Verdict::Failed, 0),
                _ => call(tenant).unwrap().finish(Verdict::Succeeded, 0),
            }
            if tenant % 100_000 == 0 {
                assert_eq!(call(0).err(), Some(Refusal::BreakerOpen));
            }
        }
        assert_eq!(partitions.open(), 1);
        assert_eq!(partitions.0.in_use.lock().len(), MAX_FAILING);

        tokio::time::advance(Duration::from_secs(91)).await;
        assert_eq!(partitions.open(), 0);
        assert!(partitions.0.in_use.lock().is_empty());
    }
}
