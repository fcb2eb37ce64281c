//! Puts a keyspace's parts together, and keeps them up for as long as it has a handle.
//!
//! | One for each keyspace | In | Owns |
//! |---|---|---|
//! | `KeyspaceInner` | `keyspace/inner.rs` | The parts below, which it puts together, and their background tasks |
//! | `Context` | `read/context.rs` | The settings, the user's functions and the counters |
//! | `RecordCache` | `write/record.rs` | The keyspace's record in Redis, and how far it is trusted |
//! | `LocalLevel` | `read/local.rs` | L1 with its table of flights, the hot keys and the mode |
//! | `SharedLevel` | `read/shared.rs` | Finding, decoding and checking entries in Redis, and hot copies |
//! | `Reader` | `read/reader.rs` | A read in its caller's task, and its deadline |
//! | `Refresher` | `read/refresher.rs` | Starting the flights of refreshes, pins and warm-ups |
//! | `Pipeline` | `read/pipeline.rs` | The order of the stages |
//! | `CacheLookup`, `Filter`, `Batcher`, `Leases`, `Committer` | `read/` | One stage each |
//! | `Gate` | `read/origin/gate.rs` | The guard and the partitions, as one permit |
//! | `Origin` | `read/origin.rs` | Callers' rates, the backoff of failing keys, and calling a loader |
//! | `Setter`, `Pins` | `read/` | `set`; the pinned keys |
//!
//! | One for each flight | In | Owns |
//! |---|---|---|
//! | `Leader` | `read/leader.rs` | The lease and the permits. Dropping it ends the flight, so no path leaves a waiter hanging |
//! | `FlightState` | `read/flight.rs` | What the leader and the waiters tell each other |
//! | `Waiter` | `read/waiter.rs` | One read's wait |
//! | `LoadChain` | `read/origin/chain.rs` | A running loader call: what its own reads must check, and what they found |

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use seawall_invalidation::Scope;
use seawall_l2_redis::{Requirement, slot_tag};
use seawall_policy::copy_slots;
use seawall_resilience::{self as resilience};
use tokio::time::sleep;
use tokio_util::sync::DropGuard;

use crate::background::{keep_pins_loaded, keep_verifying};
use crate::config::{Adjustable, SharedGuard};
use crate::error::require;
use crate::instance::Instance;
use crate::key::{id_of, name_of};
use crate::observe::KeyspaceSnapshot;
use crate::observe::diagnosis::{Diagnoser, Sample};
use crate::read::{
    CacheLookup, Committer, ConditionalInvalidator, Context, Filter, FilterBuilder, Gate,
    LocalFilter, LocalLevel, Origin, Pins, Pipeline, Reader, Refresher, Setter, SharedLevel,
    Verifier,
};
use crate::settings::Settings;
use crate::write::{LocalKeyspace, RecordCache, Writer};
use crate::{
    BreakerState, Delivery, Error, FleetShare, Invalidator, Key, KeyspaceHealth, Mode,
    OverrideHealth, ThreadSafe,
};

/// Expired entries are freed on every tenth second.
const TICKS_PER_SWEEP: u64 = 10;

pub(super) struct KeyspaceInner<K: Key, V: ThreadSafe> {
    instance: Arc<Instance>,
    context: Arc<Context<K, V>>,
    local: Arc<LocalLevel<V>>,
    reader: Reader<K, V>,
    refresher: Arc<Refresher<K, V>>,
    setter: Arc<Setter<K, V>>,
    invalidator: Invalidator,
    conditional: Arc<ConditionalInvalidator<K, V>>,
    pins: Arc<Pins<K>>,
    filter: Option<Arc<FilterBuilder<K, V>>>,
    gate: Gate,
    requirements: Vec<Requirement>,
    overrides: Mutex<Vec<OverrideHealth>>,
    diagnoser: Diagnoser,
    _stop_tasks: DropGuard,
}

impl<K: Key, V: ThreadSafe> KeyspaceInner<K, V> {
    pub(super) fn context(&self) -> &Context<K, V> {
        &self.context
    }
}

impl<K: Key + Clone, V: ThreadSafe> KeyspaceInner<K, V> {
    pub(super) fn start(
        instance: Arc<Instance>,
        context: Context<K, V>,
        shared_guard: SharedGuard,
    ) -> Result<Arc<Self>, Error> {
        let guard = shared_guard.guard();
        let (context, writer) = (Arc::new(context), Arc::clone(instance.writer()));
        let (Context { name, env, .. }, settings) = (&*context, context.settings());
        let record = writer.registry().record(&name_of(name));
        let copies: Vec<_> = copy_slots(settings.hot_copies).map(slot_tag).collect();
        let requirements = [
            (!copies.is_empty()).then(|| Requirement::Copies(copies.clone())),
            settings.bloom.map(|_| Requirement::Filter),
            (!settings.replica_lag.is_zero()).then_some(Requirement::Lag(settings.replica_lag)),
        ];

        let (local, pins) = (Arc::new(LocalLevel::new(&context, &writer)), Arc::new(Pins::new()));
        let shared =
            Arc::new(SharedLevel::new(context.clone(), writer.clone(), record.clone(), copies));
        let gate = Gate::new(guard.clone(), settings.max_loads_per_partition);
        let origin = Arc::new(Origin::new(context.clone(), gate.clone(), shared.l2().is_some()));
        let committer = Arc::new(Committer::new(context.clone(), shared.clone()));
        let verifier =
            Arc::new(Verifier::new(context.clone(), local.clone(), writer.clone(), record.clone()));
        let lookup = CacheLookup::new(
            context.clone(),
            local.clone(),
            shared.clone(),
            origin.clone(),
            pins.clone(),
        );
        let filters = settings.bloom.map(|size| {
            let own = Arc::new(LocalFilter::new(name.clone(), settings.bloom_max_age));
            let builder = FilterBuilder::new(
                context.clone(),
                writer.clone(),
                record.clone(),
                own.clone(),
                size,
            );
            (
                Filter::new(context.clone(), writer.clone(), record.clone(), own, guard.clone()),
                Arc::new(builder),
            )
        });
        let (lookup, (filter, builder)) = (Arc::new(lookup), filters.unzip());
        let setter = Setter::new(
            writer.clone(),
            record.clone(),
            local.clone(),
            shared.clone(),
            committer.clone(),
        );
        let conditional = ConditionalInvalidator::new(
            writer.clone(),
            record.clone(),
            local.clone(),
            shared.clone(),
        );
        let pipeline = Pipeline::new(
            context.clone(),
            shared,
            lookup.clone(),
            filter,
            origin.clone(),
            verifier.clone(),
            committer,
        );
        let pipeline = Arc::new(pipeline);
        let refresher = Arc::new(Refresher::new(
            context.clone(),
            local.clone(),
            origin.clone(),
            pipeline.clone(),
        ));
        let stop = env.stop().child_token();
        let inner = Arc::new(Self {
            reader: Reader::new(
                context.clone(),
                local.clone(),
                lookup,
                origin,
                pipeline,
                refresher.clone(),
                verifier.clone(),
            ),
            refresher,
            setter: Arc::new(setter),
            invalidator: Invalidator::new(instance.clone(), record.clone()),
            conditional: Arc::new(conditional),
            context: context.clone(),
            filter: builder,
            requirements: requirements.into_iter().flatten().collect(),
            overrides: Mutex::default(),
            diagnoser: Diagnoser::default(),
            _stop_tasks: stop.clone().drop_guard(),
            instance,
            local,
            pins,
            gate,
        });

        let weak = Arc::downgrade(&inner);
        require(record.attach(weak.clone()), "name", "is taken: clone the keyspace that has it")?;
        inner.diagnoser.record(inner.sample(), Mode::Normal);
        if context.functions.encoding.is_local() && context.functions.tags.is_some() {
            env.spawn_until(&stop, declare_lag_for_tags(writer.clone(), settings.replica_lag));
        }
        env.spawn_until(&stop, declare_requirements(writer, record));
        env.spawn_until(&stop, Self::upkeep(weak));
        env.spawn_until(&stop, keep_pins_loaded(inner.refresher.clone(), inner.pins.clone()));
        env.spawn_until(&stop, keep_verifying(inner.refresher.clone(), verifier, shared_guard));
        if let Some(filter) = &inner.filter {
            env.spawn_until(&stop, filter.clone().keep_following());
            env.spawn_until(&stop, filter.clone().keep_built());
        }
        Ok(inner)
    }

    async fn upkeep(weak: Weak<Self>) {
        for tick in 1.. {
            sleep(Duration::from_secs(1)).await;
            let Some(inner) = weak.upgrade() else { return };
            inner.diagnoser.record(inner.sample(), inner.local.mode());
            let (env, local) = (Arc::clone(&inner.context.env), Arc::clone(&inner.local));
            drop(inner);
            local.tick();
            if tick % TICKS_PER_SWEEP == 0 {
                env.run_blocking(move || local.l1().sweep(local.now())).await;
            }
        }
    }

    pub(super) fn reader(&self) -> &Reader<K, V> {
        &self.reader
    }

    pub(super) fn refresher(&self) -> &Arc<Refresher<K, V>> {
        &self.refresher
    }

    pub(super) fn local(&self) -> &Arc<LocalLevel<V>> {
        &self.local
    }

    pub(super) fn invalidator(&self) -> &Invalidator {
        &self.invalidator
    }

    pub(super) fn conditional(&self) -> &Arc<ConditionalInvalidator<K, V>> {
        &self.conditional
    }

    pub(super) fn filter_builder(&self) -> Result<&FilterBuilder<K, V>, Error> {
        self.context.env.check_open()?;
        self.filter.as_deref().ok_or_else(|| Error::setting("bloom", "is not set"))
    }

    pub(super) async fn set(&self, key: K, value: V) -> Result<Delivery, Error> {
        if self.context.env.check_open().is_err() {
            // Inside `invalidate_after`, a shutdown still lets the old value be removed.
            return self.invalidator.invalidate(&key).await;
        }
        let id = self.context.validate(&key)?;
        self.setter.set(key, id, value).await
    }

    pub(super) fn pin(&self, key: K) -> Result<(), Error> {
        let id = self.context.validate(&key)?;
        require(self.context.functions.can_load(), "pin", "needs a `loader` or a `batch_loader`")?;
        self.pins.add(key, id)
    }

    pub(super) fn unpin(&self, key: &(impl Key + ?Sized)) {
        self.pins.remove(&id_of(key));
    }

    pub(super) fn set_mode(&self, mode: Mode) {
        self.instance.config().set_mode(self.name(), mode);
    }

    fn sample(&self) -> Sample {
        let (counters, away) =
            (&self.context.counters, self.instance.nodes().any(|it| !it.reachable));
        let overflows = self.instance.writer().journal().overflows(|scope| match scope {
            Scope::Keyspace(name) => *name == name_of(self.name()),
            Scope::Tags => self.context.functions.tags.is_some(),
        });
        let reads = counters.reads(self.local.l1().hits());
        Sample::new(self.local.now(), reads, counters, away, overflows)
    }
}

/// It also saves the first read a round trip. A failure is retried by the poll of the records.
async fn declare_requirements(writer: Arc<Writer>, record: Arc<RecordCache>) {
    if let Some(l2) = writer.l2() {
        let _ = record.fetch(l2).await;
    }
}

/// Writers of tags learn the lag from the tag log. Other keyspaces put it there with each load.
async fn declare_lag_for_tags(writer: Arc<Writer>, lag: Duration) {
    while let Some(l2) = writer.l2().filter(|_| !lag.is_zero()) {
        let _ = l2.tag_log().mark(lag, None).await;
        sleep(Duration::from_secs(1)).await;
    }
}

impl<K: Key + Clone, V: ThreadSafe> Adjustable for KeyspaceInner<K, V> {
    fn adjust(&self, settings: Settings, overrides: Vec<OverrideHealth>) {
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

impl<K: Key + Clone, V: ThreadSafe> LocalKeyspace for KeyspaceInner<K, V> {
    fn name(&self) -> &str {
        &self.context.name
    }

    fn invalidate(&self, keys: &[Arc<str>]) {
        // The filter first: a read that finds L1 empty must not be rejected by it.
        self.filter.iter().for_each(|filter| filter.local().add(keys));
        keys.iter().for_each(|key| self.local.l1().invalidate(key.as_bytes()));
        self.pins.invalidated(keys);
    }

    fn clear(&self) {
        self.local.l1().clear();
        self.pins.all_invalidated();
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

    fn l1_hits(&self) -> u64 {
        let hits = self.local.l1().hits();
        hits.values + hits.absences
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
