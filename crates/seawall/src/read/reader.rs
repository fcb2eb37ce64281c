//! A read that was not a plain hit, as the caller's task sees it:
//!
//! ```text
//! validate -> L1 -> join or lead the key's flight -> wait -> a stale value, the fallback, the error
//! ```
//!
//! What the flight does is in [`super::pipeline`].

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use seawall_l1::{Held, Joining, KeyId, Miss};
use seawall_policy::{Joined, Purpose};
use seawall_resilience::{Priority, Refusal, deadline_after};
use tokio::time::timeout_at;

use super::flight::{Flight, FlightState, Found};
use super::leader::Leader;
use super::origin::LoadChain;
use super::waiter::{Waited, Waiter};
use super::{CacheLookup, Context, LocalLevel, Origin, Outcome, Pipeline, Request};
use crate::{Error, ErrorKind, Key, Lookup, Source, Value};

pub(crate) struct Reader<K: Key, V: Value> {
    context: Arc<Context<K, V>>,
    local: Arc<LocalLevel<V>>,
    lookup: Arc<CacheLookup<K, V>>,
    origin: Arc<Origin<K, V>>,
    pipeline: Arc<Pipeline<K, V>>,
}

struct Read<K, V> {
    key: K,
    id: KeyId,
    request: Request<V>,
    is_retry: bool,
}

enum Step<V> {
    Done(Result<Lookup<V>, Error>),
    Wait(Waiter<V>),
}

impl<K: Key, V: Value> Reader<K, V> {
    pub(crate) fn context(&self) -> &Context<K, V> {
        &self.context
    }
}

impl<K: Key + Clone, V: Value> Reader<K, V> {
    pub(crate) fn new(
        context: Arc<Context<K, V>>,
        local: Arc<LocalLevel<V>>,
        lookup: Arc<CacheLookup<K, V>>,
        origin: Arc<Origin<K, V>>,
        pipeline: Pipeline<K, V>,
    ) -> Self {
        Self { context, local, lookup, origin, pipeline: Arc::new(pipeline) }
    }

    pub(crate) fn is_bypassed(&self) -> bool {
        self.local.is_bypassed()
    }

    /// It is boxed and out of line to keep the future of a hit small.
    #[inline(never)]
    pub(crate) fn read(
        &self,
        key: K,
        miss: Miss<V>,
        request: Request<V>,
    ) -> BoxFuture<'_, Result<Lookup<V>, Error>> {
        let mut leaders = Vec::new();
        let (read, step) = self.begin(key, miss, request, &mut leaders);
        self.pipeline.spawn(leaders);
        self.finish(read, step).boxed()
    }

    /// Reads many keys, whose flights go through the pipeline together.
    pub(crate) async fn read_many(
        &self,
        keys: Vec<K>,
        caller: Option<u64>,
    ) -> Vec<Result<Option<Arc<V>>, Error>> {
        let (mut results, mut misses, mut leaders) =
            (Vec::with_capacity(keys.len()), vec![], vec![]);
        for (place, key) in keys.into_iter().enumerate() {
            results.push(Ok(self.local.hit(&key).unwrap_or_else(|miss| {
                let (read, step) = self.begin(key, miss, Request::new(None, caller), &mut leaders);
                misses.push(self.finish(read, step).map(move |result| (place, result)));
                None
            })));
        }
        self.pipeline.spawn(leaders);
        for (place, result) in join_all(misses).await {
            results[place] = result.map(Lookup::into_value);
        }
        results
    }

    fn begin(
        &self,
        key: K,
        miss: Miss<V>,
        request: Request<V>,
        leaders: &mut Vec<Leader<K, V>>,
    ) -> (Read<K, V>, Step<V>) {
        let valid = self.context.validate(&key);
        let mut read = Read { key, id: KeyId::new(), request, is_retry: false };
        let step = valid.map(|id| {
            read.id = id;
            self.join_or_lead(&mut read, miss, leaders)
        });
        (read, step.unwrap_or_else(|error| Step::Done(Err(error))))
    }

    /// Serves what L1 holds if that will do, and otherwise joins or starts the key's flight.
    fn join_or_lead(
        &self,
        read: &mut Read<K, V>,
        mut miss: Miss<V>,
        leaders: &mut Vec<Leader<K, V>>,
    ) -> Step<V> {
        let l1 = self.local.l1();
        loop {
            let now = self.local.now();
            if let Some(found) = self.lookup.servable(&read.id, miss.held.as_ref(), now) {
                if now >= found.entry.life.refresh_at {
                    leaders.extend(self.lead_refresh(read, miss));
                }
                return Step::Done(Ok(found.lookup(now)));
            }
            let chain = LoadChain::current();
            if chain.as_ref().is_some_and(|chain| self.origin.is_loading(chain, &read.id)) {
                let message = "a loader asked for a key that it is loading itself";
                return Step::Done(Err(Error::new(ErrorKind::Recursive, message)));
            }
            let priority = self.origin.priority(chain.as_deref());
            let state = || FlightState::new(priority.clone());
            let (flight, joined) =
                match l1.join_or_lead(&read.id, miss, now, |it| it.is_joinable(now), state) {
                    Joining::Changed => {
                        miss = l1.probe(&read.id, self.local.now());
                        continue;
                    }
                    Joining::Full => return Step::Done(Err(Error::refused(Refusal::QueueFull))),
                    Joining::Join { flight, .. } if read.is_retry => (flight, Joined::OnRetry),
                    Joining::Join { flight, verified: true } => (flight, Joined::Verified),
                    Joining::Join { flight, verified: false } => (flight, Joined::Unverified),
                    Joining::Lead(flight, held) => {
                        let request =
                            Request { loader: read.request.loader.take(), chain, ..read.request };
                        leaders.push(self.lead(
                            &flight,
                            held,
                            read.key.clone(),
                            Purpose::Read,
                            request,
                        ));
                        (flight, Joined::AsLeader)
                    }
                };
            if joined != Joined::AsLeader && read.request.caller.is_none() {
                flight.payload.add_unlimited_waiter();
            }
            return Step::Wait(Waiter::new(flight, joined, now, priority));
        }
    }

    async fn finish(&self, mut read: Read<K, V>, mut step: Step<V>) -> Result<Lookup<V>, Error> {
        let Context { settings, functions, counters, .. } = &*self.context;
        let patience = settings.max_wait.saturating_add(settings.load_timeout).saturating_mul(2);
        let give_up_at = self.local.now() + patience;
        let mut result = loop {
            let waiter = match step {
                Step::Done(result) => break result,
                Step::Wait(waiter) => waiter,
            };
            match waiter.wait(&self.context, &self.local, &self.lookup).await {
                Waited::Done(result) => break result,
                Waited::PayAndRetry => match self.origin.charge(read.request.caller.take()) {
                    Ok(()) => {}
                    Err(error) => break Err(error),
                },
                Waited::Retry => {}
            }
            let (now, mut leaders) = (self.local.now(), Vec::new());
            if now > give_up_at {
                break Err(Error::refused(Refusal::NoPermitInTime));
            }
            read.is_retry = true;
            let miss = self.local.l1().probe(&read.id, now);
            step = self.join_or_lead(&mut read, miss, &mut leaders);
            self.pipeline.spawn(leaders);
        };

        if let (Err(error), Some(fallback)) = (&result, &functions.fallback)
            && error.allows_backup()
            && let fallback = fallback(read.key, error.clone())
            && let Ok(Some(value)) =
                timeout_at(deadline_after(settings.load_timeout), fallback).await
        {
            result =
                Ok(Lookup { value: Some(Arc::new(value)), source: Source::Fallback, stale: false });
        }
        counters.count_read(&result);
        result
    }

    /// What a read would get without a load. It starts no flight, and so fills nothing.
    pub(crate) async fn peek(&self, key: &K) -> Result<Option<Lookup<V>>, Error> {
        let (id, l1, now) = (self.context.validate(key)?, self.local.l1(), self.local.now());
        // A load that has answered its waiters is as good as cached, though its commit is under way.
        let committing = l1.verified_flight(&id, now).and_then(|flight| {
            flight.payload.answer(now).filter(|found| l1.stands(&flight, &found.entry.tags))
        });
        let mut found = committing.map(|found| Found { source: Source::L1, ..found });
        found = found.or_else(|| self.lookup.servable(&id, l1.probe(&id, now).held.as_ref(), now));
        if found.is_none() {
            found = self.lookup.peek(&id).await;
        }
        Ok(found.map(|found| found.lookup(now)))
    }

    /// Starts the refresh of an entry of L1 that has fallen due, unless that must wait.
    fn lead_refresh(&self, read: &mut Read<K, V>, miss: Miss<V>) -> Option<Leader<K, V>> {
        if self.origin.backoff().is_waiting(miss.hash, self.local.now()) {
            return None;
        }
        let permit = self.origin.refresh_permit(&read.request)?;
        let Joining::Lead(flight, held) = self.join_in_background(&read.id, miss) else {
            return None;
        };
        let request = Request::new(read.request.loader.take(), None);
        let mut leader = self.lead(&flight, held, read.key.clone(), Purpose::Refresh, request);
        leader.become_refresh(permit);
        Some(leader)
    }

    /// Starts or joins the flight of each key, and returns a future for each one's outcome.
    pub(crate) fn load_in_background(
        &self,
        keys: Vec<(K, KeyId)>,
        purpose: Purpose,
    ) -> Vec<impl Future<Output = Outcome<V>> + use<K, V>> {
        let mut leaders = Vec::new();
        let join = |(key, id): (K, KeyId)| {
            let joining =
                self.join_in_background(&id, self.local.l1().probe(&id, self.local.now()));
            let flight = match joining {
                Joining::Lead(flight, held) => {
                    leaders.push(self.lead(&flight, held, key, purpose, Request::new(None, None)));
                    Ok(flight)
                }
                Joining::Join { flight, .. } => Ok(flight),
                Joining::Changed => Err(Outcome::Passed),
                Joining::Full => Err(Outcome::Failed(Error::refused(Refusal::QueueFull))),
            };
            async move {
                match flight {
                    Ok(flight) => flight.payload.outcome().await,
                    Err(outcome) => outcome,
                }
            }
        };
        let outcomes = keys.into_iter().map(join).collect();
        self.pipeline.spawn(leaders);
        outcomes
    }

    fn join_in_background(&self, id: &[u8], miss: Miss<V>) -> Joining<V, FlightState<V>> {
        let state = || FlightState::new(Priority::Background);
        self.local.l1().join_or_lead(id, miss, self.local.now(), |_| true, state)
    }

    fn lead(
        &self,
        flight: &Arc<Flight<V>>,
        held: Option<Held<V>>,
        key: K,
        purpose: Purpose,
        request: Request<V>,
    ) -> Leader<K, V> {
        let deadline = deadline_after(self.context.settings.max_wait);
        Leader::new(&self.local, Arc::clone(flight), held, key, purpose, request, deadline)
    }
}
