//! One running client: what its handles share, from its start to its shutdown.

use std::future::pending;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join;
use seawall_invalidation::{Journal, listen, unique_id};
use seawall_l2_redis::L2;
use seawall_l2_redis::transport::{ConnectSettings, Fault, Observer, Slots};
use seawall_resilience::deadline_after;
use tokio::time::{Instant, sleep, timeout};

use crate::config::Sections;
use crate::env::{Clock, Env};
use crate::key::name_of;
use crate::observe::{ClientSnapshot, Exporter, KnownFollowers, Recorder, Spans};
use crate::settings::ClientSettings;
use crate::write::{self, Registry, Subscription, Writer};
use crate::{Error, Health, NodeHealth};

const POLL_FOLLOWERS_EVERY: Duration = Duration::from_secs(2);

pub(crate) struct Instance {
    writer: Arc<Writer>,
    subscription: Arc<Subscription>,
    followers: KnownFollowers,
    sections: Arc<Sections>,
    shutdown_timeout: Duration,
    command_timeout: Duration,
}

impl Instance {
    pub(crate) async fn start(
        settings: ClientSettings,
        sections: Sections,
        clock: Clock,
        exporter: Option<Exporter>,
    ) -> Result<Arc<Self>, Error> {
        let ClientSettings {
            namespace,
            redis,
            connection,
            shutdown_timeout,
            trace_keys,
            journal_max_bytes,
        } = settings;
        let recorder = exporter.map(|export| export(&namespace));
        let env = Arc::new(Env::new(clock, Spans::new(trace_keys), recorder.clone()));
        let (namespace, id) = (name_of(&namespace), unique_id());
        let journal = Arc::new(Journal::new(journal_max_bytes));
        let registry = Registry::new(Arc::clone(&namespace), redis.is_some(), env.hasher());
        let registry = Arc::new(registry);
        let command_timeout = connection.command_timeout;
        let patience = connection.connect_timeout + command_timeout;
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
        let followers = KnownFollowers::default();
        if let Some(l2) = l2 {
            if let Some(fleet) = sections.fleet() {
                env.spawn_until(env.stop(), Arc::clone(fleet).keep_signing(l2.clone()));
            }
            env.spawn_until(env.stop(), poll_followers(Arc::downgrade(&writer), followers.clone()));
            env.spawn_until(
                env.stop(),
                write::keep_watermarks(Arc::downgrade(&writer), l2.clone(), noticed),
            );
            // Subscribing and the first heartbeat take up to ten round trips.
            let round_trip = l2.redis().health().iter().filter_map(|node| node.round_trip).max();
            let patience = patience + round_trip.unwrap_or_default() * 10;
            let listener = Arc::clone(&subscription);
            env.spawn_until(
                env.stop(),
                async move { match listen(l2.bus(), &*listener, id).await {} },
            );
            // Entries cached before the subscription is live would all have to be checked again.
            let _ = timeout(patience, subscription.first_result()).await;
        }

        let sections = Arc::new(sections);
        let instance = Arc::new(Self {
            writer,
            subscription,
            followers,
            sections,
            shutdown_timeout,
            command_timeout,
        });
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

    pub(crate) fn sections(&self) -> &Arc<Sections> {
        &self.sections
    }

    pub(crate) fn command_timeout(&self) -> Duration {
        self.command_timeout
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
            if let Some((fleet, l2)) = self.sections.fleet().zip(writer.l2()) {
                fleet.sign_off(l2).await;
            }
        };
        let both = join(drained, signed_off);
        env.runtime().timeout_at(deadline_after(self.shutdown_timeout), both).await;
        let left = writer.unconfirmed() + writer.turned_away();
        writer.halt();
        left
    }
}

async fn poll_followers(writer: Weak<Writer>, followers: KnownFollowers) {
    loop {
        sleep(POLL_FOLLOWERS_EVERY).await;
        let Some(writer) = writer.upgrade() else { return };
        let l2 = writer.l2().filter(|_| !writer.registry().keyspaces().is_empty()).cloned();
        drop(writer);
        if let Some(l2) = l2
            && let Ok(reports) = l2.followers().read().await
        {
            followers.update(reports);
        }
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
