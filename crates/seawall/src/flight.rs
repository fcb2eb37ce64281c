//! Flights: getting a key's value once, for everyone who wants it.
//!
//! The read that opens a flight hands a [`Job`] to a task of its own, so the work outlives a
//! cancelled caller. Reads, batches, refreshes, pins and warm-ups all take the path below; a single
//! key is a batch of one. Each stage answers the jobs that it can and passes on the rest.
//!
//! ```text
//! look:    hot copy -> L2 GET -> tags                      look.rs, copies.rs, weigh.rs
//! screen:  Bloom filter -> breaker -> caller's rate        ../bloom.rs, weigh.rs
//! gather:  wait for a batch to fill                        gather.rs
//! claim:   take the lease, or wait for its holder          claim.rs
//! load:    origin guard -> loader                          load.rs
//! commit:  answer -> store if the token stands -> fill L1  commit.rs
//! ```

mod board;
mod claim;
mod commit;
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
use tracing::{Instrument, Span};

use crate::keyspace::Core;
use crate::stats::Trigger;
use crate::{Key, Value};

impl<K: Key + Clone, V: Value> Core<K, V> {
    /// Leads the jobs' flights in a new task. A caller's trace shows the work that it waits for,
    /// and only links to the work that it sets off.
    pub(crate) fn launch(self: &Arc<Self>, jobs: Vec<Job<K, V>>) {
        if jobs.is_empty() {
            return;
        }
        let (keyspace, keys) = (&self.name, jobs.len());
        let span = if jobs.iter().any(|job| job.trigger == Trigger::Read) {
            tracing::info_span!("seawall.read", keyspace, keys)
        } else {
            let span = tracing::info_span!(parent: None, "seawall.refresh", keyspace, keys);
            span.follows_from(Span::current());
            span
        };
        self.hub.runtime.spawn(Arc::clone(self).lead(jobs).instrument(span));
    }

    async fn lead(self: Arc<Self>, mut jobs: Vec<Job<K, V>>) {
        self.locate(&mut jobs).await;
        let missing = self.look(jobs).await;
        if !missing.is_empty() {
            self.fetch(missing).await;
        }
    }

    /// Boxed, so that a hit in Redis does not pay for the state of a load.
    fn fetch<'a>(self: &'a Arc<Self>, jobs: Vec<Job<K, V>>) -> BoxFuture<'a, ()> {
        let fetch = async move {
            let jobs = self.screen(jobs).await;
            let jobs = jobs.into_iter().filter_map(|job| self.allow(job)).collect();
            let batches = self.gather(jobs).await;
            // More at once would only fill the guard's queue, with leases held. A batch that a
            // running loader waits for cannot wait its turn, which that loader may have.
            let at_once = self.guard.settings().max_concurrent.get();
            let turns = &Semaphore::new(at_once.min(batches.len()));
            let run = |batch: Vec<Job<K, V>>| async move {
                let asked =
                    Job::best_claim(&batch).filter(|claim| matches!(claim, Claim::Nested(_)));
                let _turn = tokio::select! {
                    biased;
                    turn = turns.acquire() => turn.ok(),
                    () = Job::outranks(&batch, asked.unwrap_or(Claim::Caller)) => None,
                };
                Box::pin(self.claim_and_load(batch)).await;
            };
            stream::iter(batches).for_each_concurrent(None, run).await;
        };
        fetch.boxed()
    }
}
