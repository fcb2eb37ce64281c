//! One call of a loader: a permit from the origin guard, then the call in a task of its own.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use seawall_l1::KeyId;
use seawall_l2_redis::{LEASE, Lease};
use seawall_resilience::{Permit, deadline_after};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::Instrument;

use super::{Job, Lineage};
use crate::keyspace::{Core, Loaded};
use crate::stats::{Ending, Trigger};
use crate::{Error, ErrorKind, Key, Value};

impl<K: Key + Clone, V: Value> Core<K, V> {
    pub(super) async fn load(self: &Arc<Self>, mut jobs: Vec<Job<K, V>>) {
        let leases: Vec<_> = jobs.iter().filter_map(|job| job.lease.clone()).collect();
        let call = async {
            let permit = self.permit(&mut jobs).await?;
            let began = Instant::now();
            Some((self.call(&mut jobs, permit).await, began.elapsed()))
        };
        let loaded = tokio::select! {
            biased;
            loaded = call => loaded,
            never = self.keep_leases(leases) => match never {},
        };
        let Some((results, took)) = loaded else { return };

        let mut drafts = Vec::with_capacity(jobs.len());
        for (place, (mut job, result)) in jobs.into_iter().zip(results).enumerate() {
            let ending = match &result {
                Ok(Some(_)) => Ending::Found,
                Ok(None) => Ending::Absent,
                Err(_) => Ending::Failed,
            };
            self.counters.load(job.trigger, ending);
            if let Some(recorder) = self.hub.recorder.as_ref().filter(|_| place == 0) {
                recorder.load(&self.name, job.trigger, ending, took);
            }
            match result {
                Ok(None) if job.trigger == Trigger::Audit => job.reject(),
                Ok(value) => {
                    self.renewals.succeeded(job.flight.key_hash());
                    let draft = self.draft(&job.key, job.id(), value, took);
                    if job.trigger == Trigger::Audit {
                        job.announce(draft.found());
                        self.mend_filter(job.id()).await;
                    }
                    drafts.extend(self.deliver(job, draft));
                }
                Err(error) => self.give_up(job, error),
            }
        }
        self.commit(drafts).await;
    }

    /// Gets a permit for the batch. Jobs that are refused are ended and taken out of it.
    async fn permit(&self, jobs: &mut Vec<Job<K, V>>) -> Option<Permit> {
        let mut refusal = match self.guard.try_acquire(&Job::best_claim(jobs)?) {
            Ok(permit) => return Some(permit),
            Err(refusal) => refusal,
        };
        // A reader that has a value to fall back on does not queue.
        let now = self.hub.clock.now();
        let impatient = |job: &mut Job<K, V>| {
            job.hurried || (job.trigger == Trigger::Read && job.has_backup(now))
        };
        jobs.extract_if(.., impatient).for_each(|job| self.refuse(job, Error::refused(refusal)));

        let span = tracing::info_span!("seawall.guard_wait");
        while let Some((claim, deadline)) =
            Job::best_claim(jobs).zip(jobs.iter().map(|job| job.deadline).min())
        {
            let raised = Job::outranks(jobs, claim.clone());
            refusal = tokio::select! {
                biased;
                result = self.guard.acquire(claim, deadline).instrument(span.clone()) => match result {
                    Ok(permit) => return Some(permit),
                    Err(refusal) => refusal,
                },
                () = raised => continue,
            };
            jobs.drain(..).for_each(|job| self.refuse(job, Error::refused(refusal)));
        }
        None
    }

    /// Returns a result for each job.
    async fn call(&self, jobs: &mut [Job<K, V>], permit: Permit) -> Vec<Loaded<V>> {
        let single = match jobs {
            [job] => {
                let (own, old) = (job.loader.take(), job.old_value().cloned());
                self.functions.call_one(&job.key, own, old, job.trigger == Trigger::Read)
            }
            _ => None,
        };
        let batch = || self.functions.call_batch(jobs.iter().map(|job| job.key.clone()).collect());
        let Some(loading) = single.or_else(batch) else {
            return jobs.iter().map(|_| Err(Error::setting("loader", "is not set"))).collect();
        };
        let lineage = Lineage {
            parent: jobs.iter().find_map(|job| job.lineage.clone()),
            space: Arc::clone(&self.space),
            keys: jobs.iter().map(|job| KeyId::from_slice(job.id())).collect(),
            guard: self.guard.clone(),
            loan: permit.loan(),
        };

        // In its own task, a loader that panics or blocks its thread cannot stop the lease renewals.
        let span = tracing::info_span!("seawall.load", keyspace = self.name, keys = jobs.len());
        let deadline = deadline_after(self.settings.load_timeout);
        let mut task = self.hub.runtime.spawn(lineage.scope(loading).instrument(span));
        let error = match timeout_at(deadline, &mut task).await {
            Ok(Ok(Ok(results))) => {
                permit.succeeded();
                return results;
            }
            Ok(Ok(Err(error))) => self.functions.classify(error),
            // A panic's message can quote a value.
            Ok(Err(_)) => Error::new(ErrorKind::Panicked, "the loader panicked"),
            Err(_) => {
                task.abort();
                // The permit is free only once the loader is gone, unless it blocks its thread.
                let _ = timeout_at(deadline_after(Duration::from_millis(100)), task).await;
                Error::new(ErrorKind::LoadTimeout, "the loader ran past `load_timeout`")
            }
        };
        match error.kind() {
            ErrorKind::Rejected => permit.succeeded(),
            _ => permit.failed(jobs.iter().fold(0, |subject, job| subject ^ job.flight.key_hash())),
        }
        jobs.iter().map(|_| Err(error.clone())).collect()
    }

    /// A renewal that fails is not a reason to stop: the commit finds out whether the lease stood.
    async fn keep_leases(&self, leases: Vec<Lease>) -> Infallible {
        let Some(l2) = self.hub.l2.as_ref().filter(|_| !leases.is_empty()) else {
            return std::future::pending().await;
        };
        loop {
            sleep(LEASE / 4).await;
            l2.entries().update_leases(leases.iter().map(Lease::extend).collect()).await;
        }
    }

    pub(crate) fn refuse(&self, job: Job<K, V>, error: Error) {
        if job.trigger != Trigger::Audit {
            self.counters.refused(error.kind());
        }
        // A reader with a backup finds out for itself, and at no cost, whether the guard has room.
        if job.trigger == Trigger::Read { job.fail(error) } else { self.give_up(job, error) }
    }

    /// Keeps a key that has a value from being loaded again at once.
    fn give_up(&self, job: Job<K, V>, error: Error) {
        if job.old.is_some() && (error.allows_stand_in() || job.trigger != Trigger::Read) {
            self.renewals.failed(job.flight.key_hash(), self.hub.clock.now(), &error);
        }
        job.fail(error);
    }
}
