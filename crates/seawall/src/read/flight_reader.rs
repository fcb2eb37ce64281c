//! A read that needs a flight, as the caller's task sees it:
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

use futures_util::future::join_all;
use parking_lot::Mutex;
use seawall_l1::{Dependencies, Joiner, Joining, Miss, Phase};
use seawall_policy::{Joined, Purpose};
use seawall_resilience::{Refusal, deadline_after};
use tokio::time::Instant;
use tracing::Span;

use super::call::{Read, Start};
use super::canary::CanarySender;
use super::context::Context;
use super::first_lookup::Looked;
use super::flight::{Flight, FlightState, Route, Stage, Starter, Store};
use super::freshness::Freshness;
use super::functions::OwnLoader;
use super::launcher::Launcher;
use super::leader::Leader;
use super::load::Origin;
use super::local::LocalLevel;
use super::lookup::CacheLookup;
use super::nested::Nesting;
use super::pipeline::Pipeline;
use super::reading::Reading;
use super::request::Request;
use super::waiter::{Surroundings, Waited, Waiter, too_late, wait_for_any};
use crate::answer::{Answer, InputTrust};

use crate::log::Assurance;
use crate::{Error, ErrorKind, Source};

pub(crate) struct FlightReader {
    context: Arc<Context>,
    freshness: Freshness,
    local: Arc<LocalLevel>,
    lookup: Arc<CacheLookup>,
    origin: Arc<Origin>,
    pipeline: Arc<Pipeline>,
    launcher: Arc<Launcher>,
    canaries: Arc<CanarySender>,
}

enum Step {
    Done(Result<Answer, Error>),
    Wait(Waiter),
    /// The key has too many loads running, all of them from before a write.
    Queue(Vec<Arc<Flight>>),
}

impl FlightReader {
    pub(crate) fn new(
        context: Arc<Context>,
        local: Arc<LocalLevel>,
        lookup: Arc<CacheLookup>,
        origin: Arc<Origin>,
        pipeline: Arc<Pipeline>,
        launcher: Arc<Launcher>,
    ) -> Self {
        let freshness = Freshness::new(Arc::clone(&context));
        let canaries =
            CanarySender::start(context.clone(), local.clone(), origin.clone(), launcher.clone());
        Self { context, freshness, local, lookup, origin, pipeline, launcher, canaries }
    }

    /// The flight begins at once, and not when the future is polled. A read that has `looked` in Redis brings
    /// its span.
    pub(super) fn read(
        &self,
        read: Read,
        looked: Option<(Looked<'_>, Span)>,
        start: Start,
        assurance: Assurance,
    ) -> impl Future<Output = Result<Answer, Error>> + use<'_> {
        let (looked, span) = looked.unzip();
        let (reading, step) = self.begin((read, looked), start, assurance, |leader| {
            self.pipeline.spawn_in(vec![leader], span)
        });
        self.finish(reading, step, |leader| self.pipeline.spawn(vec![leader]))
    }

    /// Reads many keys, whose flights go through the pipeline together.
    pub(super) async fn read_many(
        &self,
        reads: Vec<(Read, Option<Looked<'_>>)>,
        span: Option<Span>,
        start: Start,
        assurance: Assurance,
    ) -> Vec<Result<Answer, Error>> {
        // Reads that go round again at the same moment form one batch again.
        let (mut leaders, again) = (Vec::new(), Mutex::new(Vec::new()));
        let is_too_late = start.end() <= Instant::now();
        let begin = |(read, looked)| {
            let (reading, step) = match is_too_late {
                true => (
                    Reading::new(read, start, assurance, &self.local).0,
                    Step::Done(Err(too_late(Stage::Lookup))),
                ),
                false => {
                    self.begin((read, looked), start, assurance, |leader| leaders.push(leader))
                }
            };
            self.finish(reading, step, |leader| again.lock().push(leader))
        };
        let mut all = pin!(join_all(reads.into_iter().map(begin)));
        self.pipeline.spawn_in(leaders, span);
        let all = poll_fn(|context| {
            let poll = all.as_mut().poll(context);
            self.pipeline.spawn(std::mem::take(&mut *again.lock()));
            poll
        });
        all.await
    }

    /// Starts the flights of reads whose callers have gone.
    pub(super) fn start_flights(
        &self,
        reads: impl Iterator<Item = Read>,
        start: Start,
        assurance: Assurance,
    ) {
        let mut leaders = Vec::new();
        reads.for_each(|read| {
            drop(self.begin((read, None), start, assurance, |it| leaders.push(it)))
        });
        self.pipeline.spawn(leaders);
    }

    #[cfg(feature = "derive")]
    pub(super) fn origin(&self) -> &Origin {
        &self.origin
    }

    fn begin(
        &self,
        (read, looked): (Read, Option<Looked<'_>>),
        start: Start,
        assurance: Assurance,
        lead: impl FnOnce(Leader),
    ) -> (Reading, Step) {
        let (mut read, miss) = Reading::new(read, start, assurance, &self.local);
        match self.context.validate(&read.key) {
            Ok(id) => read.id = id,
            Err(error) => return (read, Step::Done(Err(error))),
        }
        read.tracker().iter().for_each(|tracker| tracker.begin_read(&self.context, &read.id));
        // The trust is checked first, and then L1. What L1 had before the trust began may be older than a
        // write that has returned.
        let is_good = miss.is_current && assurance.is_current() && read.nesting.is_none();
        let miss = if is_good { miss } else { self.probe(&read) };
        let step = self.join_or_lead(&mut read, miss, |mut leader| {
            looked.into_iter().for_each(|looked| looked.hand_to(&mut leader, &self.local));
            lead(leader);
        });
        (read, step)
    }

    fn probe(&self, read: &Reading) -> Miss {
        self.local.l1().probe(&read.id, self.local.now(), read.assurance.is_current())
    }

    /// Serves what L1 holds if that will do, and otherwise joins or starts the key's flight.
    /// `lead` runs a flight that it starts.
    fn join_or_lead(&self, read: &mut Reading, mut miss: Miss, lead: impl FnOnce(Leader)) -> Step {
        let (l1, began, wait_until) =
            (self.local.l1(), read.latest_flight, read.start.wait_until());
        let is_private = read.loader.is_some() && self.freshness.may_be_in_transaction(&read.id);
        let is_open = self.local.is_open(&read.id);
        if read.route == Route::ThroughCache
            && (is_private || is_open || !self.freshness.accepts(read.assurance))
        {
            read.route = Route::NewLoad;
        }
        let (chain, route) = (read.nesting.as_ref().map(Nesting::chain).cloned(), read.route);

        chain.iter().for_each(|chain| chain.note_read());
        read.loader.iter().for_each(|_| self.context.note_loader());
        let is_through_cache = route == Route::ThroughCache;
        let starter = Starter {
            has_own_loader: read.loader.is_some(),
            is_scoped: read.loader.as_ref().is_some_and(OwnLoader::is_scoped),
            route,
        };
        let priority = self.origin.priority(chain.as_deref());
        // After two rejections by others' loaders it stops sharing, or many callers that are all
        // rejected would each wait for every one before it.
        let shares = read.rejections < 2 && !is_private;
        // A loader does not queue: the flights ahead of it may be waiting for its permit.
        let may_queue = shares
            && matches!(route, Route::ThroughCache | Route::NewLoad)
            && chain.is_none()
            && (!read.has_waited || Instant::now() < wait_until);
        loop {
            let now = self.local.now();
            let held = miss.held.as_ref().filter(|_| is_through_cache && !self.local.is_bypassed());
            if let Some(found) = self.lookup.servable(&read.id, held, now) {
                self.canaries.use_hit(&read.key, &mut read.loader);
                if now >= found.entry.life.refresh_at {
                    let key = (&read.key, &read.id[..]);
                    if let Some(refresh) = self.launcher.lead_refresh(key, miss, &mut read.loader) {
                        lead(refresh);
                    }
                }
                return Step::Done(Ok(found.answer(now, read.assurance)));
            }
            if chain.as_ref().is_some_and(|chain| self.origin.is_loading(chain, &read.id)) {
                let message = "a loader asked for a key that it is loading itself";
                return Step::Done(Err(Error::new(ErrorKind::Recursive, message)));
            }
            read.pause = read.pause.take().or_else(|| Some(chain.as_ref()?.pause()));
            let phase = |flight: &FlightState| {
                if shares {
                    return flight.phase(route, now, read.has_waited);
                }
                // It may hold the key's lease, and wait for the permit that this read's loader holds.
                flight.raise(&priority);
                Phase::Spent
            };
            let state = || {
                let state = FlightState::new(priority.clone(), Stage::Lookup, starter);
                state.update(|status| status.is_private = is_private);
                state
            };
            let joiner = Joiner { began, may_queue };
            let (flight, joined) = match l1.join_or_lead(&read.id, miss, now, joiner, phase, state)
            {
                Joining::Changed => {
                    miss = self.probe(read);
                    continue;
                }
                Joining::Full => return Step::Done(Err(Error::refused(Refusal::QueueFull))),
                Joining::Queue(ahead) => return Step::Queue(ahead),
                Joining::Join(flight, joined) => (flight, joined),
                Joining::Lead(flight) => {
                    let request = Request {
                        loader: read.loader.take(),
                        caller: read.caller,
                        chain,
                        ..Request::new(read.key.clone(), Purpose::Read, wait_until)
                    };
                    lead(Leader::new(&self.local, Arc::clone(&flight), request));
                    (flight, Joined::AsLeader)
                }
            };
            if joined != Joined::AsLeader && read.caller.is_none() {
                flight.payload.add_unlimited_waiter();
            }
            return Step::Wait(Waiter::new(
                flight,
                joined,
                (now, read.assurance),
                priority,
                starter.has_own_loader,
            ));
        }
    }

    /// `lead` starts the flights that the read leads when it goes round again.
    #[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
    fn finish(
        &self,
        mut read: Reading,
        mut step: Step,
        lead: impl Fn(Leader),
    ) -> impl Future<Output = Result<Answer, Error>> {
        async move {
            let result = self.wait(&mut read, &mut step, lead).await;
            if let (Some(tracker), Step::Wait(waiter), Err(_)) = (read.tracker(), &step, &result) {
                waiter.hand_on_inputs(tracker, &self.context, &self.local);
            }
            if let Some(pause) = read.pause.take() {
                Box::pin(pause.end(read.start.end())).await;
            }
            self.conclude(&read, result).await
        }
    }

    async fn wait(
        &self,
        read: &mut Reading,
        step: &mut Step,
        lead: impl Fn(Leader),
    ) -> Result<Answer, Error> {
        let (env, wait_until) = (&self.context.env, read.start.wait_until());
        loop {
            let waited = match &*step {
                Step::Done(result) => break result.clone(),
                Step::Wait(waiter) => match self.wait_for(waiter, read).await {
                    Waited::Rescue => Box::pin(self.rescue(waiter, read, &lead)).await,
                    waited => waited,
                },
                Step::Queue(ahead) => Box::pin(wait_for_any(env, ahead, wait_until)).await,
            };
            match (waited, env.runtime().check()) {
                (Waited::Done(Ok(answer)), _) => break Ok(answer),
                (_, Err(error)) | (Waited::Done(Err(error)), _) => break Err(error),
                (Waited::PayAndRetry, _) => match self.origin.charge(read.caller.take()) {
                    Ok(()) => {}
                    Err(error) => break Err(error),
                },
                (Waited::UseOwnLoader, _) => read.rejections += 1,
                (Waited::Retry | Waited::Rescue, _) => {}
            }
            read.has_waited = true;
            let miss = self.probe(read);
            *step = self.join_or_lead(read, miss, &lead);
        }
    }

    fn wait_for(&self, waiter: &Waiter, read: &Reading) -> impl Future<Output = Waited> {
        let Self { context, local, lookup, launcher, origin, .. } = self;
        let around = Surroundings { context, local, lookup, launcher, origin };
        waiter.wait(
            around,
            &read.key,
            read.start,
            read.loader.as_ref().is_some_and(OwnLoader::may_rescue),
        )
    }

    /// Runs the read's own loader beside a load that looks stuck, and gives that load's other waiters the
    /// answer. If it gets none, the read goes back to waiting. The stuck load keeps its lease.
    async fn rescue(
        &self,
        stuck: &Waiter,
        read: &mut Reading,
        lead: impl FnOnce(Leader),
    ) -> Waited {
        let (now, chain) = (self.local.now(), read.nesting.as_ref().map(Nesting::chain).cloned());
        let (priority, route) =
            (self.origin.priority(chain.as_deref()), Route::OriginOnly(Store::Nowhere));
        let is_scoped = read.loader.as_ref().is_some_and(OwnLoader::is_scoped);
        let state = FlightState::new(
            priority.clone(),
            Stage::Lookup,
            Starter { route, has_own_loader: true, is_scoped },
        );
        state.update(|status| status.is_private = self.freshness.may_be_in_transaction(&read.id));
        let flight = self.local.l1().unlisted_flight(&read.id, now, false, state);
        let request =
            Request::new(read.key.clone(), Purpose::Read, deadline_after(self.origin.patience()));
        let request = Request { loader: read.loader.take(), caller: read.caller, chain, ..request };
        lead(Leader::new(&self.local, Arc::clone(&flight), request));
        let own = Waiter::new(flight, Joined::AsLeader, (now, read.assurance), priority, true);
        match self.wait_for(&own, read).await {
            Waited::Done(Ok(answer)) => {
                stuck.flight().payload.share_rescue(&own.flight().payload);
                Waited::Done(Ok(answer))
            }
            Waited::Done(Err(error)) if !error.allows_backup() => Waited::Done(Err(error)),
            failed => match self.wait_for(stuck, read).await {
                Waited::Done(result) => Waited::Done(result),
                _ => failed,
            },
        }
    }

    /// Lets the fallback answer in place of an error, and notes how the read has ended.
    async fn conclude(
        &self,
        read: &Reading,
        mut result: Result<Answer, Error>,
    ) -> Result<Answer, Error> {
        let Context { env, functions, counters, .. } = &*self.context;

        if let (Err(error), Some(fallback)) = (&result, &functions.fallback)
            && error.allows_backup()
            && let fallback = fallback(&read.key, error.clone())
            && let deadline = deadline_after(self.context.settings().load_timeout)
            && let Some(Some(value)) = Box::pin(env.runtime().timeout_at(deadline, fallback)).await
        {
            let (value, source, inputs) = (Some(value), Source::Fallback, InputTrust::Degraded);
            result = Ok(Answer {
                value,
                source,
                stale: false,
                is_unchecked: false,
                age: Duration::ZERO,
                inputs,
                dependencies: Dependencies::default(),
            });
        }
        if let Some((chain, error)) =
            read.nesting.as_ref().map(Nesting::chain).zip(result.as_ref().err())
        {
            chain.note_error(error);
            if functions.partition_of.is_some() {
                chain.note_failed_partition();
            }
        }
        if let Some(tracker) = read.tracker() {
            tracker.end_read(&self.context, &read.id, result.as_ref().ok());
        }
        counters.count_read(&result);
        result
    }
}
