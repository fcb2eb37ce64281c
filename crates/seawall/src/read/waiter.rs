//! One read's wait for a flight. The decision itself is [`seawall_policy::for_waiter`].

use std::sync::Arc;

use futures_util::future::select_all;
use seawall_policy::{
    FlightEnd, Joined, Moment, OldValue, Purpose, WaiterFacts, WaiterStep, for_waiter,
};
use seawall_resilience::{Priority, deadline_after};
use tokio::time::Instant;

use super::call::Start;
use super::context::Context;
use super::flight::{Flight, FlightStatus, Found, Outcome, Route, Stage};
use super::launcher::{Cached, Launcher};
use super::load::Origin;
use super::local::LocalLevel;
use super::lookup::CacheLookup;
use super::tracker::Tracker;
use crate::answer::{Answer, InputTrust};
use crate::env::Env;
use crate::key::AnyKey;
use crate::log::Assurance;
use crate::{Error, ErrorKind, Source};

/// The parts of its keyspace that a waiter uses.
pub(super) struct Surroundings<'a> {
    pub(super) context: &'a Context,
    pub(super) local: &'a LocalLevel,
    pub(super) lookup: &'a CacheLookup,
    pub(super) launcher: &'a Launcher,
    pub(super) origin: &'a Origin,
}

pub(super) struct Waiter {
    flight: Arc<Flight>,
    joined: Joined,
    joined_at: Moment,
    assurance: Assurance,
    priority: Priority,
    /// The answer was there already, so for this read it is a hit in the process.
    late: bool,
    /// The loader had not been called yet, so its answer is newer than this read.
    before_load: bool,
    /// The flight runs another loader than this read would.
    other_loader: bool,
}

pub(super) enum Waited {
    Done(Result<Answer, Error>),
    PayAndRetry,
    UseOwnLoader,
    /// The flight's load looks stuck, perhaps for want of something that this read's caller holds.
    Rescue,
    Retry,
}

impl Waiter {
    pub(super) fn new(
        flight: Arc<Flight>,
        joined: Joined,
        (now, assurance): (Moment, Assurance),
        priority: Priority,
        has_own_loader: bool,
    ) -> Self {
        let late = joined != Joined::AsLeader
            && flight.payload.starter().route == Route::ThroughCache
            && flight.payload.answer(now).is_some();
        let before_load = joined == Joined::AsLeader
            || flight.payload.starter().route == Route::NewLoad
            || flight.payload.read(|status| !status.has_called_loader());
        let other_loader = joined != Joined::AsLeader
            && (has_own_loader || flight.payload.starter().has_own_loader);
        Self {
            flight,
            joined,
            joined_at: now,
            assurance,
            priority,
            late,
            before_load,
            other_loader,
        }
    }

    pub(super) fn flight(&self) -> &Arc<Flight> {
        &self.flight
    }

    /// Waits until the read's deadline at the latest. The flight goes on without it. A read `may_rescue` if it has a
    /// loader of its own.
    pub(super) async fn wait(
        &self,
        around: Surroundings<'_>,
        key: &AnyKey,
        start: Start,
        may_rescue: bool,
    ) -> Waited {
        let Surroundings { context, local, lookup, launcher, origin } = around;
        let (state, id, runtime) = (&self.flight.payload, self.flight.key(), context.env.runtime());
        // If the read that runs the loader left, no load would ever end.
        let runs_loader = self.joined == Joined::AsLeader && state.starter().is_scoped;
        let (soft_timeout, load_timeout) = {
            let settings = context.settings();
            (settings.soft_timeout.filter(|_| !runs_loader), settings.load_timeout)
        };
        let end = start.end();
        let mut slow_from = soft_timeout.map_or(end, |it| start.after(it)).min(end);
        let (mut slow, mut out_of_time, mut span) = (false, false, None);
        loop {
            let progressed = state.progressed();
            let (waited, old, stage, blocked) = state.read(|status| {
                let cut_off =
                    status.cut_off && !context.writer.is_strict() && lookup.is_out_of_reach(id);
                let facts = WaiterFacts { cut_off, slow, ..self.facts(status, local) };
                let waited = self.carry_out(for_waiter(facts), status);
                (waited, facts.old, status.stage, status.may_be_blocked_at(load_timeout))
            });
            match waited {
                Some(waited) => return waited,
                None if out_of_time => return Waited::Done(Err(too_late(stage))),
                None => {}
            }
            // The flight is a refresh whose old value this read may not trust. Redis can say
            // whether that value still stands, which is quicker than the load.
            if old.is_some_and(|it| it.servable)
                && let look_up =
                    launcher.look_up(key, id, Purpose::Read, self.assurance.is_current())
                && let Some(Cached { found: Some(found), .. }) =
                    Box::pin(runtime.timeout_at(end, look_up)).await
            {
                return Waited::Done(Ok(found.answer(self.joined_at, self.assurance)));
            }
            if self.joined != Joined::AsLeader && span.is_none() {
                context.counters.shared_reads.add();
                state.waiters().add();
                span = Some(context.env.spans().wait(&context.name, id));
            }
            state.raise(&self.priority);

            // A read that will get the old value after `soft_timeout` needs no rescue.
            let patience = (may_rescue
                && !(soft_timeout.is_some() && old.is_some_and(|it| it.is_backup)))
            .then(|| origin.patience());
            if patience.is_some_and(|patience| origin.has_room() && state.claim_rescue(patience)) {
                return Waited::Rescue;
            }
            let rescue_at = patience.and_then(|patience| {
                Some(state.read(|it| it.rescue_at(patience))?.max(deadline_after(patience / 8)))
            });
            let wake_at = slow_from.min(blocked).min(rescue_at.unwrap_or(end));
            if runtime.timeout_at(wake_at, progressed).await.is_some() {
                continue;
            }
            if wake_at == slow_from || runtime.check().is_err() {
                (slow, out_of_time, slow_from) = (true, slow_from == end, end);
            }
            state.time_out_if_blocked();
        }
    }

    /// Hands on what the flight's loader read, to a loader whose read of it has ended in no answer.
    pub(super) fn hand_on_inputs(&self, tracker: &Tracker, context: &Context, local: &LocalLevel) {
        let Some(inputs) = self.flight.payload.read(|status| status.inputs.clone()) else { return };
        let log = context.writer.log();
        let dependencies = log.mirror().dependencies(inputs.dependencies.to_list());
        tracker.add(log, dependencies.written().iter().cloned());
        // An error is shared even if the load began before a write.
        let is_current = local.l1().stands(&self.flight, &dependencies);
        tracker.downgrade(if is_current { inputs.trust } else { InputTrust::Degraded });
    }

    /// The leader waits for its own load, which it may be running.
    fn outcome<'a>(&self, status: &'a FlightStatus) -> Option<&'a Outcome> {
        let is_fresh = |rescue: &&Outcome| matches!(rescue, Outcome::Answer(found) if self.joined_at < found.entry.life.fresh_until);
        let rescue = status.rescue.as_ref().filter(|_| self.joined != Joined::AsLeader);
        status.outcome.as_ref().or(rescue.filter(is_fresh))
    }

    fn facts(&self, status: &FlightStatus, local: &LocalLevel) -> WaiterFacts {
        let dependencies_stand =
            |found: &Found| local.l1().dependencies_stand(&self.flight, &found.entry.dependencies);
        let old = status.old.as_ref().map(|(old, limits)| OldValue {
            servable: self.joined_at < limits.serve_until,
            dependencies_stand: dependencies_stand(old),
            is_backup: local.now() < limits.backup_until
                && local.l1().stands(&self.flight, &old.entry.dependencies),
        });
        let end = self.outcome(status).map(|outcome| match outcome {
            Outcome::Answer(_) if status.is_private && self.joined != Joined::AsLeader => {
                FlightEnd::OtherLoaderRejected
            }
            Outcome::Answer(found) if self.before_load && found.source == Source::Origin => {
                FlightEnd::LaterLoad
            }
            Outcome::Answer(found) => {
                FlightEnd::Answer { dependencies_stand: dependencies_stand(found) }
            }
            Outcome::Failed(error)
                if self.other_loader
                    && matches!(error.kind(), ErrorKind::Rejected | ErrorKind::Config) =>
            {
                FlightEnd::OtherLoaderRejected
            }
            Outcome::Failed(error) => FlightEnd::Failed { allows_backup: error.allows_backup() },
            Outcome::Declined(_) => FlightEnd::Declined,
            Outcome::Retry => FlightEnd::Retry,
        });
        let FlightStatus { cut_off, finished, .. } = *status;
        WaiterFacts { joined: self.joined, cut_off, old, end, finished, slow: false }
    }

    /// `None` means that the read goes on waiting.
    fn carry_out(&self, step: WaiterStep, status: &FlightStatus) -> Option<Waited> {
        let serve = |found: &Found| {
            let source = if self.late { Source::L1 } else { found.source };
            // A load that began after the read needs nobody to vouch for it.
            let is_later = self.before_load && source == Source::Origin;
            let assurance = match self.joined {
                _ if is_later => Assurance::Checked,
                Joined::Unverified => Assurance::Unknown,
                _ => self.assurance,
            };
            Found { source, ..found.clone() }.answer(self.joined_at, assurance)
        };
        Some(Waited::Done(match (step, self.outcome(status), &status.old) {
            (WaiterStep::Answer, Some(Outcome::Answer(found)), _) => Ok(serve(found)),
            (WaiterStep::OldValue, _, Some((old, _))) => Ok(serve(old)),
            (WaiterStep::Backup, _, Some((old, _))) => Ok(Answer { stale: true, ..serve(old) }),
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
pub(super) async fn wait_for_any(env: &Env, flights: &[Arc<Flight>], deadline: Instant) -> Waited {
    let has_outcome = |status: &FlightStatus| status.outcome.is_some().then_some(());
    let outcomes = flights.iter().map(|flight| Box::pin(flight.payload.wait_for(has_outcome)));
    env.runtime().timeout_at(deadline, select_all(outcomes)).await;
    Waited::Retry
}

/// The error of a read that has used up its time while its flight was at this stage.
pub(super) fn too_late(stage: Stage) -> Error {
    let (kind, cause) = match stage {
        Stage::Lookup => (ErrorKind::Busy, "its turn to ask Redis"),
        Stage::Lease => (ErrorKind::Busy, "the key's lease"),
        Stage::Set => (ErrorKind::Busy, "a `set` of the key"),
        Stage::Guard => (ErrorKind::Overloaded, "the origin guard"),
        Stage::Load { .. } => (ErrorKind::LoadTimeout, "the loader"),
    };
    let limit = "`max_wait`, `load_timeout` and `command_timeout` together";
    Error::new(kind, format!("the read ran past {limit}, and was waiting for {cause}"))
}
