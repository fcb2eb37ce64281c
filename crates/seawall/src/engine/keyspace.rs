//! Puts a keyspace's parts together, and keeps them up for as long as it has a handle.
//!
//! | One for each keyspace | In | Owns |
//! |---|---|---|
//! | `Context` | `read/context.rs` | The settings, the user's functions and the counters |
//! | `RecordCache` | `registry/record.rs` | The keyspace's record in Redis, and how far it is trusted |
//! | `LocalLevel` | `read/local.rs` | L1 with its table of flights, the hot keys and the mode |
//! | `SharedLevel` | `read/shared.rs` | Finding, decoding and checking entries in Redis, and hot copies |
//! | `Reads` | `engine/reads.rs` | The way in for reads, in any mode |
//! | `Reader` | `read/reader.rs` | A read in its caller's task: a first look in Redis, then its flight |
//! | `Launcher` | `read/launcher.rs` | Starting the flights that are no read's own |
//! | `Pipeline` | `read/pipeline.rs` | The order of the stages, each of which has a file in `read/` |
//! | `Gate` | `read/load/gate.rs` | The partitions, the guard and the client's ceiling, as one permit |
//!
//! | One for each flight | In | Owns |
//! |---|---|---|
//! | `Leader` | `read/leader.rs` | The lease. Dropping it ends the flight, so no path leaves a waiter hanging |
//! | `FlightState` | `read/flight.rs` | What the leader and the waiters tell each other |
//! | `Waiter` | `read/waiter.rs` | One read's wait |
//! | `LoadChain` | `read/nested.rs` | A running loader call, and the calls that wait for it |
//! | `Tracker` | `read/tracker.rs` | What that call has read, and so what its values depend on |

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use seawall_invalidation::Scope;
use seawall_l1::{AnyFront, AnyValue, KeyId};
use seawall_policy::{Moment, copy_slots};
use seawall_resilience::{self as resilience};
use tokio_util::sync::DropGuard;

use super::instance::Instance;
use super::reads::Reads;
use crate::backend::{Requirement, slot_tag};

use crate::error::require;
use crate::extras::{PinLoader, Shadow, Suspects, Verifier};
use crate::filter::{Filter, FilterBuilder, LocalFilter};
use crate::key::{AnyKey, name_of};
use crate::observe::KeyspaceSnapshot;
use crate::observe::diagnosis::{Diagnoser, Sample};
use crate::read::{
    CacheLookup, Committer, ConditionalInvalidator, Context, FilterStage, FirstLookup,
    FlightReader, Functions, Gate, Launcher, LocalLevel, Origin, Peeker, Pins, Pipeline, Predicate,
    Reader, Setter, SharedLevel,
};
use crate::registry::LocalKeyspace;
use crate::settings::{Adjustable, Blueprint, KeyspaceSettings, SharedGuard};
use crate::{BreakerState, Delivery, Error, FleetShare, KeyspaceHealth, Mode, OverrideHealth};

pub(crate) struct KeyspaceEngine {
    instance: Arc<Instance>,
    context: Arc<Context>,
    local: Arc<LocalLevel>,
    reads: Reads,
    launcher: Arc<Launcher>,
    setter: Arc<Setter>,
    conditional: ConditionalInvalidator,
    pin_loader: Arc<PinLoader>,
    filter: Option<Arc<FilterBuilder>>,
    gate: Gate,
    requirements: Vec<Requirement>,

    overrides: Mutex<Vec<OverrideHealth>>,
    diagnoser: Diagnoser,
    _stop_jobs: DropGuard,
}

impl KeyspaceEngine {
    /// Builds and starts a keyspace, or names the setting that is wrong.
    pub(crate) fn build(
        instance: Arc<Instance>,
        name: &str,
        blueprint: Blueprint,
        functions: Functions,
        front: AnyFront,
    ) -> Result<Arc<Self>, Error> {
        let build = || {
            let (writer, command_timeout) =
                (Arc::clone(instance.writer()), instance.command_timeout());
            writer.env().check_open()?;
            require(!name.is_empty(), "name", "must not be empty")?;
            let reloads = functions.reloader.is_none() || functions.can_load();
            require(
                reloads,
                "reloader",
                "needs a `loader` or a `batch_loader` for the first load",
            )?;
            instance.live_settings().build_keyspace(
                name,
                blueprint,
                functions.provided(instance.writer()),
                |settings, guard, ceiling| {
                    require(
                        functions.all_keys.is_none() || settings.bloom.is_some(),
                        "all_keys",
                        "needs `bloom`",
                    )?;
                    let context =
                        Context::new(name.into(), writer, settings, command_timeout, functions);
                    Self::start(Arc::clone(&instance), Arc::new(context), (guard, ceiling), front)
                },
            )
        };
        build().map_err(|error| error.within("keyspace", name))
    }

    fn start(
        instance: Arc<Instance>,
        context: Arc<Context>,
        (guard, ceiling): (SharedGuard, resilience::Guard),
        front: AnyFront,
    ) -> Result<Arc<Self>, Error> {
        let (Context { name, env, writer, record, functions, counters, .. }, settings) =
            (&*context, context.settings());
        let copies: Vec<_> = copy_slots(settings.hot_copies).map(slot_tag).collect();
        let requirements = [
            settings.bloom.map(|_| Requirement::Filter),
            (!settings.replica_lag.is_zero()).then_some(Requirement::Lag(settings.replica_lag)),
        ];
        let stop = env.stop().child_token();

        let local = Arc::new(LocalLevel::new(&context, front));
        let shared = Arc::new(SharedLevel::new(context.clone(), instance.leases().clone(), copies));
        let gate = Gate::new(guard.clone(), ceiling, settings.max_loads_per_partition);
        let origin = Arc::new(Origin::new(context.clone(), gate.clone()));
        let pins = Arc::new(Pins::new(env.clone()));
        let committer = Arc::new(Committer::new(context.clone(), shared.clone()));
        let lookup = Arc::new(CacheLookup::new(
            context.clone(),
            local.clone(),
            shared.clone(),
            origin.clone(),
            pins.clone(),
        ));
        let (filter, filter_builder) = settings
            .bloom
            .map(|size| {
                let own = Arc::new(LocalFilter::new(name.clone(), settings.bloom_max_age));
                let filter =
                    Filter::new(writer.clone(), record.clone(), own.clone(), counters.clone());
                let all_keys = functions.all_keys.clone();
                (
                    Arc::new(filter),
                    FilterBuilder::new(writer.clone(), record.clone(), own, size, all_keys),
                )
            })
            .unzip();
        let filter_stage =
            filter.clone().map(|it| FilterStage::new(it, origin.clone(), guard.clone()));
        let pipeline = Arc::new(Pipeline::new(
            context.clone(),
            shared.clone(),
            lookup.clone(),
            filter_stage,
            origin.clone(),
            committer.clone(),
        ));
        let launcher = Arc::new(Launcher::new(
            context.clone(),
            local.clone(),
            lookup.clone(),
            origin.clone(),
            pipeline.clone(),
        ));
        let first_lookup =
            FirstLookup::new(context.clone(), local.clone(), shared.clone(), lookup.clone());
        let flights = FlightReader::new(
            context.clone(),
            local.clone(),
            lookup,
            origin,
            pipeline,
            launcher.clone(),
        );
        let reader = Reader::new(context.clone(), first_lookup, flights);

        let peeker = Peeker::new(context.clone(), local.clone(), launcher.clone());
        let suspects = Arc::new(Suspects::new(context.clone(), local.clone()));
        let shadow = Shadow::new(launcher.clone(), filter, suspects.clone());
        let verifier = Verifier::start(launcher.clone(), suspects, guard, &stop);
        let engine = Arc::new(Self {
            reads: Reads::new(env.clone(), local.clone(), reader, peeker, shadow, verifier),
            setter: Arc::new(Setter::new(
                context.clone(),
                local.clone(),
                shared.clone(),
                committer,
            )),
            conditional: ConditionalInvalidator::new(context.clone(), local.clone(), shared),
            pin_loader: PinLoader::start(launcher.clone(), pins, &stop),
            context: context.clone(),
            filter: filter_builder.map(Arc::new),
            requirements: requirements.into_iter().flatten().collect(),

            overrides: Mutex::default(),
            diagnoser: Diagnoser::default(),
            _stop_jobs: stop.clone().drop_guard(),
            instance,
            local,
            launcher,
            gate,
        });

        let weak = Arc::downgrade(&engine);
        require(record.attach(weak), "name", "is taken: clone the keyspace that has it")?;
        engine.diagnoser.record(engine.sample(), Mode::Normal);
        env.activity().note();
        let (writer, record) = (writer.clone(), record.clone());
        // This declares the requirements, and saves the first read a round trip. If it fails, the
        // client's upkeep tries again.
        env.spawn(
            stop.clone()
                .run_until_cancelled_owned(async move { record.fetch(writer.l2()?).await.ok() }),
        );
        if functions.tags.is_some() && !settings.replica_lag.is_zero() {
            engine.context.writer.log().declare_tag_lag();
        }
        if let Some(filter) = &engine.filter {
            filter.start(&stop);
        }
        Ok(engine)
    }

    pub(crate) fn instance(&self) -> &Arc<Instance> {
        &self.instance
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    pub(crate) fn local(&self) -> &Arc<LocalLevel> {
        &self.local
    }

    pub(crate) fn reads(&self) -> &Reads {
        &self.reads
    }

    pub(crate) fn launcher(&self) -> &Arc<Launcher> {
        &self.launcher
    }

    pub(crate) fn filter_builder(&self) -> Result<&Arc<FilterBuilder>, Error> {
        self.context.env.check_open()?;
        self.filter.as_ref().ok_or_else(|| Error::setting("bloom", "is not set"))
    }

    pub(crate) fn set(
        &self,
        key: AnyKey,
        value: AnyValue,
    ) -> BoxFuture<'_, Result<Delivery, Error>> {
        self.setter.set(key, value).boxed()
    }

    pub(crate) fn invalidate_if(
        &self,
        id: KeyId,
        predicate: Predicate,
    ) -> BoxFuture<'_, Result<Delivery, Error>> {
        self.conditional.invalidate_if(id, predicate).boxed()
    }

    pub(crate) fn pin(&self, key: AnyKey) -> Result<(), Error> {
        let id = self.context.validate(&key)?;
        require(self.context.functions.can_load(), "pin", "needs a `loader` or a `batch_loader`")?;
        self.pin_loader.pins().add(key, id)
    }

    pub(crate) fn unpin(&self, id: &[u8]) {
        self.pin_loader.pins().remove(id);
    }

    pub(crate) fn set_mode(&self, mode: Mode) {
        self.instance.live_settings().set_mode(self.name(), mode);
    }

    fn sample(&self) -> Sample {
        let (counters, away) =
            (&self.context.counters, !self.context.writer.backend().is_reachable());
        let overflows = self.context.writer.journal().overflows(|scope| match scope {
            Scope::Keyspace(name) => *name == name_of(self.name()),
            Scope::Tags => self.context.functions.tags.is_some(),
        });
        let reads = counters.reads(self.local.l1().hits());
        Sample::new(self.local.now(), reads, counters, away, overflows)
    }
}

impl Adjustable for KeyspaceEngine {
    fn adjust(&self, settings: KeyspaceSettings, overrides: Vec<OverrideHealth>) {
        let (keyspace, mode, old_mode) = (self.name(), settings.mode, self.local.mode());
        self.context.replace_settings(settings);
        self.local.adjust(&self.context);
        self.gate.follow_guard();
        if mode != old_mode {
            // Shadow mode keeps the cache as the normal one does, so L1 stays warm between the two.
            if [mode, old_mode].contains(&Mode::Bypass) {
                self.clear();
            }
            tracing::warn!(keyspace, ?mode, "the keyspace's mode was changed");
        }

        let earlier = std::mem::replace(&mut *self.overrides.lock(), overrides.clone());
        for OverrideHealth { setting, .. } in earlier.iter().filter(|it| !overrides.contains(it)) {
            tracing::info!(keyspace, setting, "an override has ended");
        }
        for new in overrides.iter().filter(|it| !earlier.contains(it)) {
            let OverrideHealth { setting, value, problem } = new;
            match problem {
                None => tracing::warn!(keyspace, setting, value, "a setting is overridden"),
                Some(problem) => {
                    tracing::warn!(keyspace, setting, problem, "an override is refused")
                }
            }
        }
    }
}

impl LocalKeyspace for KeyspaceEngine {
    fn name(&self) -> &str {
        &self.context.name
    }

    fn invalidate(&self, keys: &[Arc<str>]) {
        // The filter first: a read that finds L1 empty must not be rejected by it.
        if let Some(filter) = &self.filter {
            filter.local().add(keys);
        }
        keys.iter().for_each(|key| self.local.l1().invalidate(key.as_bytes()));
        self.pin_loader.pins().invalidated(keys);
    }

    fn clear(&self) {
        self.local.l1().clear();
        self.pin_loader.pins().all_invalidated();
    }

    fn unverify(&self) {
        self.local.l1().unverify();
    }

    fn requirements(&self) -> &[Requirement] {
        &self.requirements
    }

    fn replica_lag(&self) -> Duration {
        self.context.settings().replica_lag
    }

    fn has_tags(&self) -> bool {
        self.context.functions.tags.is_some()
    }

    fn learnt_requirements(&self) -> Vec<Requirement> {
        let loader = self.context.has_loader().then_some(Requirement::Loader);
        let dependencies = self.context.has_dependencies().then_some(Requirement::Dependencies);
        loader.into_iter().chain(dependencies).chain([Requirement::Keyspace]).collect()
    }

    fn l1_hits(&self) -> u64 {
        let hits = self.local.l1().hits();
        hits.values + hits.absences
    }

    fn tick(&self, is_last: bool) {
        self.diagnoser.record(self.sample(), self.local.mode());
        if is_last {
            self.diagnoser.pause();
        }
        self.local.tick(is_last);
        if let Some(filter) = &self.filter {
            filter.tick();
        }
    }

    fn sweeper(&self) -> Box<dyn FnOnce() -> Option<Moment> + Send> {
        let local = Arc::clone(&self.local);
        Box::new(move || local.l1().sweep(local.now()))
    }

    fn health(&self) -> KeyspaceHealth {
        let guard = self.gate.guard().snapshot();
        KeyspaceHealth {
            name: self.context.name.clone(),
            mode: self.local.mode(),
            breaker: match guard.breaker {
                resilience::BreakerState::Closed => BreakerState::Closed,
                resilience::BreakerState::Open => BreakerState::Open,
                resilience::BreakerState::HalfOpen => BreakerState::HalfOpen,
            },
            running_loads: guard.running,
            waiting_loads: guard.waiting,
            load_limit: guard.limit,
            fleet: guard.share.map(|it| FleetShare { share: it.calls.get(), members: it.members }),
            open_partitions: self.gate.open_partitions(),
            filter: self.filter.as_ref().map(|filter| filter.local().state()),
            overrides: self.overrides.lock().clone(),
        }
    }

    fn snapshot(&self) -> KeyspaceSnapshot {
        let (health, counters) = (self.health(), Arc::clone(&self.context.counters));
        let diagnosis =
            self.diagnoser.diagnose(|| self.sample(), &self.context.settings(), &health);
        KeyspaceSnapshot { health, stats: self.local.stats(), counters, diagnosis }
    }
}
