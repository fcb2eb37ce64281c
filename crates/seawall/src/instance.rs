//! One running client: what its handles share, from its start to its shutdown.
//!
//! A client has one of each of these parts. `keyspace/inner.rs` lists those of a keyspace.
//!
//! | Type | In | Owns |
//! |---|---|---|
//! | `Instance` | `instance.rs` | Start-up, health and shutdown |
//! | `Env` | `env.rs` | The clock, hash keys, tasks and spans: all that the simulator replaces |
//! | `Writer` | `write/writer.rs` | The connection to Redis, the journal and the running writes |
//! | `Registry` | `write/registry.rs` | The keyspaces by name, and what the process knows of tags |
//! | `Subscription` | `write/listener.rs` | Whether notices are being heard |
//! | `Fleet` | `fleet.rs` | Signing the guards' rolls, and their shares |
//! | `KnownFollowers` | `observe/followers.rs` | The followers' latest reports, for `health` |

mod check_in;
mod overrides;
pub(crate) mod status;

use std::future::pending;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{join, join3};
use parking_lot::Mutex;
use seawall_invalidation::{Journal, listen, unique_id};
use seawall_l2_redis::L2;
use seawall_l2_redis::transport::{ConnectSettings, Fault, Observer, Slots};
use seawall_resilience::deadline_after;
use tokio::time::{Instant, timeout};

use self::check_in::CheckIn;
use crate::config::{LiveConfig, Sections};
use crate::env::{Clock, Env};
use crate::fleet::Fleet;
use crate::key::name_of;
use crate::observe::{ClientSnapshot, Exporter, KnownFollowers, Recorder, Spans};
use crate::settings::ClientSettings;
use crate::write::{self, Registry, Subscription, Writer};
use crate::{Config, Error, Health, NodeHealth};

pub(crate) struct Instance {
    writer: Arc<Writer>,
    subscription: Arc<Subscription>,
    followers: KnownFollowers,
    config: Arc<LiveConfig>,
    /// `None` without Redis.
    fleet: Option<(Arc<Fleet>, Arc<CheckIn>)>,
    /// The client's own settings as the code gave them, and as they are.
    coded: ClientSettings,
    settings: Mutex<ClientSettings>,
}

impl Instance {
    pub(crate) async fn start(
        coded: ClientSettings,
        settings: ClientSettings,
        sections: Sections,
        clock: Clock,
        exporter: Option<Exporter>,
    ) -> Result<Arc<Self>, Error> {
        let ClientSettings { namespace, redis, connection, trace_keys, journal_max_bytes, .. } =
            settings.clone();
        let recorder = exporter.map(|export| export(&namespace));
        let env = Arc::new(Env::new(clock, Spans::new(trace_keys), recorder.clone()));
        let (namespace, id) = (name_of(&namespace), unique_id());
        let journal = Arc::new(Journal::new(journal_max_bytes));
        let registry = Registry::new(Arc::clone(&namespace), redis.is_some(), env.hasher());
        let registry = Arc::new(registry);
        let patience = connection.connect_timeout + connection.command_timeout;
        let (mut l2, noticed) = (None, write::NoticedChanges::default());
        if let Some(url) = redis {
            let (journal, registry) = (Arc::clone(&journal), Arc::clone(&registry));
            let observer =
                Arc::new(RedisObserver { journal, registry, noticed: noticed.clone(), recorder });
            let connected =
                L2::connect(&namespace, id, ConnectSettings { url, ..connection }, observer);
            l2 = Some(connected.await.map_err(Error::connect)?);
        }

        let subscription = Arc::new(Subscription::new(Arc::clone(&env), Arc::clone(&registry)));
        let writer = Arc::new(Writer::new(Arc::clone(&env), id, l2.clone(), journal, registry));
        // These hold the writer weakly, so a client that is dropped frees its memory and sockets.
        env.spawn_until(env.stop(), write::poll_records(Arc::downgrade(&writer)));
        env.spawn_until(env.stop(), write::start_repeats(Arc::downgrade(&writer)));
        env.spawn_until(env.stop(), write::replay(Arc::downgrade(&writer)));
        let (own_env, watch) = (Arc::clone(&env), RuntimeWatch(Arc::downgrade(&writer)));
        env.spawn_until(env.stop(), async move {
            let _watch = watch;
            own_env.runtime().keep_pulse().await;
        });
        let fleet = l2.as_ref().map(|_| Arc::new(Fleet::new()));
        let config = Arc::new(LiveConfig::new(sections, fleet.clone()));
        let check_in = l2.clone().map(|l2| Arc::new(CheckIn::new(l2, Arc::clone(&config))));
        let fleet = fleet.zip(check_in);
        if let Some((l2, (fleet, check_in))) = l2.zip(fleet.as_ref()) {
            env.spawn_until(env.stop(), Arc::clone(fleet).keep_signing(l2.clone()));
            env.spawn_until(
                env.stop(),
                write::keep_watermarks(Arc::downgrade(&writer), l2.clone(), noticed),
            );
            // Subscribing and the first heartbeat take up to ten round trips.
            let round_trip = l2.redis().health().iter().filter_map(|node| node.round_trip).max();
            let patience = patience + round_trip.unwrap_or_default() * 10;
            let listener = Arc::clone(&subscription);
            env.spawn_until(env.stop(), async move {
                match listen(l2.bus(), &*listener, listener.catch_up(), id).await {}
            });
            // Entries cached before the subscription is live would all have to be checked again.
            // The overrides are read meanwhile, so that they hold from the first read on.
            let _ = timeout(patience, join(subscription.first_result(), check_in.follow())).await;
        }

        let (followers, settings) = (KnownFollowers::default(), Mutex::new(settings));
        let instance =
            Arc::new(Self { writer, subscription, followers, config, fleet, coded, settings });
        if let Some((_, check_in)) = &instance.fleet {
            env.spawn_until(env.stop(), Arc::clone(check_in).run(Arc::downgrade(&instance)));
        }
        if let Some(recorder) = env.recorder() {
            let (weak, stop) = (Arc::downgrade(&instance), env.stop().clone());
            let running = move || weak.upgrade().filter(|_| !stop.is_cancelled());
            recorder.observe(Arc::new(move || Some(running()?.snapshot())));
        }
        Ok(instance)
    }

    pub(crate) fn writer(&self) -> &Arc<Writer> {
        &self.writer
    }

    pub(crate) fn config(&self) -> &Arc<LiveConfig> {
        &self.config
    }

    pub(crate) fn command_timeout(&self) -> Duration {
        self.settings.lock().connection.command_timeout
    }

    pub(crate) fn reconfigure(&self, config: Config) -> Result<(), Error> {
        let env = self.writer.env();
        env.check_open()?;
        let mut settings = self.settings.lock();
        let ClientSettings { shutdown_timeout, trace_keys, .. } = self.coded;
        let mut new = ClientSettings { shutdown_timeout, trace_keys, ..settings.clone() };
        let sections = config.apply(&mut new);
        settings.fixed_difference(&new).map_or(Ok(()), |name| Err(Error::fixed_setting(name)))?;
        self.config.replace_sections(sections)?;
        env.spans().set_trace_keys(new.trace_keys);
        *settings = new;
        drop(settings);
        match self.config.check_used() {
            Ok(()) => tracing::info!("the client was reconfigured"),
            Err(unused) => tracing::warn!("the client was reconfigured, but {unused}"),
        }
        Ok(())
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeHealth> {
        self.writer.l2().into_iter().flat_map(|l2| l2.redis().health()).map(|node| NodeHealth {
            address: node.address,
            reachable: node.reachable,
            writable: node.writable,
            round_trip: node.round_trip,
            problem: node.problem,
        })
    }

    pub(crate) fn health(&self) -> Health {
        let [notices, unreadable_notices, gaps] = self.subscription.counts();
        let env = self.writer.env();
        Health {
            closed: env.check_open().is_err() || env.runtime().has_stopped(),
            nodes: self.nodes().collect(),
            subscription_problem: self.subscription.problem(),
            queued_writes: self.writer.journal().depth(),
            journal_bytes: self.writer.journal().bytes() as u64,
            journal_overflows: self.writer.journal().overflows(|_| true),
            notices,
            unreadable_notices,
            gaps,
            keyspaces: self.writer.registry().keyspaces().iter().map(|it| it.health()).collect(),
            followers: self.followers.health(),
        }
    }

    pub(crate) fn snapshot(&self) -> ClientSnapshot {
        let keyspaces = self.writer.registry().keyspaces().iter().map(|it| it.snapshot()).collect();
        ClientSnapshot { health: self.health(), keyspaces }
    }

    /// Returns the number of writes that are left.
    pub(crate) async fn shutdown(&self) -> usize {
        let (writer, env) = (&self.writer, self.writer.env());
        env.close();
        writer.registry().keyspaces().iter().for_each(|keyspace| keyspace.clear());
        let busy = || !env.pending_tasks().is_empty() || writer.unconfirmed() > 0;
        let drained = async {
            while !env.stop().is_cancelled() && busy() && env.runtime().check().is_ok() {
                let pause = deadline_after(Duration::from_millis(5));
                env.runtime().timeout_at(pause, pending::<()>()).await;
            }
        };
        let signed_off = async {
            if let Some(((fleet, _), l2)) = self.fleet.as_ref().zip(writer.l2()) {
                fleet.sign_off(l2).await;
            }
        };
        let checked_out = async {
            if let Some((_, check_in)) = &self.fleet {
                check_in.check_out().await;
            }
        };
        let deadline = deadline_after(self.settings.lock().shutdown_timeout);
        env.runtime().timeout_at(deadline, join3(drained, signed_off, checked_out)).await;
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
    journal: Arc<Journal>,
    registry: Arc<Registry>,
    noticed: write::NoticedChanges,
    recorder: Option<Arc<dyn Recorder>>,
}

impl Observer for RedisObserver {
    fn server_changed(&self, last_good_reply: Instant, slots: &Slots) {
        self.journal.server_changed(last_good_reply, |scope| self.registry.writes_in(slots, scope));
        self.noticed.add(slots);
    }

    fn call_ended(&self, name: &'static str, address: &str, took: Duration, fault: Option<&Fault>) {
        self.recorder.iter().for_each(|recorder| recorder.redis_call(name, address, took, fault));
    }
}
