//! Keeps one link to one address alive, and notices when the server behind it has changed.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use std::time::Duration;

use parking_lot::RwLock;

use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::fault::Failure;
use super::link::Link;
use super::slot_of;

use super::{Address, ConnectError, Slots, pings};

const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);

/// The state of one server.
#[derive(Clone, Debug)]
pub struct NodeHealth {
    /// Its host and port, or the path of its socket.
    pub address: String,
    /// Whether commands are being sent to it.
    pub reachable: bool,
    /// Whether it takes deletes.
    pub writable: bool,
    /// How long the last ping took, while it is reachable.
    pub round_trip: Option<Duration>,
    /// Why it is not reachable, or why it takes no writes although it is.
    pub problem: Option<String>,
}

impl NodeHealth {
    pub(super) fn down(address: &Address, problem: Option<&ConnectError>) -> Self {
        let problem = problem.map_or_else(|| "not connected".to_owned(), ToString::to_string);
        Self {
            address: address.to_string(),
            reachable: false,
            writable: false,
            round_trip: None,
            problem: Some(problem),
        }
    }
}

pub(super) struct Node {
    pub(super) address: Address,
    /// The address as text.
    pub(super) name: String,

    state: RwLock<State>,
    /// Every slot that it has owned, or that a redirect has sent to it.
    slots: RwLock<Slots>,
    /// The hash tag of a slot that it owns just now.
    own_tag: AtomicU32,
    /// Cancelled when the first attempt to connect has ended.
    tried: CancellationToken,
    retired: CancellationToken,
}

#[derive(Default)]
struct State {
    /// The latest link, kept after it has closed for what it knows of its server.
    link: Option<Arc<Link>>,
    problem: Option<ConnectError>,
}

impl Node {
    pub(super) fn start(context: &Arc<Context>, address: &Address) -> Arc<Self> {
        let node = Arc::new(Self {
            address: address.clone(),
            name: address.to_string(),

            state: RwLock::default(),
            slots: RwLock::default(),
            own_tag: 0.into(),
            tried: CancellationToken::new(),
            retired: context.closed.child_token(),
        });
        let (this, own_context) = (node.clone(), context.clone());
        context.runtime.spawn(async move {
            this.retired.run_until_cancelled(this.stay_connected(&own_context)).await;
            this.retire();
        });
        node
    }

    async fn stay_connected(&self, context: &Context) {
        let mut backoff = FIRST_BACKOFF;
        loop {
            let problem = match Link::open(context, &self.address).await {
                Ok(link) => {
                    let (link, since) = (Arc::new(link), Instant::now());
                    self.adopt(context, link.clone());
                    let probe_key = || self.probe_key(context);
                    let cause = pings::watch(&link, context, &self.address, probe_key).await;
                    if since.elapsed() > LONGEST_BACKOFF {
                        backoff = FIRST_BACKOFF;
                    }
                    cause.at(&self.address)
                }
                Err(problem) => problem,
            };
            note_problem(&mut self.state.write().problem, problem);
            self.tried.cancel();
            context.changes.notify_waiters();
            context.refresh_due.notify_one();
            sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
    }

    fn adopt(&self, context: &Context, link: Arc<Link>) {
        let previous = self.state.read().link.clone();
        let history = link.server().history();
        if let Some(previous) = previous
            && (history.is_none() || history != previous.server().history())
        {
            tracing::warn!(server.address = self.name, "Redis may have lost confirmed writes");
            context.observer.server_changed(&self.slots());
        }
        let mut state = self.state.write();
        // Checked under the lock that `retire` takes, so that a retired node stays closed.
        if !self.retired.is_cancelled() {
            *state = State { link: Some(link), problem: None };
        }
        drop(state);
        self.tried.cancel();
        tracing::info!(server.address = self.name, "connected to Redis");
        context.changes.notify_waiters();
    }

    /// Closes the node for good. It sends nothing once this returns.
    pub(super) fn retire(&self) {
        self.retired.cancel();
        let cause = Failure::Lost("the connection was closed".into());
        let mut state = self.state.write();
        state.problem = Some(cause.clone().at(&self.address));
        if let Some(link) = &state.link {
            link.close(cause);
        }
        self.tried.cancel();
    }

    pub(super) fn link(&self) -> Option<Arc<Link>> {
        self.state.read().link.as_ref().filter(|link| link.is_open()).cloned()
    }

    /// As [`link`](Self::link), but a node that has only just become known gets time to connect.
    pub(super) async fn link_within(&self, limit: Duration) -> Result<Arc<Link>, Failure> {
        if let Some(link) = self.link() {
            return Ok(link);
        }
        let _ = Box::pin(timeout(limit, self.first_attempt())).await;
        self.link().ok_or(Failure::NotSent)
    }

    /// Waits until the node has tried to connect once, and returns its problem if it has one.
    pub(super) async fn first_attempt(&self) -> Option<ConnectError> {
        self.tried.cancelled().await;
        self.state.read().problem.clone()
    }

    pub(super) fn has_been_connected(&self) -> bool {
        self.state.read().link.is_some()
    }

    pub(super) fn slots(&self) -> Slots {
        self.slots.read().clone()
    }

    pub(super) fn add_slots(&self, slots: RangeInclusive<usize>) {
        self.slots.write().add(slots);
    }

    /// Picks another key for its probes, unless the one that it has is in a slot that it `owns`.
    pub(super) fn choose_probe_key(&self, owns: impl Fn(usize) -> bool) {
        let is_own = |tag: &u32| owns(slot_of(tag.to_string().as_bytes()).into());
        if !is_own(&self.own_tag.load(Relaxed)) {
            self.own_tag.store((0..u32::MAX).find(is_own).unwrap_or_default(), Relaxed);
        }
    }

    /// Some services refuse a script without a key, and a Cluster one whose key is on another node.
    fn probe_key(&self, context: &Context) -> String {
        format!("{}{{{}}}", context.probe_prefix, self.own_tag.load(Relaxed))
    }

    pub(super) fn health(&self) -> NodeHealth {
        let Some(link) = self.link() else {
            return NodeHealth::down(&self.address, self.state.read().problem.as_ref());
        };
        let only_reads = link.writes().is_silent() && !link.reads().is_silent();
        let problem = only_reads.then(|| {
            format!("{} answers reads but not writes, as during `CLIENT PAUSE WRITE`", self.name)
        });
        let refusal =
            link.server().refusal().map(|why| format!("{} refuses writes: {why}", self.name));
        let (problem, round_trip) = (problem.or(refusal), Some(link.round_trip()));
        let writable = problem.is_none();
        NodeHealth { address: self.name.clone(), reachable: true, writable, round_trip, problem }
    }
}

/// Records a problem, and logs it unless it continues one of the same kind.
pub(super) fn note_problem(known: &mut Option<ConnectError>, problem: ConnectError) {
    if known.as_ref().map(std::mem::discriminant) != Some(std::mem::discriminant(&problem)) {
        tracing::warn!("{problem}");
    }
    *known = Some(problem);
}
