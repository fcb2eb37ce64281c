//! A read that was not a plain hit, as the caller's task sees it:
//!
//! ```text
//! validate -> L1 -> join or lead the key's flight -> wait -> a stale value, the fallback, the error
//! ```
//!
//! What the flight does is in [`super::pipeline`].

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use seawall_l1::{Joiner, Joining, KeyId, Miss, Phase};
use seawall_policy::{FOREVER, Joined, Purpose};
use seawall_resilience::{Refusal, deadline_after};
use tokio::time::Instant;

use super::flight::{Flight, FlightState, Found, Stage, Starter};
use super::leader::Leader;
use super::origin::{Basis, LoadChain};
use super::waiter::{Waited, Waiter, follow, too_late, wait_for_any};
use super::{
    CacheLookup, Context, LocalLevel, Origin, OwnLoader, Pipeline, Refresher, Request, Verifier,
};
use crate::{Error, ErrorKind, Key, Lookup, Mode, Source, ThreadSafe};

/// A larger batch is read in parts, so that it leaves room in the table of flights.
const MISSES_AT_ONCE: usize = 32_768;

pub(crate) struct Reader<K: Key, V: ThreadSafe> {
    context: Arc<Context<K, V>>,
    local: Arc<LocalLevel<V>>,
    lookup: Arc<CacheLookup<K, V>>,
    origin: Arc<Origin<K, V>>,
    pipeline: Arc<Pipeline<K, V>>,
    refresher: Arc<Refresher<K, V>>,
    verifier: Arc<Verifier<K, V>>,
}

struct Read<K, V> {
    key: K,
    id: KeyId,
    request: Request<V>,
    start: Start,
    /// It has been round once already.
    has_waited: bool,
    /// How often it has waited for another caller's loader, which was rejected.
    rejections: u8,
    /// If the cache answers it, the entry is to be verified.
    picked: bool,
}

impl<K, V> Read<K, V> {
    fn new(key: K, request: Request<V>, start: Start) -> Self {
        let request = Request { chain: LoadChain::current(), ..request };
        Self {
            key,
            id: KeyId::new(),
            request,
            start,
            has_waited: false,
            rejections: 0,
            picked: false,
        }
    }
}

/// What a read fixes when it begins, however often it goes round afterwards.
#[derive(Clone, Copy)]
struct Start {
    latest_flight: u64,
    /// The end of `max_wait`.
    wait_until: Instant,
    /// One `load_timeout` and one `command_timeout` later: the bound of P7.
    end: Instant,
}

enum Step<V> {
    Done(Result<Lookup<V>, Error>),
    Wait(Waiter<V>),
    /// The key has too many loads running, all of them from before a write.
    Queue(Vec<Arc<Flight<V>>>),
    /// A loader's read has found a flight that is older than its fence. That flight's value will
    /// be in Redis in a moment, and a flight of its own could only wait for the same lease.
    Follow(Arc<Flight<V>>),
    /// A loader reads a local keyspace, which may not have had the notices up to its fence.
    CatchUp(Arc<LoadChain>),
}

impl<K: Key + Clone, V: ThreadSafe> Reader<K, V> {
    pub(crate) fn new(
        context: Arc<Context<K, V>>,
        local: Arc<LocalLevel<V>>,
        lookup: Arc<CacheLookup<K, V>>,
        origin: Arc<Origin<K, V>>,
        pipeline: Arc<Pipeline<K, V>>,
        refresher: Arc<Refresher<K, V>>,
        verifier: Arc<Verifier<K, V>>,
    ) -> Self {
        Self { context, local, lookup, origin, pipeline, refresher, verifier }
    }

    /// It is boxed and out of line to keep the future of a hit small.
    #[inline(never)]
    pub(crate) fn read(
        &self,
        key: K,
        miss: Miss<V>,
        request: Request<V>,
    ) -> BoxFuture<'_, Result<Lookup<V>, Error>> {
        let mut read = Read::new(key, request, self.start());
        let step = self.begin(&mut read, miss, |leader| self.pipeline.start(leader));
        self.finish(read, step, |leader| self.pipeline.spawn(vec![leader])).boxed()
    }

    /// Reads many keys, whose flights go through the pipeline together.
    pub(crate) async fn read_many(
        &self,
        keys: Vec<K>,
        caller: Option<u64>,
    ) -> Vec<Result<Option<Arc<V>>, Error>> {
        let (mut results, mut start) = (Vec::with_capacity(keys.len()), None);
        let mut keys = keys.into_iter().enumerate();
        // Reads that go round again at the same moment form one batch again.
        let again = Mutex::new(Vec::new());
        let lead_again = |leader| again.lock().push(leader);
        while keys.len() > 0 {
            let (mut misses, mut leaders) = (Vec::new(), Vec::new());
            let expired = start.is_some_and(|it: Start| it.end <= Instant::now());
            while misses.len() < MISSES_AT_ONCE
                && let Some((place, key)) = keys.next()
            {
                results.push(Ok(self.local.hit(&key).map(|hit| hit.value).unwrap_or_else(
                    |miss| {
                        let start = *start.get_or_insert_with(|| self.start());
                        let mut read = Read::new(key, Request::new(None, caller), start);
                        let step = match expired {
                            true => Step::Done(Err(too_late(Stage::Lookup))),
                            false => self.begin(&mut read, miss, |it| leaders.push(it)),
                        };
                        misses.push(
                            self.finish(read, step, lead_again).map(move |result| (place, result)),
                        );
                        None
                    },
                )));
            }
            self.pipeline.spawn(leaders);
            let mut all = pin!(join_all(misses));
            let all = poll_fn(|context| {
                let poll = all.as_mut().poll(context);
                self.pipeline.spawn(std::mem::take(&mut *again.lock()));
                poll
            });
            for (place, result) in all.await {
                results[place] = result.map(Lookup::into_value);
            }
        }
        results
    }

    fn start(&self) -> Start {
        let (settings, command_timeout) = (self.context.settings(), self.context.command_timeout);
        let wait_until = deadline_after(settings.max_wait);
        let end = wait_until + settings.load_timeout.min(FOREVER) + command_timeout;
        Start { latest_flight: self.local.latest_flight(), wait_until, end }
    }

    fn begin(
        &self,
        read: &mut Read<K, V>,
        miss: Miss<V>,
        lead: impl FnOnce(Leader<K, V>),
    ) -> Step<V> {
        match self.context.validate(&read.key) {
            Ok(id) => (read.id, read.picked) = (id, miss.picked),
            Err(error) => return Step::Done(Err(error)),
        }
        match read.request.chain.as_ref().filter(|chain| self.lookup.is_behind(chain)) {
            Some(chain) => Step::CatchUp(Arc::clone(chain)),
            // It may have caught up only since the miss.
            None if read.request.chain.is_some() && self.context.functions.encoding.is_local() => {
                let miss = self.local.l1().probe(&read.id, self.local.now());
                self.join_or_lead(read, miss, lead)
            }
            None => self.join_or_lead(read, miss, lead),
        }
    }

    /// Serves what L1 holds if that will do, and otherwise joins or starts the key's flight.
    /// `lead` runs a flight that it starts.
    fn join_or_lead(
        &self,
        read: &mut Read<K, V>,
        mut miss: Miss<V>,
        lead: impl FnOnce(Leader<K, V>),
    ) -> Step<V> {
        let (l1, Start { latest_flight: began, wait_until, .. }) = (self.local.l1(), read.start);
        let (chain, mode) = (read.request.chain.clone(), self.local.mode());
        let shadow = mode == Mode::Shadow;
        let fence = chain
            .as_ref()
            .filter(|_| !shadow)
            .and_then(|chain| self.lookup.fence_for(chain, &read.id));
        // The flight of a read that has waited is new enough for all who waited with it.
        let starter = Starter {
            fence: fence.map(|it| if read.has_waited { Instant::now() } else { it }),
            has_own_loader: read.request.loader.is_some(),
            is_scoped: read.request.loader.as_ref().is_some_and(OwnLoader::is_scoped),
            compares: shadow,
        };
        let priority = self.origin.priority(chain.as_deref());
        // After two rejections by others' loaders it stops sharing, or many callers that are all
        // rejected would each wait for every one before it.
        let shares = read.rejections < 2;
        // A loader does not queue: the flights ahead of it may be waiting for its permit.
        let may_queue = shares
            && !shadow
            && chain.is_none()
            && (!read.has_waited || Instant::now() < wait_until);
        loop {
            let now = self.local.now();
            let held = miss.held.as_ref().filter(|_| fence.is_none() && mode == Mode::Normal);
            if let Some(found) = self.lookup.servable(&read.id, held, now) {
                if now >= found.entry.life.refresh_at {
                    let key = (&read.key, &read.id[..]);
                    if let Some(refresh) = self.refresher.lead_refresh(key, miss, &mut read.request)
                    {
                        lead(refresh);
                    }
                }
                return Step::Done(Ok(found.lookup(now)));
            }
            if chain.as_ref().is_some_and(|chain| self.origin.is_loading(chain, &read.id)) {
                let message = "a loader asked for a key that it is loading itself";
                return Step::Done(Err(Error::new(ErrorKind::Recursive, message)));
            }
            let is_too_old = |flight: &FlightState<V>| flight.starter().fence < fence;
            if fence.is_some()
                && !read.has_waited
                && let Some(ahead) = l1.verified_flight(&read.id, now)
                && is_too_old(&ahead.payload)
                && ahead.payload.phase(now, true) == Phase::Loading
            {
                ahead.payload.raise(&priority);
                return Step::Follow(ahead);
            }
            let phase = |flight: &FlightState<V>| {
                if shares && !is_too_old(flight) {
                    return match shadow {
                        true => flight.phase_in_shadow(),
                        false => flight.phase(now, read.has_waited),
                    };
                }
                // It may hold the key's lease, and wait for the permit that this read's loader holds.
                flight.raise(&priority);
                Phase::Spent
            };
            let state = || FlightState::new(priority.clone(), Stage::Lookup, starter);
            let joiner = Joiner { began, may_queue };
            let (flight, joined) = match l1.join_or_lead(&read.id, miss, now, joiner, phase, state)
            {
                Joining::Changed => {
                    miss = l1.probe(&read.id, self.local.now());
                    continue;
                }
                Joining::Full => return Step::Done(Err(Error::refused(Refusal::QueueFull))),
                Joining::Queue(ahead) => return Step::Queue(ahead),
                Joining::Join(flight, joined) => (flight, joined),
                Joining::Lead(flight, held) => {
                    let request =
                        Request { loader: read.request.loader.take(), chain, ..read.request };
                    let (own, key, purpose) =
                        (Arc::clone(&flight), read.key.clone(), Purpose::Read);
                    lead(Leader::new(&self.local, own, held, key, purpose, request, wait_until));
                    (flight, Joined::AsLeader)
                }
            };
            if joined != Joined::AsLeader && read.request.caller.is_none() {
                flight.payload.add_unlimited_waiter();
            }
            return Step::Wait(Waiter::new(flight, joined, now, priority, starter.has_own_loader));
        }
    }

    /// `lead` starts the flights that the read leads when it goes round again.
    async fn finish(
        &self,
        mut read: Read<K, V>,
        mut step: Step<V>,
        lead: impl Fn(Leader<K, V>),
    ) -> Result<Lookup<V>, Error> {
        let Context { env, functions, counters, .. } = &*self.context;
        let Start { wait_until, end, .. } = read.start;
        let mut result = loop {
            let waited = match step {
                Step::Done(result) => break result,
                Step::Wait(waiter) => {
                    let waited = waiter.wait(&self.context, &self.local, &self.lookup, end).await;
                    if let Waited::Done(Ok(_)) = &waited {
                        read.request.chain.as_ref().inspect(|chain| chain.weaken(waiter.basis()));
                        waiter.shadow().inspect(|result| counters.count_shadow_read(*result));
                    }
                    waited
                }
                Step::Queue(ahead) => Box::pin(wait_for_any(env, ahead, wait_until)).await,
                Step::Follow(ahead) => Box::pin(follow(env, ahead, wait_until)).await,
                Step::CatchUp(chain) => {
                    Box::pin(self.lookup.catch_up(&chain)).await;
                    Waited::Retry
                }
            };
            match (waited, env.runtime().check()) {
                (Waited::Done(Ok(lookup)), _) => break Ok(lookup),
                (_, Err(error)) | (Waited::Done(Err(error)), _) => break Err(error),
                (Waited::PayAndRetry, _) => match self.origin.charge(read.request.caller.take()) {
                    Ok(()) => {}
                    Err(error) => break Err(error),
                },
                (Waited::UseOwnLoader, _) => read.rejections += 1,
                (Waited::Retry, _) => {}
            }
            read.has_waited = true;
            let miss = self.local.l1().probe(&read.id, self.local.now());
            step = self.join_or_lead(&mut read, miss, &lead);
        };

        let is_hit = |it: &Lookup<V>| matches!(it.source, Source::L1 | Source::L2) && !it.stale;
        if read.picked && result.as_ref().is_ok_and(is_hit) {
            self.verifier.sample(&read.key, &read.id);
        }
        if let (Err(error), Some(fallback)) = (&result, &functions.fallback)
            && error.allows_backup()
            && let fallback = fallback(read.key, error.clone())
            && let deadline = deadline_after(self.context.settings().load_timeout)
            && let Some(Some(value)) = Box::pin(env.runtime().timeout_at(deadline, fallback)).await
        {
            let (value, source) = (Some(Arc::new(value)), Source::Fallback);
            result = Ok(Lookup { value, source, stale: false, age: Duration::ZERO });
        }
        if let Some(chain) = read.request.chain {
            chain.note(&result);
            if result.is_err() && functions.partition_of.is_some() {
                chain.note_failed_partition();
            }
        }
        counters.count_read(&result);
        result
    }

    /// What a read would get without a load. It starts no flight, and so fills nothing.
    pub(crate) async fn peek(&self, key: &K) -> Result<Option<Lookup<V>>, Error> {
        let (id, l1, now) = (self.context.validate(key)?, self.local.l1(), self.local.now());
        if self.local.mode() != Mode::Normal {
            return Ok(None);
        }
        // A load that has answered its waiters is as good as cached, though its commit is under way.
        let committing = l1.verified_flight(&id, now).and_then(|flight| {
            flight.payload.answer(now).filter(|found| l1.stands(&flight, &found.entry.tags))
        });
        let mut found = committing.map(|found| Found { source: Source::L1, ..found });
        found = found.or_else(|| self.lookup.servable(&id, l1.probe(&id, now).held.as_ref(), now));
        if found.is_none() {
            found = self.context.env.runtime().watch(self.lookup.peek(&id)).await?;
        }
        let found = found.map(|found| found.lookup(now));
        if let Some((chain, found)) = LoadChain::current().zip(found.clone()) {
            // A look without a flight passes no fence.
            if self.lookup.fence_for(&chain, &id).is_some() || self.lookup.is_behind(&chain) {
                chain.weaken(Basis::Unchecked);
            }
            chain.note(&Ok(found));
        }
        Ok(found)
    }
}
