//! Flights: getting a key's value once, for everyone who wants it.
//!
//! The read that opens a flight hands a [`Job`] to a task of its own, so the work outlives a
//! cancelled caller. Reads, batches, refreshes, pins and warm-ups all take the path below; a single
//! key is a batch of one. Each stage answers the jobs that it can and passes on the rest.
//!
//! ```text
//! look:    hot copy -> L2 GET -> tags                      look.rs, convoy.rs, copies.rs, weigh.rs
//! screen:  Bloom filter -> breaker -> caller's rate        ../bloom.rs, weigh.rs
//! gather:  wait for a batch to fill                        gather.rs
//! claim:   take the lease, or wait for its holder          claim.rs
//! load:    origin guard -> loader                          load.rs
//! commit:  answer -> store if the token stands -> fill L1  commit.rs
//! ```

mod board;
mod claim;
mod commit;
mod convoy;
mod copies;
mod gather;
mod job;
mod lineage;
mod load;
mod look;
mod renewal;
mod seat;
mod weigh;

use std::sync::Arc;

pub(crate) use board::{Board, Found, Outcome};
pub(crate) use commit::{Draft, Unfit};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
pub(crate) use gather::Gathering;
pub(crate) use job::Job;
pub(crate) use lineage::Lineage;
pub(crate) use renewal::Renewals;
pub(crate) use seat::{Seat, Waited};
use seawall_resilience::Claim;
use tokio::sync::Semaphore;
use tokio::time::timeout_at;
use tracing::{Instrument, Span};

use crate::keyspace::Core;
use crate::stats::Trigger;
use crate::{Key, Value};

impl<K: Key + Clone, V: Value> Core<K, V> {
    /// Leads the jobs' flights in a new task.
    pub(crate) fn launch(self: &Arc<Self>, jobs: Vec<Job<K, V>>) {
        if jobs.is_empty() {
            return;
        }
        let span = self.span(&jobs);
        // A read that is traced makes its own Redis calls, so that its trace has them.
        if jobs.len() == 1 && span.is_disabled() && self.has_convoys() {
            return self.join_convoy(jobs);
        }
        self.hub.runtime.spawn(Arc::clone(self).lead(jobs).instrument(span));
    }

    async fn lead(self: Arc<Self>, mut jobs: Vec<Job<K, V>>) {
        let awaited = Self::is_awaited(&jobs);
        self.locate(&mut jobs).await;
        let missing = self.look(jobs).await;
        if missing.is_empty() {
            return;
        }
        if awaited && !Self::is_awaited(&missing) {
            // The reads have their answers, and their span must not last as long as the renewal.
            self.fetch_apart(missing);
        } else {
            self.fetch(missing).await;
        }
    }

    fn fetch_apart(self: &Arc<Self>, jobs: Vec<Job<K, V>>) {
        let (core, span) = (Arc::clone(self), self.span(&jobs));
        self.hub.runtime.spawn(async move { core.fetch(jobs).await }.instrument(span));
    }

    fn is_awaited(jobs: &[Job<K, V>]) -> bool {
        jobs.iter().any(|job| job.trigger == Trigger::Read)
    }

    fn span(&self, jobs: &[Job<K, V>]) -> Span {
        self.hub.flight_span(&self.name, Self::is_awaited(jobs), jobs.iter().map(Job::id))
    }

    /// Boxed, so that a hit in Redis does not pay for the state of a load.
    fn fetch<'a>(self: &'a Arc<Self>, jobs: Vec<Job<K, V>>) -> BoxFuture<'a, ()> {
        let fetch = async move {
            let jobs = self.screen(jobs).await;
            let jobs = jobs.into_iter().filter_map(|job| self.allow(job)).collect();
            let batches = self.gather(jobs).await;
            // More at once would only fill the guard's queue, with leases held.
            let at_once = self.guard.settings().max_concurrent.get();
            let turns = &Semaphore::new(at_once.min(batches.len()));
            let run = |batch: Vec<Job<K, V>>| async move {
                let _turn = tokio::select! {
                    biased;
                    turn = turns.acquire() => turn.ok(),
                    () = self.patience(&batch) => None,
                };
                Box::pin(self.claim_and_load(batch)).await;
            };
            stream::iter(batches).for_each_concurrent(None, run).await;
        };
        fetch.boxed()
    }

    /// Ends when a batch may wait for its turn no longer: a reader's `max_wait` is over or it has a
    /// stale value, or somebody with a better standing has joined. That may be a running loader,
    /// which has the turn itself.
    async fn patience(&self, batch: &[Job<K, V>]) {
        let reads = || batch.iter().filter(|job| job.trigger == Trigger::Read);
        let Some(read) = reads().min_by_key(|job| job.deadline) else {
            return Job::outranks(batch, Claim::Background).await;
        };
        let now = self.hub.clock.now();
        if !reads().any(|job| job.has_backup(now)) {
            let own = Lineage::claim(read.lineage.as_deref(), &self.guard);
            let _ = timeout_at(read.deadline, Job::outranks(batch, own)).await;
        }
    }
}
