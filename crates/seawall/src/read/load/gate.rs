//! What a load must pass: its partition, if the keyspace has them, the origin guard, and the client's
//! ceiling, in that order.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use parking_lot::Mutex;
use seawall_resilience::{
    BreakerSettings, Guard, ParentPermit, PartitionPermit, Partitions, Permit, Priority, Refusal,
    Verdict,
};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::read::ceiling::CeilingPlace;
use crate::settings::SharedGuard;

const FEWEST_TURNS: usize = 8;

/// The hash of a partition's name, or `None` in a keyspace without partitions.
pub(in crate::read) type Partition = Option<u64>;

#[derive(Clone)]
pub(crate) struct Gate {
    shared: SharedGuard,
    ceiling: Guard,
    partitions: Partitions,
    /// The guard's, when it was last looked at.
    breaker: Arc<Mutex<Option<BreakerSettings>>>,
}

/// The right to call a loader once. Dropping it gives the breakers no verdict.
pub(in crate::read) struct LoadPermit {
    guard: Permit,
    partition: Option<PartitionPermit>,
    ceiling: Option<Permit>,
}

/// How many of one task's batches go on at once. More would only fill the queues.
/// A slow partition's batches wait for their own turns, and leave the rest to the others.
pub(in crate::read) struct Turns {
    all: Semaphore,
    by_partition: HashMap<u64, Semaphore>,
}

impl Gate {
    pub(crate) fn new(
        shared: SharedGuard,
        ceiling: Guard,
        max_loads_per_partition: Option<usize>,
    ) -> Self {
        let (guard, most) = (shared.guard(), max_loads_per_partition.and_then(NonZeroUsize::new));
        let breaker = Arc::new(Mutex::new(guard.settings().breaker));
        Self {
            partitions: Partitions::new(shared.for_troubled_partitions().clone(), most),
            shared,
            ceiling,
            breaker,
        }
    }

    /// The guard's settings may have changed. The partitions' breakers start afresh with its own.
    pub(crate) fn follow_guard(&self) {
        let breaker = self.guard().settings().breaker;
        if std::mem::replace(&mut *self.breaker.lock(), breaker) != breaker {
            self.partitions.forget_failures();
        }
    }

    pub(crate) fn guard(&self) -> &Guard {
        self.shared.guard()
    }

    pub(in crate::read) fn shared_guard(&self) -> &SharedGuard {
        &self.shared
    }

    pub(crate) fn open_partitions(&self) -> usize {
        self.partitions.open()
    }

    /// Whether a breaker would refuse the load.
    pub(super) fn is_refusing(
        &self,
        partition: Partition,
        priority: impl Fn() -> Priority,
    ) -> bool {
        // A nested load may be the breaker's probe itself, which the guard lets through.
        self.guard().is_refusing() && !matches!(priority(), Priority::Nested(_) | Priority::Urgent)
            || partition.is_some_and(|id| self.partitions.is_refusing(id, &priority()))
    }

    pub(super) fn try_acquire(
        &self,
        partition: Partition,
        priority: &Priority,
    ) -> Result<LoadPermit, Refusal> {
        let permit = match partition {
            Some(id) => self.partitions.try_acquire(id, priority).map(LoadPermit::of_partition),
            None => self.guard().try_acquire(priority).map(LoadPermit::of_guard),
        };
        permit?.under(self.ceiling.try_acquire(priority))
    }

    pub(super) async fn acquire(
        &self,
        partition: Partition,
        priority: Priority,
        deadline: Instant,
        queues_in_partition: bool,
    ) -> Result<LoadPermit, Refusal> {
        let permit = match partition {
            // Boxed, so that a keyspace without partitions does not pay for its state.
            Some(id) => Box::pin(self.partitions.acquire(
                id,
                priority.clone(),
                deadline,
                queues_in_partition,
            ))
            .await
            .map(LoadPermit::of_partition),
            None => {
                self.guard().acquire(priority.clone(), deadline).await.map(LoadPermit::of_guard)
            }
        }?;
        permit.under(self.ceiling.acquire(priority, deadline).await)
    }

    /// Takes the place under the ceiling out of a permit, for the loader to hold.
    pub(super) fn place_of(&self, permit: &mut LoadPermit) -> Arc<CeilingPlace> {
        CeilingPlace::new(self.ceiling.clone(), permit.ceiling.take())
    }

    /// For batches of these partitions.
    pub(super) fn turns(&self, partitions: impl Iterator<Item = u64>) -> Turns {
        let turns = |most: NonZeroUsize| Semaphore::new(most.get().min(Semaphore::MAX_PERMITS));
        // Twice the limit, which may be rising, so that the guard never waits for the next batch.
        let wanted = self.guard().snapshot().limit_on_demand.saturating_mul(2).max(FEWEST_TURNS);
        let most = self
            .guard()
            .settings()
            .max_concurrent
            .min(wanted.try_into().unwrap_or(NonZeroUsize::MIN));
        let by_partition = partitions.map(|id| (id, turns(self.partitions.max_concurrent())));
        Turns { all: turns(most), by_partition: by_partition.collect() }
    }
}

impl LoadPermit {
    fn of_guard(guard: Permit) -> Self {
        Self { guard, partition: None, ceiling: None }
    }

    fn of_partition((guard, partition): (Permit, PartitionPermit)) -> Self {
        Self { guard, partition: Some(partition), ceiling: None }
    }

    fn under(self, ceiling: Result<Permit, Refusal>) -> Result<Self, Refusal> {
        match ceiling {
            Ok(ceiling) => Ok(Self { ceiling: Some(ceiling), ..self }),
            Err(refusal) => {
                self.give_back();
                Err(refusal)
            }
        }
    }

    pub(super) fn as_parent(&self) -> ParentPermit {
        self.guard.as_parent()
    }

    /// For a load that is not made after all.
    pub(in crate::read) fn give_back(self) {
        self.guard.give_back();
    }

    /// The guard hears only of a partition's first failure. So it takes many partitions to open its
    /// breaker, and one that stays dead cannot keep it open by failing its probes.
    pub(super) fn finish(self, verdict: Verdict, keys: u64) {
        let Some(partition) = self.partition else { return self.guard.finish(verdict, keys) };
        if verdict == Verdict::Succeeded || !partition.is_failing() {
            self.guard.finish(verdict, partition.partition());
        }
        partition.finish(verdict, keys);
    }
}

impl Turns {
    pub(super) async fn take(&self, partition: Partition) -> [Option<SemaphorePermit<'_>>; 2] {
        let own = match partition.and_then(|id| self.by_partition.get(&id)) {
            Some(turns) => turns.acquire().await.ok(),
            None => None,
        };
        [own, self.all.acquire().await.ok()]
    }
}
