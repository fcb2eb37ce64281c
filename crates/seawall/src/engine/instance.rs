//! One running client: what its handles share, from its start to its shutdown.
//!
//! A client has one of each of these parts. `engine/keyspace.rs` lists those of a keyspace.
//!
//! | Type | In | Owns |
//! |---|---|---|
//! | `Env` | `env.rs` | The clock, hash keys, tasks, timers and spans: all that the simulator replaces |
//! | `Backend` | `backend.rs` | The connection to Redis or to a bus, if there is one |
//! | `Writer` | `write/submit.rs` | The running writes |
//! | `Intents` | `write/intents.rs` | Renewing the open intents, and following up the dropped ones |
//! | `Steps` | `write/steps.rs` | What each write does, and the journal |
//! | `Registry` | `registry.rs` | The keyspaces by name, and the mirror |
//! | `ChangeLog` | `log/change_log.rs` | Following the log, and whether this instance is trusted |
//! | `Sweeper` | `write/sweep.rs` | Letting the log forget, and finishing for dead writers |
//! | `LeaseKeeper` | `read/shared/held_lease.rs` | Extending the leases of running loads |
//! | `LiveSettings` | `settings/live.rs` | The configuration, the overrides and the named guards |
//! | `Upkeep`, `CheckIn`, `FleetBudgets` | `upkeep.rs` | The jobs that run once a second |

use std::future::pending;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join};
use parking_lot::Mutex;
use seawall_invalidation::{Journal, unique_id};
use seawall_resilience::deadline_after;
use tokio::time::timeout;

use crate::backend::{Backend, CallFailure, ConnectSettings, Network, Observer, Provider, Slots};
use crate::bus::{Bus, BusLink};
use crate::env::{Clock, Env};
use crate::error::require;
use crate::key::name_of;
use crate::log::{self, ChangeLog, Servers};
use crate::observe::{ClientSnapshot, Exporter, KnownFollowers, Recorder, Spans};
use crate::read::LeaseKeeper;
use crate::registry::Registry;
use crate::settings::{ClientSettings, Fleet, LiveSettings};
use crate::upkeep::{CheckIn, FleetBudgets, Upkeep};
use crate::write::{ReplayTimers, Steps, Sweeper, Write, Writer};
use crate::{Config, Delivery, Error, Health, NodeHealth};

/// What only code can give a client, and no configuration.
#[derive(Default)]
pub(crate) struct Surroundings {
    pub(crate) credentials: Option<Provider>,
    pub(crate) bus: Option<Arc<dyn Bus>>,
    pub(crate) exporter: Option<Exporter>,
    /// In place of the system's.
    pub(crate) clock: Option<Clock>,
    /// In place of sockets.
    pub(crate) network: Option<Arc<dyn Network>>,
}

pub(crate) struct Instance {
    writer: Arc<Writer>,
    leases: Arc<LeaseKeeper>,
    live_settings: Arc<LiveSettings>,
    /// `None` without Redis.
    check_in: Option<Arc<CheckIn>>,
    _upkeep: Arc<Upkeep>,
    _sweeper: Option<Arc<Sweeper>>,
    /// The client's own settings as the code gave them, and as they are.
    coded: ClientSettings,
    settings: Mutex<ClientSettings>,
}

impl Instance {
    pub(crate) fn start(
        coded: ClientSettings,
        config: Config,
        surroundings: Surroundings,
    ) -> BoxFuture<'static, Result<Arc<Self>, Error>> {
        Self::connect(coded, config, surroundings).boxed()
    }

    async fn connect(
        coded: ClientSettings,
        config: Config,
        surroundings: Surroundings,
    ) -> Result<Arc<Self>, Error> {
        let Surroundings { credentials, bus, exporter, clock, network } = surroundings;
        let (settings, sections) = config.over(&coded, None)?;
        settings.check(credentials.is_some(), bus.is_some())?;
        let is_usable = bus.as_ref().is_none_or(|it| it.max_message_bytes() >= 4096);
        require(is_usable, "bus", "must take messages of 4,096 bytes")?;
        let agree = settings.redis.is_none() || clock.as_ref().is_none_or(Clock::is_simulated);
        require(agree, "clock", "cannot be used with `redis`")?;

        let recorder = exporter.map(|export| export(&settings.namespace));
        let (clock, spans) = (clock.unwrap_or_else(Clock::system), Spans::new(settings.trace_keys));
        let env = Arc::new(Env::new(clock, spans, recorder.clone()));
        let (namespace, id) = (name_of(&settings.namespace), unique_id());
        let replay_timers = ReplayTimers::new(&env);
        let journal =
            Arc::new(Journal::new(settings.journal_max_bytes, Box::new(replay_timers.clone())));
        let registry =
            Arc::new(Registry::new(env.clone(), namespace.clone(), settings.redis.is_some()));
        let servers = Arc::new(Servers::new(&env, settings.redis.is_some()));
        let backend = match settings.connection() {
            None => bus.map_or(Backend::Alone, |bus| {
                let timeouts = [settings.connect_timeout, settings.command_timeout];
                Backend::Bus(Arc::new(BusLink::new(bus, &namespace, id, env.stop(), timeouts)))
            }),
            Some(connection) => {
                let epoch = env.timers().epoch();
                let connection = ConnectSettings { credentials, network, epoch, ..connection };
                let observer = Arc::new(RedisObserver {
                    servers: Arc::downgrade(&servers),
                    journal: Arc::downgrade(&journal),
                    registry: Arc::downgrade(&registry),
                    recorder,
                });
                Backend::connect(&namespace, id, connection, observer).await?
            }
        };
        let l2 = backend.l2().cloned();
        let log =
            Arc::new(ChangeLog::new(id, env.clone(), registry.clone(), servers, backend.clone()));
        let steps = Arc::new(Steps::new(backend, log, journal, registry));
        replay_timers.start(&env, &steps);
        let writer = Arc::new(Writer::new(
            env.clone(),
            steps.clone(),
            settings.consistency.unwrap_or_default(),
        ));
        // It holds the writer weakly, so a client that is dropped frees its memory and sockets.
        let (timers, watch) = (Arc::clone(env.timers()), RuntimeWatch(Arc::downgrade(&writer)));
        env.spawn_until_stopped(async move {
            let _watch = watch;
            timers.run().await;
        });

        let budgets =
            l2.clone().map(|l2| FleetBudgets::start(env.clone(), l2, Arc::clone(writer.log())));
        let fleet = match (budgets.clone(), writer.backend().bus()) {
            (Some(budgets), _) => Fleet::InRedis(budgets),
            (None, Some(bus)) => {
                env.spawn(bus.run(Arc::clone(&steps)));
                bus.first_attempt().await;
                Fleet::OnBus
            }
            (None, None) => Fleet::Alone,
        };
        let live_settings = Arc::new(LiveSettings::new(sections, fleet));
        live_settings.set_max_total_loads(settings.max_total_loads);
        let mut check_in = None;
        if let Some((l2, budgets)) = l2.zip(budgets) {
            let check_in = check_in.insert(Arc::new(CheckIn::new(
                env.clone(),
                l2,
                live_settings.clone(),
                budgets,
            )));
            // Subscribing, and then catching up with the log, each take up to ten round trips.
            let round_trip =
                writer.backend().nodes().iter().filter_map(|node| node.round_trip).max();
            let patience = settings.connect_timeout
                + settings.command_timeout
                + round_trip.unwrap_or_default() * 10;
            // Entries that are cached before that would all have to be checked again. The overrides are
            // read meanwhile, so that they hold from the first read on.
            let overrides = timeout(patience, check_in.follow_overrides());
            join(log::start(writer.log(), writer.is_strict(), patience), overrides).await.0?;
        }

        let instance = Arc::new(Self {
            leases: LeaseKeeper::start(writer.clone()),
            _upkeep: Upkeep::start(writer.clone()),
            settings: Mutex::new(settings),
            writer,
            _sweeper: Sweeper::start(env, steps),
            live_settings,
            check_in,
            coded,
        });
        instance.start_reporting();
        Ok(instance)
    }

    fn start_reporting(self: &Arc<Self>) {
        let (env, weak) = (self.writer.env(), Arc::downgrade(self));
        if let Some(check_in) = &self.check_in {
            let weak = weak.clone();
            check_in.start(Box::new(move || Some(weak.upgrade()?.health())));
        }
        if let Some(recorder) = env.recorder() {
            let stop = env.stop().clone();
            let running = move || weak.upgrade().filter(|_| !stop.is_cancelled());
            recorder.observe(Arc::new(move || Some(running()?.snapshot())));
        }
    }

    pub(crate) fn writer(&self) -> &Arc<Writer> {
        &self.writer
    }

    pub(crate) fn write(&self, write: Write) -> BoxFuture<'_, Result<Delivery, Error>> {
        Box::pin(async { Ok(self.writer.submit(write).await?.delivery()) })
    }

    pub(super) fn leases(&self) -> &Arc<LeaseKeeper> {
        &self.leases
    }

    pub(crate) fn live_settings(&self) -> &Arc<LiveSettings> {
        &self.live_settings
    }

    pub(super) fn command_timeout(&self) -> Duration {
        self.settings.lock().command_timeout
    }

    pub(crate) fn reconfigure(&self, config: Config) -> Result<(), Error> {
        let env = self.writer.env();
        env.check_open()?;
        let mut settings = self.settings.lock();
        let (new, sections) = config.over(&self.coded, Some(&settings))?;
        self.live_settings.replace_sections(sections)?;
        self.live_settings.set_max_total_loads(new.max_total_loads);
        env.spans().set_trace_keys(new.trace_keys);
        *settings = new;
        drop(settings);
        // A shorter lifetime may have ended entries.
        env.activity().note();
        match self.live_settings.check_used() {
            Ok(()) => tracing::info!("the client was reconfigured"),
            Err(unused) => tracing::warn!("the client was reconfigured, but {unused}"),
        }
        Ok(())
    }

    pub(crate) fn health(&self) -> Health {
        let log = self.writer.log().health();
        let (writer, journal) = (&self.writer, self.writer.journal());
        let nodes = writer.backend().nodes().into_iter().map(|node| NodeHealth {
            address: node.address,
            reachable: node.reachable,
            writable: node.writable,
            round_trip: node.round_trip,
            problem: node.problem,
        });
        Health {
            closed: writer.env().check_open().is_err(),
            nodes: nodes.collect(),
            log_problem: log.problem,
            subscription_problem: log.subscription_problem,
            held_up: log.held_up,
            queued_writes: journal.depth(),
            journal_bytes: journal.bytes() as u64,
            journal_overflows: journal.overflows(|_| true),
            notices: log.notices,
            unreadable_notices: log.unreadable_notices,
            gaps: log.gaps,
            keyspaces: writer.registry().keyspaces().iter().map(|it| it.health()).collect(),
            unknown_keyspaces: writer
                .registry()
                .unknown()
                .records()
                .iter()
                .map(|it| it.name().to_string())
                .collect(),
            unused_sections: self.live_settings.unused_sections(),
            followers: match (&self.check_in, writer.backend().bus()) {
                (Some(check_in), _) => check_in.followers(),
                (None, bus) => {
                    bus.map(|it| KnownFollowers::on_bus(it).health()).unwrap_or_default()
                }
            },
        }
    }

    pub(crate) fn snapshot(&self) -> ClientSnapshot {
        let keyspaces = self.writer.registry().keyspaces().iter().map(|it| it.snapshot()).collect();
        ClientSnapshot { health: self.health(), keyspaces }
    }

    /// Returns the number of writes that are left.
    pub(crate) fn shutdown(&self) -> BoxFuture<'_, usize> {
        self.drain_and_halt().boxed()
    }

    async fn drain_and_halt(&self) -> usize {
        let (writer, env) = (&self.writer, self.writer.env());
        env.close();
        writer.log().begin_to_leave();
        writer.registry().keyspaces().iter().for_each(|keyspace| keyspace.clear());
        let busy = || {
            !env.pending_tasks().is_empty() || writer.unconfirmed() > 0 || !writer.log().has_left()
        };
        let drained = async {
            while !env.stop().is_cancelled() && busy() && env.runtime().check().is_ok() {
                let pause = deadline_after(Duration::from_millis(5));
                env.runtime().timeout_at(pause, pending::<()>()).await;
            }
            if !busy() {
                let writer = Arc::clone(writer);
                // It fails only if the runtime is gone.
                let _ = env.runtime().run(async move { writer.say_goodbye().await }).await;
            }
        };
        let check_in = self.check_in.clone();
        let checked_out = env.runtime().run(async move {
            check_in?.check_out().await;
            Some(())
        });
        let deadline = deadline_after(self.settings.lock().shutdown_timeout);
        env.runtime().timeout_at(deadline, join(drained, checked_out)).await;
        let left = writer.unconfirmed() + writer.turned_away();
        writer.halt();
        left
    }
}

/// Lives in one of the client's tasks, and closes the client if the runtime drops that task.
struct RuntimeWatch(Weak<Writer>);

impl Drop for RuntimeWatch {
    fn drop(&mut self) {
        let Some(writer) = self.0.upgrade().filter(|it| !it.env().stop().is_cancelled()) else {
            return;
        };
        writer.env().runtime().mark_gone();
        writer.registry().keyspaces().iter().for_each(|keyspace| keyspace.clear());
        writer.abandon();
    }
}

/// What the connections report to.
struct RedisObserver {
    /// Weak, so that a connection that is closing keeps nothing else alive.
    servers: Weak<Servers>,
    journal: Weak<Journal>,
    registry: Weak<Registry>,
    recorder: Option<Arc<dyn Recorder>>,
}

impl Observer for RedisObserver {
    fn server_changed(&self, slots: &Slots) {
        if let Some((journal, registry)) = self.journal.upgrade().zip(self.registry.upgrade()) {
            journal.server_changed(|scope| registry.writes_in(slots, scope));
        }
        self.servers.upgrade().iter().for_each(|servers| servers.changed(slots));
    }

    fn call_ended(
        &self,
        name: &'static str,
        address: &str,
        took: Duration,
        failure: Option<&CallFailure>,
    ) {
        if let Some(recorder) = &self.recorder {
            recorder.redis_call(name, address, took, failure);
        }
    }
}
