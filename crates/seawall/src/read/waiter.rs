//! One read's wait for a flight. The decision itself is [`seawall_policy::for_waiter`].

use std::sync::Arc;

use futures_util::future::select_all;
use seawall_policy::{FlightEnd, Joined, Moment, OldValue, WaiterFacts, WaiterStep, for_waiter};
use seawall_resilience::{Priority, deadline_after};
use tokio::time::Instant;

use super::flight::{Flight, Found, Outcome, Progress, Stage};
use super::origin::Basis;
use super::{CacheLookup, Context, LocalLevel};
use crate::env::Env;
use crate::observe::ShadowResult;
use crate::{Error, ErrorKind, Key, Lookup, Source, ThreadSafe};

pub(super) struct Waiter<V> {
    flight: Arc<Flight<V>>,
    joined: Joined,
    joined_at: Moment,
    priority: Priority,
    /// The answer was there already, so for this read it is a hit in the process.
    late: bool,
    /// The loader had not been called yet, so its answer is newer than this read.
    before_load: bool,
    /// The flight runs another loader than this read would.
    other_loader: bool,
}

pub(super) enum Waited<V> {
    Done(Result<Lookup<V>, Error>),
    PayAndRetry,
    UseOwnLoader,
    Retry,
}

impl<V: ThreadSafe> Waiter<V> {
    pub(super) fn new(
        flight: Arc<Flight<V>>,
        joined: Joined,
        now: Moment,
        priority: Priority,
        has_own_loader: bool,
    ) -> Self {
        let late = joined != Joined::AsLeader
            && !flight.payload.starter().compares
            && flight.payload.answer(now).is_some();
        let before_load = joined == Joined::AsLeader
            || flight.payload.read(|progress| progress.stage != Stage::Load);
        let other_loader = joined != Joined::AsLeader
            && (has_own_loader || flight.payload.starter().has_own_loader);
        Self { flight, joined, joined_at: now, priority, late, before_load, other_loader }
    }

    /// Waits until `end` at the latest. The flight goes on without it.
    pub(super) async fn wait<K: Key + Clone>(
        &self,
        context: &Context<K, V>,
        local: &LocalLevel<V>,
        lookup: &CacheLookup<K, V>,
        end: Instant,
    ) -> Waited<V> {
        let (state, id) = (&self.flight.payload, self.flight.key());
        let runtime = context.env.runtime();
        // If the read that runs the loader left, no load would ever end.
        let runs_loader = self.joined == Joined::AsLeader && state.starter().is_scoped;
        let soft_timeout = context.settings().soft_timeout.filter(|_| !runs_loader);
        let mut wake_at = soft_timeout.map_or(end, deadline_after).min(end);
        let (mut slow, mut out_of_time, mut span) = (false, false, None);
        loop {
            let progressed = state.progressed();
            let (waited, old_is_servable) = state.read(|progress| {
                let cut_off = progress.cut_off && lookup.is_out_of_reach(id);
                let facts = WaiterFacts { cut_off, slow, ..self.facts(progress, local) };
                (
                    self.carry_out(for_waiter(facts), progress),
                    facts.old.is_some_and(|it| it.servable),
                )
            });
            match waited {
                Some(waited) => return waited,
                None if out_of_time => {
                    return Waited::Done(Err(too_late(state.read(|it| it.stage))));
                }
                None => {}
            }
            // The flight is a refresh whose old value this read may not trust. Redis can say
            // whether that value still stands, which is quicker than the load.
            if old_is_servable
                && state.starter().fence.is_none()
                && let Some(Some(found)) = Box::pin(runtime.timeout_at(end, lookup.peek(id))).await
            {
                return Waited::Done(Ok(found.lookup(self.joined_at)));
            }
            if self.joined != Joined::AsLeader && span.is_none() {
                context.counters.shared_reads.add();
                state.waiters().add();
                span = Some(context.env.spans().wait(&context.name, id));
            }
            state.raise(&self.priority);
            if runtime.timeout_at(wake_at, progressed).await.is_none() {
                (slow, out_of_time, wake_at) = (true, wake_at == end, end);
            }
        }
    }

    /// What the flight's answer was made from.
    pub(super) fn basis(&self) -> Basis {
        self.flight.payload.read(|progress| progress.basis)
    }

    /// What the cache would have done with the read, in shadow mode.
    pub(super) fn shadow(&self) -> Option<ShadowResult> {
        let state = &self.flight.payload;
        state.starter().compares.then(|| state.read(|progress| progress.shadow))
    }

    fn facts(&self, progress: &Progress<V>, local: &LocalLevel<V>) -> WaiterFacts {
        let tags_stand = |found: &Found<V>| local.l1().tags_stand(&self.flight, &found.entry.tags);
        let old = progress.old.as_ref().map(|(old, limits)| OldValue {
            servable: self.joined_at < limits.serve_until,
            tags_stand: tags_stand(old),
            is_backup: local.now() < limits.backup_until
                && local.l1().stands(&self.flight, &old.entry.tags),
        });
        let end = progress.outcome.as_ref().map(|outcome| match outcome {
            Outcome::Answer(found) if self.before_load && found.source == Source::Origin => {
                FlightEnd::LaterLoad
            }
            Outcome::Answer(found) => FlightEnd::Answer { tags_stand: tags_stand(found) },
            Outcome::Failed(error)
                if self.other_loader
                    && matches!(error.kind(), ErrorKind::Rejected | ErrorKind::Config) =>
            {
                FlightEnd::OtherLoaderRejected
            }
            Outcome::Failed(error) => FlightEnd::Failed { allows_backup: error.allows_backup() },
            Outcome::Declined(_) => FlightEnd::Declined,
            Outcome::Passed => FlightEnd::Passed,
        });
        let Progress { cut_off, finished, .. } = *progress;
        WaiterFacts { joined: self.joined, cut_off, old, end, finished, slow: false }
    }

    /// `None` means that the read goes on waiting.
    fn carry_out(&self, step: WaiterStep, progress: &Progress<V>) -> Option<Waited<V>> {
        let serve = |found: &Found<V>| {
            let source = if self.late { Source::L1 } else { found.source };
            Ok(Found { source, ..found.clone() }.lookup(self.joined_at))
        };
        Some(Waited::Done(match (step, &progress.outcome, &progress.old) {
            (WaiterStep::Answer, Some(Outcome::Answer(found)), _) => serve(found),
            (WaiterStep::OldValue, _, Some((old, _))) => serve(old),
            (WaiterStep::Backup, _, Some((old, _))) => {
                Ok(Lookup { stale: true, ..old.lookup(self.joined_at) })
            }
            (WaiterStep::Fail, Some(Outcome::Failed(error) | Outcome::Declined(error)), _) => {
                Err(error.clone())
            }
            (WaiterStep::UseOwnLoader, ..) => return Some(Waited::UseOwnLoader),
            (WaiterStep::Wait, ..) => return None,
            (WaiterStep::PayAndRetry, ..) => return Some(Waited::PayAndRetry),
            _ => return Some(Waited::Retry),
        }))
    }
}

/// Waits until one of the flights has its outcome, or until the deadline.
pub(super) async fn wait_for_any<V>(
    env: &Env,
    flights: Vec<Arc<Flight<V>>>,
    deadline: Instant,
) -> Waited<V> {
    let has_outcome = |progress: &Progress<V>| progress.outcome.is_some().then_some(());
    let outcomes = flights.iter().map(|flight| Box::pin(flight.payload.wait_for(has_outcome)));
    env.runtime().timeout_at(deadline, select_all(outcomes)).await;
    Waited::Retry
}

/// Waits until the flight has ended, or has found an old value that may do, or until the deadline.
pub(super) async fn follow<V>(env: &Env, flight: Arc<Flight<V>>, deadline: Instant) -> Waited<V> {
    let is_over =
        |progress: &Progress<V>| (progress.finished || progress.old.is_some()).then_some(());
    env.runtime().timeout_at(deadline, flight.payload.wait_for(is_over)).await;
    Waited::Retry
}

/// The error of a read that has used up its time while its flight was at this stage.
pub(super) fn too_late(stage: Stage) -> Error {
    let (kind, cause) = match stage {
        Stage::Lookup => (ErrorKind::Busy, "its turn to ask Redis"),
        Stage::Lease => (ErrorKind::Busy, "the key's lease"),
        Stage::Set => (ErrorKind::Busy, "a `set` of the key"),
        Stage::Guard => (ErrorKind::Overloaded, "the origin guard"),
        Stage::Load => (ErrorKind::LoadTimeout, "the loader"),
    };
    let limit = "`max_wait`, `load_timeout` and `command_timeout` together";
    Error::new(kind, format!("the read ran past {limit}, and was waiting for {cause}"))
}
