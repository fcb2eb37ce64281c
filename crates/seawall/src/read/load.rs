//! Stages 3 and 6: what may be loaded, and one call of a loader under the origin guard.

mod backoff;
mod call;
mod gate;
mod good_keys;
mod waiting;

use std::error::Error as StdError;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use seawall_invalidation::unique_id;
use seawall_l1::{AnyValue, KeyId};
use seawall_policy::Purpose;
use seawall_resilience::{Priority, Refusal, Verdict, deadline_after};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use self::backoff::Backoff;
use self::call::{loader_panicked, run_loader, wanted_by};
pub(crate) use self::gate::Gate;
use self::gate::Partition;
pub(super) use self::gate::{LoadPermit, Turns};
use self::good_keys::GoodKeys;
use self::waiting::{highest_priority, outranked, wait_for_permit};
use super::context::Context;
use super::flight::{Outcome, Stage};
use super::functions::Loaded;
use super::leader::{L2State, Leader};
use super::nested::{LoadChain, Nesting};
use super::scoped::{Abandoned, KeptError};
use super::tracker::Tracker;

use crate::observe::{Ending, Spans};
use crate::settings::SharedGuard;
use crate::{Error, ErrorKind};

/// A key that falls due while this many are being refreshed keeps its value until a later read.
const MAX_REFRESHES: usize = 256;
/// A load does not look stuck before it has run for this long, and twice as long as the last one did.
const LEAST_PATIENCE_MS: u64 = 400;
/// A write this soon before a load may have mended the row, so the key's pause does not apply.
const MENDED_WITHIN: Duration = Duration::from_secs(3);

/// A flight whose load succeeded, and the value if there is such a row.
pub(super) type LoadedRow = (Leader, Option<AnyValue>);

pub(crate) struct Origin {
    context: Arc<Context>,
    /// Tells this keyspace's loads from the others in a [`LoadChain`].
    id: u64,
    gate: Gate,
    refreshes: Arc<Semaphore>,
    backoff: Backoff,
    good_keys: GoodKeys,
    /// How long a load may take without looking stuck, in milliseconds.
    patience_ms: AtomicU64,
}

impl Origin {
    pub(crate) fn new(context: Arc<Context>, gate: Gate) -> Self {
        let refreshes = Arc::new(Semaphore::new(MAX_REFRESHES));
        Self {
            context,
            id: unique_id(),
            gate,
            refreshes,
            backoff: Backoff::default(),
            good_keys: GoodKeys::default(),
            patience_ms: LEAST_PATIENCE_MS.into(),
        }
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
        } else if let Some(error) = self.recent_failure(&leader) {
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

    /// The error of a key that is being left alone: after one failure if it has a value to stand in, and
    /// otherwise after several.
    fn recent_failure(&self, leader: &Leader) -> Option<Error> {
        let Context { env, writer, record, .. } = &*self.context;
        let (error, keeps_failing) = self.backoff.recent_failure(leader.hash(), env.now())?;
        let is_hopeless = || {
            keeps_failing
                && leader.request.is_awaited()
                && !writer
                    .log()
                    .may_have_changed_within(&[record.name_of(leader.id())], MENDED_WITHIN)
        };
        (leader.has_backup() || is_hopeless()).then_some(error)
    }

    /// A canary tests the origin as a whole, and so has none.
    pub(super) fn partition_of(&self, leader: &Leader) -> Partition {
        let partition_of = self.context.functions.partition_of.as_ref();
        partition_of
            .filter(|_| leader.request.purpose != Purpose::Canary)
            .map(|of| of(&leader.request.key))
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

    /// Gets one permit for the group. Flights that are refused are ended and taken out of it.
    pub(super) async fn permit(&self, group: &mut Vec<Leader>) -> Option<LoadPermit> {
        let partition = self.partition_of(group.first()?);
        let caller = group.first().and_then(|it| it.request.loader.as_ref()?.scoped_caller());
        let permit = match self.gate.try_acquire(partition, &highest_priority(group)?) {
            Ok(permit) => Some(permit),
            Err(refusal) => {
                let refuse = |leader, refusal| self.refuse(leader, Error::refused(refusal));
                let waiting =
                    Box::pin(wait_for_permit(&self.gate, group, partition, refusal, refuse));
                match caller {
                    // A flight whose loader has gone with its caller gives up its place at once.
                    Some(caller) => caller.gone.run_until_cancelled(waiting).await.flatten(),
                    None => waiting.await,
                }
            }
        };
        if permit.is_none() {
            group.drain(..).for_each(|leader| leader.end(Outcome::Retry));
        }
        permit
    }

    /// Ends the flights that fail. Returns the rest, and how long the loader took.
    pub(super) async fn load(
        &self,
        mut group: Vec<Leader>,
        permit: LoadPermit,
    ) -> (Vec<LoadedRow>, Duration) {
        let began = Instant::now();
        let results = match self.call(&mut group, permit).await {
            Ok(results) => results,
            Err(why) => {
                group.into_iter().for_each(|leader| self.abandon(leader, &why));
                return Default::default();
            }
        };
        let (took, mut rows) = (began.elapsed(), Vec::with_capacity(group.len()));
        // It rises slowly, because a load that was stuck took long too.
        let patience = (2 * took.as_millis() as u64).min(2 * self.patience_ms.load(Relaxed));
        self.patience_ms.store(patience.max(LEAST_PATIENCE_MS), Relaxed);

        let is_batch = group.len() > 1;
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
                // A batch's error does not say which of its keys is to blame.
                Err(error) if is_batch && leader.old_value().is_none() => leader.fail(error),
                Err(error) => self.fail_and_back_off(leader, error),
            }
        }
        (rows, took)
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
        mut permit: LoadPermit,
    ) -> Result<Vec<Loaded>, Abandoned> {
        let Context { name, functions, .. } = &*self.context;
        let parent = group.iter().find_map(|leader| leader.request.chain.clone());
        let keys = group.iter().map(|leader| KeyId::from_slice(leader.id())).collect();

        // The mark is from before the loader reads. Otherwise it could read the old row, a write's line could
        // arrive, and the old row would get the new mark.
        let log = self.context.writer.log();
        group.iter_mut().for_each(|leader| leader.set_mark(log.mark()));
        let tracker = Arc::new(Tracker::new(log));
        let chain = LoadChain::new(
            parent,
            self.id,
            keys,
            permit.as_parent(),
            self.gate.place_of(&mut permit),
        );
        let span =
            tracing::info_span!("seawall.load", keyspace = name, keys = Spans::count(group.len()));
        let subject = group.iter().fold(0, |subject, leader| subject ^ leader.subject());
        let (began, deadline) =
            (Instant::now(), deadline_after(self.context.settings().load_timeout));
        for leader in &*group {
            leader.state().enter(Stage::Load { began, deadline });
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
                permit.finish(Verdict::Succeeded, subject);
                let good = group.iter().zip(&results).find(|(_, result)| result.is_ok());
                good.iter()
                    .for_each(|(it, _)| self.good_keys.add(&it.request.key, chain.has_read()));
                return Ok(results);
            }
            Ok(Err(error)) => {
                let error = match error.downcast::<Abandoned>() {
                    Ok(why) => {
                        if let Abandoned::Panicked = *why {
                            permit.finish(Verdict::Failed, subject);
                            self.shared_guard().send_canary_if_wanted();
                        }
                        return Err(*why);
                    }
                    Err(error) => error,
                };
                let (is_failure, nested) = match error.downcast_ref::<KeptError>() {
                    Some(kept) => (kept.is_failure, kept.nested.clone()),
                    None => (self.is_failure(&*error), chain.read_behind(&*error)),
                };
                is_a_partitions = nested.is_some() && chain.has_failed_partition();
                Error::of_loader(is_failure, error, nested)
            }
            Err(error) => error,
        };
        match (error.kind(), error.root_kind()) {
            (ErrorKind::Rejected, _) => permit.finish(Verdict::Succeeded, subject),
            // Neither says anything about the origin.
            (_, ErrorKind::CallerLimited | ErrorKind::Closed) => drop(permit),
            // A nested read failed, and its partition's breaker has counted that. Do not count it again.
            _ if is_a_partitions => drop(permit),
            _ => permit.finish(self.verdict_on(&error, began), subject),
        }
        self.shared_guard().send_canary_if_wanted();
        Ok(vec![Err(error); group.len()])
    }

    /// Whether a loader's error means that the origin is in trouble.
    pub(crate) fn is_failure(&self, error: &(dyn StdError + Send + Sync + 'static)) -> bool {
        let own = self.context.functions.is_origin_failure.as_ref();
        own.or(self.shared_guard().is_origin_failure()).is_none_or(|it| it.0(error))
    }

    /// An error that takes this long is mostly a driver's own timeout, and no bad key.
    pub(super) fn verdict_on(&self, error: &Error, began: Instant) -> Verdict {
        let is_slow = began.elapsed() > self.context.settings().load_timeout / 2;
        if is_slow || error.root_kind() == ErrorKind::LoadTimeout {
            Verdict::TimedOut
        } else {
            Verdict::Failed
        }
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

    /// Keeps a key that fails from being loaded again at once.
    fn fail_and_back_off(&self, leader: Leader, error: Error) {
        let is_for_the_key = match leader.old_value() {
            Some(_) => error.allows_backup() || !leader.request.is_awaited(),
            None => leader.request.is_awaited() && error.allows_backup() && !error.is_overload(),
        };
        if is_for_the_key {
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

    /// For how long a read with a loader of its own waits for another's load before it runs that.
    pub(super) fn patience(&self) -> Duration {
        Duration::from_millis(self.patience_ms.load(Relaxed))
    }

    /// Whether the guard has a permit free, or can have one from the fleet's budget.
    pub(super) fn has_room(&self) -> bool {
        let guard = self.gate.guard().snapshot();
        guard.waiting == 0 && guard.running < guard.limit_on_demand
    }

    pub(super) fn shared_guard(&self) -> &SharedGuard {
        self.gate.shared_guard()
    }

    pub(super) fn good_keys(&self) -> &GoodKeys {
        &self.good_keys
    }

    pub(super) fn backoff(&self) -> &Backoff {
        &self.backoff
    }
}
