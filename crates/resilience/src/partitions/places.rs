//! The cap on one partition's concurrent calls.

use std::num::NonZeroUsize;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::{Guard, GuardSettings, Permit, Priority, Refusal};

const MAX_WAITERS: usize = 1_000;

pub(super) struct Places {
    all: Guard,
    /// All places but one. A background call can wait in the guard for as long as there are callers,
    /// and must not keep its own tenant's callers out meanwhile.
    for_background: Arc<Semaphore>,
}

/// One call's place, until it is dropped.
#[expect(dead_code, reason = "the permits are held only to be dropped")]
pub(super) enum Place {
    Own(Permit),
    Background(Permit, OwnedSemaphorePermit),
    /// A nested call that finds its partition full. If it waited, the calls that have the places
    /// could in turn be waiting for the guard's slot that its own caller holds.
    Spare(OwnedSemaphorePermit),
}

impl Places {
    pub(super) fn new(max_concurrent: NonZeroUsize) -> Self {
        let settings = GuardSettings::only_limit(max_concurrent, MAX_WAITERS);
        let for_background = (max_concurrent.get() - 1).clamp(1, Semaphore::MAX_PERMITS);
        Self { all: Guard::new(settings), for_background: Arc::new(Semaphore::new(for_background)) }
    }

    pub(super) fn try_take(&self, priority: &Priority) -> Option<Place> {
        let own = || self.all.try_acquire(priority).ok();
        if let Priority::Background = priority {
            let allowed = Arc::clone(&self.for_background).try_acquire_owned().ok()?;
            return Some(Place::Background(own()?, allowed));
        }
        own()
            .map(Place::Own)
            .or_else(|| priority.spare_place()?.try_acquire_owned().ok().map(Place::Spare))
    }

    pub(super) async fn take(
        &self,
        priority: &Priority,
        deadline: Instant,
    ) -> Result<Place, Refusal> {
        let own = self.all.acquire(priority.clone(), deadline);
        if let Priority::Background = priority {
            let allowed =
                timeout_at(deadline, Arc::clone(&self.for_background).acquire_owned()).await;
            let Ok(Ok(allowed)) = allowed else { return Err(Refusal::NoPermitInTime) };
            return Ok(Place::Background(own.await?, allowed));
        }
        let spare = async { priority.spare_place()?.acquire_owned().await.ok() };
        tokio::select! {
            biased;
            own = own => own.map(Place::Own),
            Some(spare) = spare => Ok(Place::Spare(spare)),
        }
    }
}
