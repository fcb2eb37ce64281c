//! One read's wait for a flight. The decision itself is [`seawall_policy::for_waiter`].

use std::sync::Arc;

use seawall_policy::{FlightEnd, Joined, Moment, OldValue, WaiterFacts, WaiterStep, for_waiter};
use seawall_resilience::{Priority, deadline_after};
use tokio::time::timeout_at;

use super::flight::{Flight, Found, Outcome, Progress};
use super::{CacheLookup, Context, LocalLevel};
use crate::{Error, Key, Lookup, Source, Value};

pub(super) struct Waiter<V> {
    flight: Arc<Flight<V>>,
    joined: Joined,
    joined_at: Moment,
    priority: Priority,
    /// The answer was there already, so for this read it is a hit in the process.
    late: bool,
}

pub(super) enum Waited<V> {
    Done(Result<Lookup<V>, Error>),
    PayAndRetry,
    Retry,
}

impl<V: Value> Waiter<V> {
    pub(super) fn new(
        flight: Arc<Flight<V>>,
        joined: Joined,
        now: Moment,
        priority: Priority,
    ) -> Self {
        let late = joined != Joined::AsLeader && flight.payload.answer(now).is_some();
        Self { flight, joined, joined_at: now, priority, late }
    }

    /// A flight ends by itself, within `max_wait`, `load_timeout` and a Redis timeout.
    pub(super) async fn wait<K: Key + Clone>(
        self,
        context: &Context<K, V>,
        local: &LocalLevel<V>,
        lookup: &CacheLookup<K, V>,
    ) -> Waited<V> {
        let (state, id) = (&self.flight.payload, self.flight.key());
        let soft_deadline = context.settings.soft_timeout.map(deadline_after);
        let (mut slow, mut span) = (false, None);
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
            if let Some(waited) = waited {
                return waited;
            }
            // The flight is a refresh whose old value this read may not trust. Redis can say
            // whether that value still stands, which is quicker than the load.
            if old_is_servable && let Some(found) = Box::pin(lookup.peek(id)).await {
                return Waited::Done(Ok(found.lookup(self.joined_at)));
            }
            if self.joined != Joined::AsLeader && span.is_none() {
                context.counters.shared_reads.add();
                state.waiters().add();
                span = Some(context.env.spans().wait(&context.name, id));
            }
            state.raise(&self.priority);
            match soft_deadline {
                Some(deadline) if !slow => slow = timeout_at(deadline, progressed).await.is_err(),
                _ => progressed.await,
            }
        }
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
            Outcome::Answer(found) => FlightEnd::Answer { tags_stand: tags_stand(found) },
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
            (WaiterStep::Wait, ..) => return None,
            (WaiterStep::PayAndRetry, ..) => return Some(Waited::PayAndRetry),
            _ => return Some(Waited::Retry),
        }))
    }
}
