//! Carries commands to the right Redis server, whatever the deployment and whatever has failed.
//!
//! From the bottom up: a *connection* is one disposable socket. A *lane* is a connection with
//! its bounds on what is in flight. A *link* is a lane for reads and one for writes, checked to lead
//! to one primary and watched by pings. A *node* keeps one link to one address alive. The *routes*
//! say which node owns a key; a Sentinel or Cluster task keeps them current.

mod address;
mod cluster;
mod command;
mod context;
mod destination;
mod dispatch;
mod fault;
mod in_flight;
mod lane;
mod link;
mod login;
mod message;
mod network;
mod node;
mod pings;
mod routes;
mod sentinel;
mod server;
mod settings;
mod sizes;
mod slots;
mod sockets;
mod spans;
mod stopwatch;
mod subscription;
#[cfg_attr(not(feature = "tls"), path = "transport/tls_left_out.rs")]
mod tls;
mod tokens;

use std::sync::Arc;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Span;

pub use self::address::Address;
pub use self::command::{Command, Script};
pub use self::context::Observer;
pub use self::fault::{ConnectError, Failure, Fault};
pub(crate) use self::in_flight::Queue;
pub use self::message::{Reply, Request, Value};
pub use self::network::{Connection, Messages, Network};
pub use self::node::NodeHealth;
pub use self::server::ServerView;
pub use self::settings::ConnectSettings;
pub use self::sizes::{EntrySizes, ReadOptions};
pub(crate) use self::slots::SLOTS;
pub use self::slots::Slots;
pub use self::sockets::slot_of;
pub use self::subscription::Subscription;
pub use self::tokens::{Provided, Provider};

use self::context::Context;
use self::destination::{Destination, Topology};
use self::link::Link;
use self::routes::Router;
use self::sockets::{Logins, Sockets};
use self::tls::Tls;
use self::tokens::Tokens;

/// A Redis deployment. Dropping the last clone ends every task and socket.
#[derive(Clone)]
pub struct Redis {
    router: Arc<Router>,
    tokens: Option<Arc<Tokens>>,
    _close_on_drop: Arc<DropGuard>,
}

impl Redis {
    /// Makes one attempt to reach the deployment, and keeps trying in the background if it is down.
    pub async fn connect(
        settings: ConnectSettings,
        observer: Arc<dyn Observer>,
    ) -> Result<Redis, ConnectError> {
        let Destination { topology, seeds, tls, credentials, database } =
            Destination::new(&settings)?;
        let tls = tls.then(|| Tls::new(&settings).map(Arc::new));
        let tls = tls.transpose().map_err(ConnectError::Invalid)?;
        let ConnectSettings { connect_timeout, command_timeout, .. } = settings;
        let provider = settings.credentials.clone();
        let tokens = provider.map(|provider| Arc::new(Tokens::new(provider, connect_timeout)));
        let network = |logins| {
            let sockets = Sockets::new(logins, tls.clone(), &settings);
            settings.network.clone().unwrap_or_else(|| Arc::new(sockets))
        };
        let context = Arc::new(Context {
            network: network(tokens.clone().map_or(Logins::Fixed(credentials), Logins::Provided)),
            command_timeout,
            database,
            cluster: topology == Topology::Cluster,
            probe_prefix: settings.probe_prefix.clone(),
            observer,
            runtime: Handle::current(),
            epoch: settings.epoch,
            changes: Notify::new(),
            refresh_due: Notify::new(),
            closed: CancellationToken::new(),
        });
        let redis = Redis {
            _close_on_drop: Arc::new(context.closed.clone().drop_guard()),
            router: Arc::new(Router::new(context, seeds)),
            tokens: tokens.clone(),
        };

        let router = &redis.router;
        if let Some(tokens) = tokens {
            router.context.spawn(async move { match tokens.run().await {} });
        }
        match topology {
            Topology::Single => router.move_to(&router.seeds[0]),
            Topology::Sentinel { service, credentials } => {
                sentinel::start(router, service, network(Logins::Fixed(credentials))).await;
            }
            Topology::Cluster => cluster::start(router).await,
        }
        match router.first_contact().await {
            Err(ConnectError::Unreachable(_)) if !settings.require_redis => Ok(redis),
            outcome => outcome.map(|()| redis),
        }
    }

    /// Makes one attempt, and follows redirects. A silent or slow server costs one command timeout.
    /// If the future is dropped the command may still run.
    pub async fn run(&self, command: Command) -> Result<Reply, Fault> {
        let node = self.router.owner(command.key()).ok_or(Fault::Unavailable)?;
        dispatch::one(&self.router, node, &command).await
    }

    /// Reads one key for each of several callers, in one pipeline per node. No caller waits for a node
    /// that only others need: each gets its result as soon as that has arrived, and a
    /// [redirect](Fault::is_redirect) is a result like any other.
    ///
    /// Each call is traced in its caller's span. A key of another type than string reads as either
    /// `Nil` or `WRONGTYPE`.
    pub async fn get_each<C: Send>(
        &self,
        callers: Vec<C>,
        key_and_span: impl Fn(&C) -> (&Bytes, &Span) + Send,
        options: &ReadOptions,
        deliver: impl Fn(C, Result<Reply, Fault>) + Sync,
    ) {
        let get = |caller| Command::get(key_and_span(caller).0.clone(), options);
        let gets = Vec::from_iter(callers.iter().map(get));
        dispatch::each(&self.router, callers, &gets, move |it| key_and_span(it).1, deliver).await;
    }

    /// Runs one pipeline per node and returns the results in the order of the commands, which
    /// all wait for room as the first does.
    ///
    /// A command that is redirected, or whose script the server has yet to load, runs after its
    /// neighbours. If the future is dropped any of the commands may still run.
    pub async fn run_all(&self, commands: Vec<Command>) -> Vec<Result<Reply, Fault>> {
        match <[Command; 1]>::try_from(commands) {
            Ok([command]) => vec![self.run(command).await],
            Err(commands) => dispatch::many(&self.router, &commands).await,
        }
    }

    /// Runs a keyless command on the primary that [`health`](Self::health) lists at `address`.
    pub async fn run_on(
        &self,
        address: &str,
        name: &'static str,
        args: Vec<Bytes>,
    ) -> Result<Reply, Fault> {
        let node = self.router.primaries().into_iter().find(|node| node.name == address);
        let node = node.ok_or(Fault::Unavailable)?;
        dispatch::one(&self.router, node, &Command::keyless(name, args)).await
    }

    /// How many primaries the keys are spread over.
    pub fn shards(&self) -> usize {
        self.router.shards()
    }

    /// Whether a read of this key's entry would be sent now. None goes to a server that keeps refusing
    /// writes, because nobody could invalidate what it has.
    pub fn reachable(&self, key: &[u8]) -> bool {
        self.link_of(key).is_some_and(|link| !link.keeps_refusing_writes())
    }

    /// Whether a write to this key would be sent now, and is likely to be taken.
    pub fn takes_writes(&self, key: &[u8]) -> bool {
        self.link_of(key).is_some_and(|link| link.takes_writes())
    }

    /// What is known of the server that has this key, if it is connected.
    pub fn server_of(&self, key: &[u8]) -> Option<ServerView> {
        Some(self.link_of(key)?.server().view())
    }

    /// The number of the database.
    pub fn database(&self) -> u32 {
        self.router.context.database
    }

    /// Finds out now, and not at the next ping, which servers have fallen silent.
    pub fn ping_all(&self) {
        let links = self.router.primaries().into_iter().filter_map(|node| node.link());
        links.for_each(|link| link.reads().ask_for_ping(Instant::now()));
    }

    /// The slots of each primary, and whether it is connected.
    pub fn slots_by_shard(&self) -> Vec<(Slots, bool)> {
        self.router.slots_by_shard()
    }

    fn link_of(&self, key: &[u8]) -> Option<Arc<Link>> {
        self.router.owner(key)?.link()
    }

    /// Whether the key belongs to the primary that [`health`](Self::health) lists at `address`.
    pub fn is_on(&self, key: &[u8], address: &str) -> bool {
        self.router.owner(key).is_some_and(|node| node.name == address)
    }

    /// Whether the deployment is a Redis Cluster.
    pub fn is_cluster(&self) -> bool {
        self.router.context.cluster
    }

    /// Subscribes on a connection of its own to the node that owns `key` or, in a Cluster, to
    /// another while that one is down. Returns once the server has processed the subscription.
    pub async fn subscribe(
        &self,
        key: &[u8],
        channels: Vec<String>,
    ) -> Result<Subscription, Fault> {
        Subscription::open(&self.router, Bytes::copy_from_slice(key), channels).await
    }

    /// The state of each primary, or of each address in the URL while no primary is known.
    pub fn health(&self) -> Vec<NodeHealth> {
        let mut nodes = self.router.health();
        let login_problem = self.tokens.as_ref().and_then(|tokens| tokens.problem());
        for node in nodes.iter_mut().filter(|node| node.problem.is_none()) {
            node.problem.clone_from(&login_problem);
        }
        nodes
    }

    /// Ends every task and socket, for every clone. Later commands are [`Fault::Unavailable`].
    pub fn close(&self) {
        self.router.context.closed.cancel();
        self.router.primaries().iter().for_each(|node| node.retire());
    }
}
