//! What a client's keyspaces share, and the tasks that keep it current.
//!
//! Background tasks hold the hub weakly and end when it is dropped, so a client that goes out of
//! scope frees its memory and its sockets.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::RwLock;
use seawall_invalidation::{Journal, listen, unique_id};
use seawall_l1::Trust;
use seawall_l2_redis::L2;
use seawall_l2_redis::transport::{ConnectSettings, Fault, Observer};
use seawall_policy::Moment;
use seawall_resilience::deadline_after;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::listener::{Hearing, Subscription};
use super::{ClientBuilder, Local, Space, replay};
use crate::clock::Clock;
use crate::config::Sections;
use crate::key::name_of;
use crate::stats::Recorder;
use crate::{Error, Health, NodeHealth};

const HEARTBEAT: Duration = Duration::from_secs(1);

pub(crate) struct Hub {
    /// Escaped, as every name here is.
    pub(crate) namespace: Arc<str>,
    /// Tells this instance's notices from the others'.
    pub(crate) id: u64,
    pub(crate) clock: Clock,
    pub(crate) runtime: Handle,
    pub(crate) l2: Option<L2>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) trust: Arc<Trust>,
    pub(crate) recorder: Option<Arc<dyn Recorder>>,
    pub(crate) sections: Arc<Sections>,
    pub(crate) trace_keys: bool,
    /// Writes, commits and releases: the short tasks that a shutdown waits for.
    pub(crate) errands: TaskTracker,
    pub(crate) running_writes: AtomicUsize,
    /// Cancelled when the client has shut down or is dropped.
    pub(crate) stop: CancellationToken,
    pub(super) subscription: Subscription,
    spaces: RwLock<HashMap<Arc<str>, Arc<Space>>>,
    closed: AtomicBool,
    shutdown_timeout: Duration,
}

impl Hub {
    pub(super) async fn start(
        settings: ClientBuilder,
        sections: Sections,
    ) -> Result<Arc<Self>, Error> {
        let (namespace, id) = (name_of(&settings.namespace), unique_id());
        let journal = Arc::new(Journal::default());
        let patience = settings.connection.connect_timeout + settings.connection.command_timeout;
        let mut l2 = None;
        if let Some(url) = settings.redis {
            let watch =
                Watch { journal: Arc::clone(&journal), recorder: settings.recorder.clone() };
            let connection = ConnectSettings { url, ..settings.connection };
            let connected = L2::connect(&namespace, id, connection, Arc::new(watch)).await;
            l2 = Some(connected.map_err(Error::connect)?);
        }
        let hub = Arc::new(Self {
            namespace,
            id,
            clock: settings.test_clock.unwrap_or_else(Clock::new),
            runtime: Handle::current(),
            trust: Arc::new(Trust::new(if l2.is_some() { Moment::PAST } else { Moment::NEVER })),
            l2,
            journal,
            recorder: settings.recorder,
            sections: Arc::new(sections),
            trace_keys: settings.trace_keys,
            errands: TaskTracker::new(),
            running_writes: AtomicUsize::new(0),
            stop: CancellationToken::new(),
            subscription: Subscription::default(),
            spaces: RwLock::default(),
            closed: AtomicBool::new(false),
            shutdown_timeout: settings.shutdown_timeout,
        });

        hub.run_until(&hub.stop, heartbeat(Arc::downgrade(&hub)));
        hub.run_until(&hub.stop, replay::run(Arc::downgrade(&hub)));
        if let Some(l2) = hub.l2.clone() {
            let hearing = Hearing(Arc::downgrade(&hub));
            hub.run_until(&hub.stop, async move { match listen(l2.bus(), &hearing, id).await {} });
            // Entries cached before the subscription is live would all have to be checked again.
            let _ = timeout(patience, hub.subscription.first_result()).await;
        }
        Ok(hub)
    }

    /// Runs a background task until it ends or the token is cancelled.
    pub(crate) fn run_until(
        &self,
        stop: &CancellationToken,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        self.runtime.spawn(stop.clone().run_until_cancelled_owned(task));
    }

    /// The keyspace with this name, whether or not this client has built it.
    pub(crate) fn space(&self, name: &Arc<str>) -> Arc<Space> {
        self.known_space(name).unwrap_or_else(|| {
            let new = || Arc::new(Space::new(&self.namespace, Arc::clone(name)));
            Arc::clone(self.spaces.write().entry(Arc::clone(name)).or_insert_with(new))
        })
    }

    pub(crate) fn known_space(&self, name: &str) -> Option<Arc<Space>> {
        self.spaces.read().get(name).cloned()
    }

    pub(crate) fn spaces(&self) -> Vec<Arc<Space>> {
        self.spaces.read().values().cloned().collect()
    }

    /// The keyspaces that this client has built.
    pub(crate) fn locals(&self) -> Vec<Arc<dyn Local>> {
        self.spaces().iter().filter_map(|space| space.local()).collect()
    }

    pub(crate) fn check_open(&self) -> Result<(), Error> {
        if self.closed.load(SeqCst) { Err(Error::closed()) } else { Ok(()) }
    }

    pub(crate) fn health(&self) -> Health {
        let nodes = self.l2.iter().flat_map(|l2| l2.redis().health()).map(|node| NodeHealth {
            address: node.address,
            reachable: node.reachable,
            round_trip: node.round_trip,
            problem: node.problem,
        });
        let mut keyspaces: Vec<_> = self.locals().iter().map(|local| local.health()).collect();
        keyspaces.sort_by(|a, b| a.name.cmp(&b.name));
        let live = self.clock.now() < self.trust.live_until();
        Health {
            nodes: nodes.collect(),
            subscription_problem: (!live).then(|| self.subscription.problem()),
            queued_writes: self.journal.depth(),
            notices: self.subscription.notices.get(),
            unreadable_notices: self.subscription.unreadable.get(),
            gaps: self.subscription.gaps.get(),
            keyspaces,
        }
    }

    /// Returns the number of writes that are left.
    pub(super) async fn shutdown(&self) -> usize {
        self.closed.store(true, SeqCst);
        self.locals().iter().for_each(|local| local.forget_all());
        let left =
            || self.running_writes.load(SeqCst) + self.journal.depth() + self.journal.delayed();
        let drained = async {
            while !self.stop.is_cancelled() && (!self.errands.is_empty() || left() > 0) {
                sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = timeout_at(deadline_after(self.shutdown_timeout), drained).await;
        let left = left();
        self.halt();
        left
    }

    fn halt(&self) {
        self.stop.cancel();
        if let Some(l2) = &self.l2 {
            self.trust.set_live_until(Moment::PAST);
            l2.redis().close();
        }
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        let writes = self.journal.depth();
        if writes > 0 && !self.stop.is_cancelled() {
            tracing::warn!(
                writes,
                "the client was dropped with queued writes; call `shutdown` first"
            );
        }
        self.halt();
    }
}

/// Reads each keyspace's record once a second, which finds a clear whose notice was lost, keeps
/// this instance's wants declared, and keeps the record from eviction.
async fn heartbeat(hub: Weak<Hub>) {
    loop {
        sleep(HEARTBEAT).await;
        let Some(hub) = hub.upgrade() else { return };
        hub.spaces.write().retain(|_, space| Arc::strong_count(space) > 1);
        let Some(l2) = &hub.l2 else {
            hub.journal.forget_safe(Instant::now());
            continue;
        };
        hub.journal.forget_safe(l2.redis().oldest_good_reply().into_std());
        let spaces = hub.spaces();
        let built = spaces.iter().filter(|space| space.local().is_some());
        join_all(built.map(|space| space.fetch(l2))).await;
    }
}

/// What the connections report to.
struct Watch {
    journal: Arc<Journal>,
    recorder: Option<Arc<dyn Recorder>>,
}

impl Observer for Watch {
    fn server_changed(&self, last_good_reply: tokio::time::Instant) {
        self.journal.server_changed(last_good_reply.into_std());
    }

    fn call_ended(
        &self,
        operation: &'static str,
        address: &str,
        took: Duration,
        fault: Option<&Fault>,
    ) {
        if let Some(recorder) = &self.recorder {
            recorder.redis_call(operation, address, took, fault);
        }
    }
}
