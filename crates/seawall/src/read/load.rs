//! Stages 3 and 6: what may be loaded, and one call of a loader under the origin guard.

mod backoff;
mod gate;

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;
use seawall_invalidation::unique_id;
use seawall_l1::{AnyValue, KeyId};
use seawall_policy::Purpose;
use seawall_resilience::{Priority, Refusal, deadline_after};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use self::backoff::Backoff;
pub(crate) use self::gate::Gate;
pub(super) use self::gate::Turns;
use self::gate::{LoadPermit, Partition};
use super::context::Context;
use super::flight::{BLOCKED_AFTER, Found, Outcome, Stage};
use super::functions::{Functions, Loaded, Wanted};
use super::leader::{L2State, Leader};
use super::nested::{LoadChain, Nesting};
use super::scoped::Abandoned;
use super::tracker::Tracker;
use crate::answer::InputTrust;
use crate::observe::{Ending, Spans};
use crate::{Error, ErrorKind, Source};

/// A key that falls due while this many are being refreshed keeps its value until a later read.
const MAX_REFRESHES: usize = 256;

/// A flight whose load succeeded, and the value if there is such a row.
pub(super) type LoadedRow = (Leader, Option<AnyValue>);

pub(crate) struct Origin {
    context: Arc<Context>,
    /// Tells this keyspace's loads from the others in a [`LoadChain`].
    id: u64,
    gate: Gate,
    refreshes: Arc<Semaphore>,
    backoff: Backoff,
}

impl Origin {
    pub(crate) fn new(context: Arc<Context>, gate: Gate) -> Self {
        let refreshes = Arc::new(Semaphore::new(MAX_REFRESHES));
        Self { context, id: unique_id(), gate, refreshes, backoff: Backoff::default() }
    }

    /// Ends a flight that is not going to be allowed its load.
    pub(super) fn admit(&self, leader: Leader) -> Option<Leader> {
        if leader.request.loader.is_none() && !self.context.functions.can_load() {
            leader.fail(Error::setting(
                "loader",
                "is not set: give the keyspace one, or use `get_with`",
            ));
        } else if self.gate.is_refusing(self.partition_of(&leader), || leader.state().priority()) {
            self.refuse(leader, Error::refused(Refusal::BreakerOpen));
        } else if leader.has_backup()
            && let Some(error) = self.backoff.recent_failure(leader.hash(), self.context.env.now())
        {
            leader.fail(error);
        } else if leader.request.is_awaited()
            && !leader.state().has_unlimited_waiter()
            && let Err(error) = self.charge(leader.request.caller)
        {
            leader.end(Outcome::Declined(error));
        } else {
            leader.state().enter(Stage::Guard);
            return Some(leader);
        }
        None
    }

    pub(super) fn partition_of(&self, leader: &Leader) -> Partition {
        self.context
            .functions
            .partition_of
            .as_ref()
            .map(|partition_of| partition_of(&leader.request.key))
    }

    pub(super) fn turns(&self, batches: &[Vec<Leader>]) -> Turns {
        self.gate.turns(batches.iter().filter_map(|batch| self.partition_of(batch.first()?)))
    }

    /// A batch goes on without a turn if a read of it has a backup or has waited for `max_wait`, or
    /// if a waiter of higher priority joins. That may be the loader of a batch that has a turn, and
    /// the two would wait for each other.
    pub(super) async fn wait_for_turn<'a>(
        &self,
        turns: &'a Turns,
        batch: &[Leader],
    ) -> Option<[Option<SemaphorePermit<'a>>; 2]> {
        let partition = self.partition_of(batch.first()?);
        let impatience = async {
            match batch
                .iter()
                .filter(|it| it.request.is_awaited())
                .min_by_key(|it| it.request.deadline)
            {
                None => outranked(batch, &Priority::Background).await,
                Some(_) if batch.iter().any(Leader::has_backup) => {}
                Some(read) => {
                    let own = self.priority(read.request.chain.as_deref());
                    let _ = timeout_at(read.request.deadline, outranked(batch, &own)).await;
                }
            }
        };
        tokio::select! {
            biased;
            turn = turns.take(partition) => Some(turn),
            () = impatience => None,
        }
    }

    /// Ends the flights that are refused or fail. Returns the rest, and how long the loader took.
    pub(super) async fn load(&self, mut group: Vec<Leader>) -> (Vec<LoadedRow>, Duration) {
        // A flight whose loader has gone with its caller gives up its lease and its place at once.
        let caller = group.first().and_then(|it| it.request.loader.as_ref()?.scoped_caller());
        let permit = match caller {
            Some(caller) => {
                Box::pin(caller.gone.run_until_cancelled(self.permit(&mut group))).await.flatten()
            }
            None => self.permit(&mut group).await,
        };
        let Some(permit) = permit else {
            group.into_iter().for_each(|leader| leader.end(Outcome::Retry));
            return Default::default();
        };

        let began = Instant::now();
        let results = match self.call(&mut group, permit).await {
            Ok(results) => results,
            Err(why) => {
                group.into_iter().for_each(|leader| self.abandon(leader, &why));
                return Default::default();
            }
        };
        let (took, mut rows) = (began.elapsed(), Vec::with_capacity(group.len()));

        for (place, (leader, result)) in group.into_iter().zip(results).enumerate() {
            let ending = match &result {
                Ok(Some(_)) => Ending::Found,
                Ok(None) => Ending::Absent,
                Err(_) => Ending::Failed,
            };
            self.context.counters.loads(leader.request.purpose, ending).add();
            if let Some(recorder) = self.context.env.recorder().filter(|_| place == 0) {
                recorder.load(&self.context.name, leader.request.purpose, ending, took);
            }
            match result {
                Ok(None) if leader.request.purpose == Purpose::Audit => leader.reject(),
                Ok(value) => {
                    self.backoff.succeeded(leader.hash());
                    rows.push((leader, value));
                }
                Err(error) => self.fail_and_back_off(leader, error),
            }
        }
        (rows, took)
    }

    /// Gets one permit for the group. Flights that are refused are ended and taken out of it.
    async fn permit(&self, group: &mut Vec<Leader>) -> Option<LoadPermit> {
        let partition = self.partition_of(group.first()?);
        let refusal = match self.gate.try_acquire(partition, &highest_priority(group)?) {
            Ok(permit) => return Some(permit),
            Err(refusal) => refusal,
        };
        Box::pin(self.wait_for_permit(group, partition, refusal)).await
    }

    async fn wait_for_permit(
        &self,
        group: &mut Vec<Leader>,
        partition: Partition,
        refusal: Refusal,
    ) -> Option<LoadPermit> {
        // A read that has a value to fall back on does not wait.
        let impatient =
            group.extract_if(.., |leader| !leader.request.may_queue() || leader.has_backup());
        impatient.for_each(|leader| self.refuse(leader, Error::refused(refusal)));

        group.iter().for_each(|leader| leader.state().enter(Stage::Guard));
        let span = tracing::info_span!("seawall.guard_wait");
        loop {
            let (priority, deadline) = (highest_priority(group)?, Leader::first_deadline(&*group)?);
            // A slow partition's refreshes would otherwise come to hold every place for a refresh.
            let queues = !matches!(priority, Priority::Background)
                || group.iter().any(|it| it.request.purpose != Purpose::Refresh);
            let acquire = self.gate.acquire(partition, priority.clone(), deadline, queues);
            let acquired = tokio::select! {
                biased;
                acquired = acquire.instrument(span.clone()) => acquired,
                () = outranked(group, &priority) => continue,
            };
            match acquired {
                Ok(permit) => return Some(permit),
                Err(refusal) => {
                    // A batch can hold reads of different ages, and the younger ones go on waiting.
                    let for_all = matches!(refusal, Refusal::QueueFull | Refusal::BreakerOpen);
                    let refused =
                        group.extract_if(.., |it| for_all || it.request.deadline <= deadline);
                    refused.for_each(|it| self.refuse(it, Error::refused(refusal)));
                }
            }
        }
    }

    /// The waiters have loaders of their own, so a panic is the error of the leader alone.
    fn abandon(&self, leader: Leader, why: &Abandoned) {
        let Abandoned::Panicked = why else { return leader.end(Outcome::Retry) };
        self.context.counters.loads(leader.request.purpose, Ending::Failed).add();
        match leader.request.is_awaited() {
            true => leader.end(Outcome::Declined(loader_panicked())),
            false => self.fail_and_back_off(leader, loader_panicked()),
        }
    }

    /// Returns a result for each flight.
    async fn call(
        &self,
        group: &mut [Leader],
        permit: LoadPermit,
    ) -> Result<Vec<Loaded>, Abandoned> {
        let Context { name, functions, .. } = &*self.context;
        let parent = group.iter().find_map(|leader| leader.request.chain.clone());
        let keys = group.iter().map(|leader| KeyId::from_slice(leader.id())).collect();

        // The mark is from before the loader reads. Otherwise it could read the old row, a write's line could
        // arrive, and the old row would get the new mark.
        let log = self.context.writer.log();
        group.iter_mut().for_each(|leader| leader.set_mark(log.mark()));
        let tracker = Arc::new(Tracker::new(log));
        let chain = LoadChain::new(parent, self.id, keys, permit.as_parent());
        self.context.note_load();
        let span =
            tracing::info_span!("seawall.load", keyspace = name, keys = Spans::count(group.len()));
        let subject = group.iter().fold(0, |subject, leader| subject ^ leader.hash());
        let deadline = deadline_after(self.context.settings().load_timeout);
        for leader in &*group {
            leader.state().enter(Stage::Load { deadline });
            if let L2State::Leased { lease, .. } = leader.l2() {
                lease.keep_until(deadline);
            }
        }

        let ended = {
            let loading = pin!(functions.load(wanted_by(group, functions, &tracker)));
            let nesting = Nesting::new(Arc::clone(&chain), Arc::clone(&tracker));
            run_loader(nesting.scope(loading).instrument(span), deadline).await
        };
        chain.end();
        if let Some(inputs) = tracker.finish() {
            group
                .iter()
                .for_each(|it| it.state().update(|it| it.inputs = Some(Arc::clone(&inputs))));
        }
        let mut is_a_partitions = false;
        let error = match ended {
            Ok(Ok(results)) => {
                permit.succeeded();

                return Ok(results);
            }
            Ok(Err(error)) => {
                let error = match error.downcast::<Abandoned>() {
                    Ok(why) => {
                        if let Abandoned::Panicked = *why {
                            permit.failed(subject);
                        }
                        return Err(*why);
                    }
                    Err(error) => error,
                };
                let is_failure = functions.is_origin_failure.as_ref().is_none_or(|it| it(&*error));
                let nested = chain.read_behind(&*error);
                is_a_partitions = nested.is_some() && chain.has_failed_partition();
                Error::of_loader(is_failure, error, nested)
            }
            Err(error) => error,
        };
        match (error.kind(), error.root_kind()) {
            (ErrorKind::Rejected, _) => permit.succeeded(),
            // Neither says anything about the origin.
            (_, ErrorKind::CallerLimited | ErrorKind::Closed) => drop(permit),
            // A nested read failed, and its partition's breaker has counted that. Do not count it again.
            _ if is_a_partitions => drop(permit),
            _ => permit.failed(subject),
        }
        Ok(vec![Err(error); group.len()])
    }

    pub(super) fn refuse(&self, leader: Leader, error: Error) {
        if !leader.request.is_optional() {
            self.context.counters.refusals(error.kind()).add();
        }
        // A read does not back off: asking the guard again costs it nothing.
        if leader.request.is_awaited() {
            leader.fail(error)
        } else {
            self.fail_and_back_off(leader, error)
        }
    }

    /// Keeps a key that has a value from being loaded again at once.
    fn fail_and_back_off(&self, leader: Leader, error: Error) {
        if leader.old_value().is_some() && (error.allows_backup() || !leader.request.is_awaited()) {
            self.backoff.failed(leader.hash(), self.context.env.now(), &error);
        }
        leader.fail(error);
    }

    /// Counts a load against a caller's rate.
    pub(super) fn charge(&self, caller: Option<u64>) -> Result<(), Error> {
        let admits =
            |caller| self.context.settings().callers.as_ref().is_none_or(|it| it.admit(caller));
        if caller.is_none_or(admits) {
            return Ok(());
        }
        self.context.counters.refusals(ErrorKind::CallerLimited).add();
        Err(Error::new(ErrorKind::CallerLimited, "the load would exceed `caller_rate`"))
    }

    /// A place for one more refresh, if there is one and the key can be loaded.
    pub(super) fn refresh_permit(&self, has_own_loader: bool) -> Option<OwnedSemaphorePermit> {
        let can_load = has_own_loader || self.context.functions.can_load();
        Arc::clone(&self.refreshes).try_acquire_owned().ok().filter(|_| can_load)
    }

    /// The priority of a read that is made inside these loads.
    pub(super) fn priority(&self, chain: Option<&LoadChain>) -> Priority {
        chain
            .and_then(|chain| chain.permit_of(self.gate.guard()))
            .map_or(Priority::Caller, Priority::Nested)
    }

    pub(super) fn is_loading(&self, chain: &LoadChain, id: &[u8]) -> bool {
        chain.is_loading(self.id, id)
    }

    pub(super) fn backoff(&self) -> &Backoff {
        &self.backoff
    }
}

fn wanted_by<'a>(group: &'a mut [Leader], functions: &Functions, tracker: &Tracker) -> Wanted<'a> {
    let [leader] = group else {
        return Wanted::Many(group.iter().map(|it| (&it.request.key, it.id())).collect());
    };
    let reloads = functions.reloader.is_some() && leader.request.loader.is_none();
    let old = reloads.then(|| value_to_reload(leader, functions, tracker)).flatten();
    let (own_loader, is_for_a_caller) = (leader.request.loader.take(), leader.request.is_awaited());
    Wanted::One { key: &leader.request.key, own_loader, old, is_for_a_caller }
}

/// The old value, if a `reloader` may have it. The new one then depends on all that it was made from.
fn value_to_reload(leader: &Leader, functions: &Functions, tracker: &Tracker) -> Option<AnyValue> {
    let (Found { entry, source, is_unverified }, _) =
        leader.state().read(|status| status.old.clone())?;
    // If the result is for Redis, the value that is found unchanged must be Redis's too. L1's may have
    // been invalidated.
    let is_for_redis = matches!(leader.l2(), L2State::Leased { .. });
    let is_good = (!is_for_redis || source == Source::L2)
        && entry.inputs == InputTrust::Checked
        && (!is_unverified || entry.dependencies.is_empty())
        && leader.dependencies_stand(&entry.dependencies);
    let value = entry.value.filter(|_| is_good)?;
    let tags = BTreeSet::from_iter(functions.tags_of(&leader.request.key, Some(&value)));
    tracker.add_own(entry.dependencies.written().iter().filter(|it| !tags.contains(it)).cloned());
    Some(value)
}

/// A loader that blocks its thread cannot be cancelled. It keeps its permit until it returns, but its
/// waiters give up at the deadline, and its late result is dropped.
async fn run_loader<T>(loading: impl Future<Output = T>, deadline: Instant) -> Result<T, Error> {
    match timeout_at(deadline, AssertUnwindSafe(loading).catch_unwind()).await {
        Ok(Ok(output)) if Instant::now() <= deadline + BLOCKED_AFTER => Ok(output),
        Ok(Err(_)) => Err(loader_panicked()),
        Ok(Ok(_)) | Err(_) => Err(Error::load_timed_out()),
    }
}

/// It leaves out the panic's message, which can quote a value.
fn loader_panicked() -> Error {
    Error::new(ErrorKind::Panicked, "the loader panicked")
}

fn highest_priority(group: &[Leader]) -> Option<Priority> {
    group.iter().map(|leader| leader.state().priority()).max_by_key(Priority::rank)
}

/// Waits until a waiter of the group has a higher priority than this.
async fn outranked(group: &[Leader], priority: &Priority) {
    while highest_priority(group).is_some_and(|highest| highest.rank() <= priority.rank()) {
        select_all(group.iter().map(|leader| Box::pin(leader.state().raised()))).await;
    }
}
