//! Taking the lease, or waiting for the instance that has it.
//!
//! A waiter polls with the script that takes the lease, so it gets the value when the holder
//! commits, and the lease when the holder fails or dies. The part of a batch whose leases are
//! granted is loaded at once: nobody waits for a lease while holding one, so batches that overlap
//! cannot deadlock.

use std::sync::Arc;

use futures_util::future::join;
use seawall_l2_redis::transport::Fault;
use seawall_l2_redis::{L2, LeaseReply, TagMark};
use seawall_policy::poll_delay;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, Span};

use super::Job;
use crate::keyspace::Core;
use crate::stats::Trigger;
use crate::{AfterWait, Error, ErrorKind, Key, Value};

/// The jobs of a batch after one round of asking.
struct Round<K: Key, V: Value> {
    ready: Vec<Job<K, V>>,
    /// Another load holds the lease.
    waiting: Vec<Job<K, V>>,
    /// The entry has changed, and the new one will not do either.
    again: Vec<Job<K, V>>,
}

impl<K: Key + Clone, V: Value> Core<K, V> {
    pub(super) async fn claim_and_load(self: &Arc<Self>, mut jobs: Vec<Job<K, V>>) {
        jobs.iter_mut().for_each(|job| job.missed = job.trigger == Trigger::Read);
        let Some(l2) = &self.hub.l2 else { return self.load(jobs).await };
        let began = Instant::now();
        let mut waiting_span: Option<Span> = None;
        loop {
            let round =
                self.claim(l2, jobs).instrument(waiting_span.clone().unwrap_or_else(Span::current));
            let Round { mut ready, waiting, again } = round.await;
            let pause = !waiting.is_empty();
            if pause && waiting_span.is_none() {
                waiting.iter().for_each(|_| self.counters.lease_waits.add());
                waiting_span =
                    Some(tracing::info_span!("seawall.lease_wait", keys = waiting.len()));
            }

            let now = Instant::now();
            let late: Vec<_>;
            (late, jobs) =
                waiting.into_iter().chain(again).partition(|job| job.deadline <= now && pause);
            ready.extend(late.into_iter().filter_map(|job| self.after_wait(job)));
            if jobs.is_empty() {
                drop(waiting_span);
                return self.load(ready).await;
            }
            if !ready.is_empty() {
                let core = Arc::clone(self);
                self.hub.runtime.spawn(async move { core.load(ready).await }.in_current_span());
            }
            if pause {
                sleep(poll_delay(began.elapsed())).await;
            }
        }
    }

    async fn claim(&self, l2: &L2, jobs: Vec<Job<K, V>>) -> Round<K, V> {
        let (asking, ready): (Vec<_>, Vec<_>) =
            jobs.into_iter().partition(|job| job.spot.is_some());
        let mut round = Round { ready, waiting: Vec::new(), again: Vec::new() };
        if asking.is_empty() {
            return round;
        }
        let wanted = |job: &Job<K, V>| Some((job.spot.as_ref()?.name.clone(), job.seen.clone()));
        let asked_at = self.hub.clock.now();
        let (claims, tag_mark) = join(
            l2.entries().request_leases(asking.iter().filter_map(wanted).collect()),
            self.tag_mark(),
        )
        .await;
        let timed_out = matches!(tag_mark, Err(Fault::Timeout));
        let tag_mark = tag_mark.ok().flatten();

        let (mut changed, mut raws) = (Vec::new(), Vec::new());
        for (mut job, claim) in asking.into_iter().zip(claims) {
            job.checked_at = asked_at;
            match claim {
                Ok(LeaseReply::Granted(lease)) => {
                    (job.lease, job.tag_mark) = (Some(lease), tag_mark);
                    round.ready.push(job);
                }
                Ok(LeaseReply::Held) if !timed_out => round.waiting.extend(self.keep_waiting(job)),
                Ok(LeaseReply::Changed(raw)) if !timed_out => {
                    changed.push(job);
                    raws.push(Ok(raw));
                }
                _ => {
                    job.cut_off();
                    round.ready.push(job);
                }
            }
        }
        let spots: Vec<_> = changed.iter().filter_map(|job| job.spot.clone()).collect();
        let sightings = self.examine(l2, spots.iter().zip(raws), asked_at).await;
        round
            .again
            .extend(changed.into_iter().zip(sightings).filter_map(|(job, it)| self.weigh(job, it)));
        round
    }

    /// The tag log's position, which a tagged entry needs from before its load.
    pub(crate) async fn tag_mark(&self) -> Result<Option<TagMark>, Fault> {
        match self.hub.l2.as_ref().filter(|_| self.functions.tags.is_some()) {
            Some(l2) => l2.tag_log().mark(self.settings.replica_lag).await.map(Some),
            None => Ok(None),
        }
    }

    /// Only a read waits for the holder; background work leaves the key to it.
    fn keep_waiting(&self, job: Job<K, V>) -> Option<Job<K, V>> {
        if job.trigger == Trigger::Read {
            return Some(job);
        }
        self.renewals.leave_to_holder(job.flight.key_hash(), job.checked_at);
        job.pass();
        None
    }

    fn after_wait(&self, mut job: Job<K, V>) -> Option<Job<K, V>> {
        if self.settings.after_wait == AfterWait::Load {
            job.caches = false;
            return Some(job);
        }
        job.fail(Error::new(ErrorKind::Busy, "another instance's load outlasted `max_wait`"));
        None
    }
}
