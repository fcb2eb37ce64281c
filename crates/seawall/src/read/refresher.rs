//! Flights that no caller waits for: refreshes, pins, warm-ups and verifications.

use std::sync::Arc;

use seawall_l1::{Held, Joiner, Joining, KeyId, Miss, Phase};
use seawall_policy::Purpose;
use seawall_resilience::{Priority, Refusal, deadline_after};

use super::flight::{Flight, FlightState, Stage, Starter};
use super::leader::Leader;
use super::{Context, LocalLevel, Origin, Outcome, Pipeline, Request};
use crate::{Error, Key, ThreadSafe};

pub(crate) struct Refresher<K: Key, V: ThreadSafe> {
    context: Arc<Context<K, V>>,
    local: Arc<LocalLevel<V>>,
    origin: Arc<Origin<K, V>>,
    pipeline: Arc<Pipeline<K, V>>,
}

impl<K: Key, V: ThreadSafe> Refresher<K, V> {
    pub(crate) fn context(&self) -> &Context<K, V> {
        &self.context
    }
}

impl<K: Key + Clone, V: ThreadSafe> Refresher<K, V> {
    pub(crate) fn new(
        context: Arc<Context<K, V>>,
        local: Arc<LocalLevel<V>>,
        origin: Arc<Origin<K, V>>,
        pipeline: Arc<Pipeline<K, V>>,
    ) -> Self {
        Self { context, local, origin, pipeline }
    }

    pub(crate) fn is_bypassed(&self) -> bool {
        self.local.is_bypassed()
    }

    /// Starts the refresh of an entry of L1 that a read has found due, unless that must wait.
    pub(super) fn lead_refresh(
        &self,
        (key, id): (&K, &[u8]),
        miss: Miss<V>,
        request: &mut Request<V>,
    ) -> Option<Leader<K, V>> {
        if self.origin.backoff().is_waiting(miss.hash, self.local.now()) {
            return None;
        }
        let permit = self.origin.refresh_permit(request)?;
        let starter = Starter { has_own_loader: request.loader.is_some(), ..Starter::default() };
        let Joining::Lead(flight, held) = self.join(id, miss, starter) else { return None };
        let request = Request::new(request.loader.take(), None);
        let mut leader = self.lead(flight, held, key.clone(), Purpose::Refresh, request);
        leader.become_refresh(permit);
        Some(leader)
    }

    /// Starts or joins the flight of each key, and returns a future for each one's outcome.
    pub(crate) fn load(
        &self,
        keys: Vec<(K, KeyId)>,
        purpose: Purpose,
    ) -> Vec<impl Future<Output = Outcome<V>> + use<K, V>> {
        let mut leaders = Vec::new();
        let join = |(key, id): (K, KeyId)| {
            let miss = self.local.l1().probe(&id, self.local.now());
            let flight = match self.join(&id, miss, Starter::default()) {
                Joining::Lead(flight, held) => {
                    let request = Request::new(None, None);
                    leaders.push(self.lead(Arc::clone(&flight), held, key, purpose, request));
                    Ok(flight)
                }
                Joining::Join(flight, _) => Ok(flight),
                Joining::Changed | Joining::Queue(_) => Err(Outcome::Passed),
                Joining::Full => Err(Outcome::Failed(Error::refused(Refusal::QueueFull))),
            };
            let env = Arc::clone(&self.context.env);
            async move {
                let flight = match flight {
                    Ok(flight) => flight,
                    Err(outcome) => return outcome,
                };
                let ended =
                    flight.payload.wait_for(|it| it.outcome.clone().filter(|_| it.finished));
                env.runtime().watch(ended).await.unwrap_or_else(Outcome::Failed)
            }
        };
        let outcomes = keys.into_iter().map(join).collect();
        self.pipeline.spawn(leaders);
        outcomes
    }

    /// Compares the key's entry with a load, in a flight that no read can join and so wait for.
    pub(crate) fn verify(&self, key: K, id: &[u8]) -> impl Future<Output = Outcome<V>> + use<K, V> {
        let (l1, starter) = (self.local.l1(), Starter { compares: true, ..Starter::default() });
        let state = FlightState::new(Priority::Background, Stage::Lookup, starter);
        let (flight, held) = (l1.unlisted_flight(id, state), l1.probe(id, self.local.now()).held);
        let request = Request::new(None, None);
        let leader = self.lead(Arc::clone(&flight), held, key, Purpose::Verify, request);
        self.pipeline.spawn(vec![leader]);
        async move { flight.payload.wait_for(|it| it.outcome.clone()).await }
    }

    /// Background work never replaces the key's current flight, whatever its state.
    fn join(&self, id: &[u8], miss: Miss<V>, starter: Starter) -> Joining<V, FlightState<V>> {
        let (now, joiner) = (self.local.now(), Joiner { began: u64::MAX, may_queue: true });
        let phase = |flight: &FlightState<V>| match flight.phase(now, false) {
            Phase::Loading => Phase::Loading,
            Phase::Ending | Phase::Spent => Phase::Ending,
        };
        let state = || FlightState::new(Priority::Background, Stage::Lookup, starter);
        self.local.l1().join_or_lead(id, miss, now, joiner, phase, state)
    }

    fn lead(
        &self,
        flight: Arc<Flight<V>>,
        held: Option<Held<V>>,
        key: K,
        purpose: Purpose,
        request: Request<V>,
    ) -> Leader<K, V> {
        let deadline = deadline_after(self.context.settings().max_wait);
        Leader::new(&self.local, flight, held, key, purpose, request, deadline)
    }
}
