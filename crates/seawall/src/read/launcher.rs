//! Starts the flights that are no read's own: refreshes, pins and warm-ups, a look in the cache that
//! loads nothing, and a load that stores nothing.

use std::sync::Arc;

use futures_util::future::join_all;
use seawall_l1::{Joiner, Joining, KeyId, Miss, Phase};
use seawall_policy::Purpose;
use seawall_resilience::{Priority, Refusal, deadline_after};

use super::context::Context;
use super::flight::{
    Flight, FlightState, FlightStatus, Found, Outcome, Route, Stage, Starter, Store,
};
use super::functions::OwnLoader;
use super::leader::Leader;
use super::load::Origin;
use super::local::LocalLevel;
use super::lookup::CacheLookup;
use super::pipeline::Pipeline;
use super::request::Request;
use crate::Error;
use crate::answer::InputTrust;
use crate::key::AnyKey;

/// Background work never joins a flight merely because that began after it.
const BACKGROUND: Joiner = Joiner { began: u64::MAX, may_queue: true };

pub(crate) struct Launcher {
    context: Arc<Context>,
    local: Arc<LocalLevel>,
    lookup: Arc<CacheLookup>,
    origin: Arc<Origin>,
    pipeline: Arc<Pipeline>,
}

/// What a look in the cache has found.
pub(crate) struct Cached {
    /// What a read would be served without a load.
    pub(crate) found: Option<Found>,
    /// Redis could not be asked.
    pub(crate) cut_off: bool,
}

impl Launcher {
    pub(crate) fn new(
        context: Arc<Context>,
        local: Arc<LocalLevel>,
        lookup: Arc<CacheLookup>,
        origin: Arc<Origin>,
        pipeline: Arc<Pipeline>,
    ) -> Self {
        Self { context, local, lookup, origin, pipeline }
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    pub(crate) fn is_bypassed(&self) -> bool {
        self.local.is_bypassed()
    }

    /// Starts the refresh of an entry of L1 that a read has found due, unless that must wait. It takes
    /// the read's own loader if it does.
    pub(super) fn lead_refresh(
        &self,
        (key, id): (&AnyKey, &[u8]),
        miss: Miss,
        loader: &mut Option<OwnLoader>,
    ) -> Option<Leader> {
        if self.origin.backoff().is_waiting(miss.hash, self.local.now()) {
            return None;
        }
        let permit = self.origin.refresh_permit(loader.is_some())?;
        let starter = Starter { has_own_loader: loader.is_some(), ..Starter::default() };
        let Joining::Lead(flight) = self.join(id, miss, starter) else { return None };
        let mut leader = self.lead(&flight, key.clone(), Purpose::Refresh);
        leader.request.loader = loader.take();
        leader.request.become_refresh(permit);
        Some(leader)
    }

    /// Starts or joins the flight of each key, and returns a future for each one's outcome.
    pub(crate) fn load(
        &self,
        keys: Vec<(AnyKey, KeyId)>,
        purpose: Purpose,
    ) -> Vec<impl Future<Output = Outcome> + use<>> {
        let mut leaders = Vec::new();
        let join = |(key, id): (AnyKey, KeyId)| {
            let flight = match self.join(&id, self.local.probe(&id), Starter::default()) {
                Joining::Lead(flight) => {
                    leaders.push(self.lead(&flight, key, purpose));
                    Ok(flight)
                }
                Joining::Join(flight, _) => Ok(flight),
                Joining::Changed | Joining::Queue(_) => Err(Outcome::Retry),
                Joining::Full => Err(Outcome::Failed(Error::refused(Refusal::QueueFull))),
            };
            let context = Arc::clone(&self.context);
            async move {
                match flight {
                    Ok(flight) => outcome_of(&flight, &context).await,
                    Err(outcome) => outcome,
                }
            }
        };
        let outcomes = keys.into_iter().map(join).collect();
        self.pipeline.spawn(leaders);
        outcomes
    }

    /// As [`look_up`](Self::look_up), for work that no read waits for.
    pub(crate) async fn look_up_in_background(
        &self,
        key: &AnyKey,
        id: &[u8],
        purpose: Purpose,
    ) -> Option<Found> {
        self.look_up(key, id, purpose, self.local.follows_log()).await.found
    }

    /// Looks for a key in L1 and then in Redis. It loads nothing and stores nothing.
    pub(super) async fn look_up(
        &self,
        key: &AnyKey,
        id: &[u8],
        purpose: Purpose,
        is_current: bool,
    ) -> Cached {
        let (l1, now) = (self.local.l1(), self.local.now());
        let held = l1.probe(id, now, is_current).held.filter(|_| !self.is_bypassed());
        if let Some(found) = self.lookup.servable(id, held.as_ref(), now) {
            return Cached { found: Some(found), cut_off: false };
        }
        let flight = l1.unlisted_flight(id, now, is_current, background(Route::CacheOnly));
        self.pipeline.spawn(vec![self.lead(&flight, key.clone(), purpose)]);
        cached(&flight).await
    }

    /// As [`look_up`](Self::look_up) for many keys, and what Redis has is put in L1 as a read would.
    pub(crate) async fn look_up_and_keep(&self, keys: &[(AnyKey, KeyId)]) -> Vec<Cached> {
        let mut leaders = Vec::new();
        let mut begin = |key: &AnyKey, id: &[u8]| {
            let (l1, now) = (self.local.l1(), self.local.now());
            if let Some(found) = self.lookup.servable(id, self.local.probe(id).held.as_ref(), now) {
                return Err(Cached { found: Some(found), cut_off: false });
            }
            let flight =
                l1.flight_beside(id, now, self.local.follows_log(), background(Route::CacheOnly));
            let flight = flight.ok_or(Cached { found: None, cut_off: true })?;
            leaders.push(self.lead(&flight, key.clone(), Purpose::Read));
            Ok(flight)
        };
        let begun = Vec::from_iter(keys.iter().map(|(key, id)| begin(key, id)));
        self.pipeline.spawn(leaders);
        let finish = |begun: Result<Arc<Flight>, Cached>| async move {
            match begun {
                Ok(flight) => cached(&flight).await,
                Err(known) => known,
            }
        };
        join_all(begun.into_iter().map(finish)).await
    }

    /// Loads a key to verify its entry, in a flight that no read can join and so wait for. Also says
    /// what the loader made the value from. `None` if the load fails or the guard has no room.
    pub(crate) async fn load_uncached(&self, key: &AnyKey) -> Option<(Found, InputTrust)> {
        let outcome = self.load_apart(key.clone(), None, Purpose::Verify, Priority::Background);
        let found = outcome.await.into_answer()?;
        let inputs = found.entry.inputs;
        Some((found, inputs))
    }

    /// Starts a load that stores nothing, and returns a future for its outcome.
    pub(super) fn load_apart(
        &self,
        key: AnyKey,
        loader: Option<OwnLoader>,
        purpose: Purpose,
        priority: Priority,
    ) -> impl Future<Output = Outcome> + use<> {
        let starter = Starter { route: Route::OriginOnly(Store::Nowhere), ..Starter::default() };
        let state = FlightState::new(priority, Stage::Lookup, starter);
        let flight = self.local.l1().unlisted_flight(&key.id(), self.local.now(), false, state);
        let mut leader = self.lead(&flight, key, purpose);
        leader.request.loader = loader;
        self.pipeline.spawn(vec![leader]);
        let context = Arc::clone(&self.context);
        async move { outcome_of(&flight, &context).await }
    }

    /// Background work never replaces the key's current flight, whatever its state.
    fn join(&self, id: &[u8], miss: Miss, starter: Starter) -> Joining<FlightState> {
        let now = self.local.now();
        let phase = |flight: &FlightState| match flight.phase(Route::ThroughCache, now, false) {
            Phase::Loading | Phase::LoadingForEarlier | Phase::LoadingForOthers => Phase::Loading,
            Phase::Ending | Phase::Spent => Phase::Ending,
        };
        let state = || FlightState::new(Priority::Background, Stage::Lookup, starter);
        self.local.l1().join_or_lead(id, miss, now, BACKGROUND, phase, state)
    }

    fn lead(&self, flight: &Arc<Flight>, key: AnyKey, purpose: Purpose) -> Leader {
        let deadline = deadline_after(self.context.settings().max_wait);
        Leader::new(&self.local, Arc::clone(flight), Request::new(key, purpose, deadline))
    }
}

fn background(route: Route) -> FlightState {
    FlightState::new(Priority::Background, Stage::Lookup, Starter { route, ..Starter::default() })
}

/// It needs no timer: each step of a lookup has a deadline, and a runtime that ends drops its leader.
async fn cached(flight: &Flight) -> Cached {
    let result = |status: &FlightStatus| {
        let outcome = status.outcome.clone().filter(|_| status.finished)?;
        Some(Cached { found: outcome.into_answer(), cut_off: status.cut_off })
    };
    flight.payload.wait_for(result).await
}

/// Waits until the flight has ended, or its loader is found to block its thread.
async fn outcome_of(flight: &Flight, context: &Context) -> Outcome {
    let (state, runtime) = (&flight.payload, context.env.runtime());
    loop {
        let ended = state.wait_for(|status| status.outcome.clone().filter(|_| status.finished));
        let look_at =
            state.read(|status| status.may_be_blocked_at(context.settings().load_timeout));
        if let Some(outcome) = runtime.timeout_at(look_at, ended).await {
            return outcome;
        }
        if let Some(error) = state.time_out_if_blocked().or(runtime.check().err()) {
            return Outcome::Failed(error);
        }
    }
}
