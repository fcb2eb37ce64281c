//! The servers, whether each runs, and the connections to them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use seawall_checker::time::Time;
use seawall_l2_redis::transport::Request;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::socket::{Output, Socket, reset};
use super::{Counts, Executed};
use crate::redis::{Cluster, Reply};

/// The servers' clock when a simulation begins.
const UNIX_START: Duration = Duration::from_secs(1_800_000_000);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Process {
    Running,
    /// As under `CLIENT PAUSE WRITE`.
    WritesPaused,
    Frozen,
    Dead,
}

pub(crate) struct World {
    start: Instant,
    /// The latest time that was given out.
    latest: Mutex<Time>,
    state: Mutex<State>,
    /// Told when a fault begins or ends.
    changed: Notify,
}

struct State {
    cluster: Cluster,
    /// For each server, the state of its process and how often it has been killed.
    processes: Vec<(Process, u64)>,
    sockets: Vec<Arc<Socket>>,
    counts: Counts,
    log: Option<Vec<Executed>>,
}

impl World {
    pub(crate) fn new(cluster: Cluster) -> Self {
        let state = State {
            processes: vec![(Process::Running, 0); 2 * cluster.shards()],
            cluster,
            sockets: Vec::new(),
            counts: Counts::default(),
            log: None,
        };
        let (latest, state) = (Mutex::new(Time::START), Mutex::new(state));
        Self { start: Instant::now(), latest, state, changed: Notify::new() }
    }

    /// A time that is later than every earlier one, even while the clock stands still.
    pub(crate) fn now(&self) -> Time {
        let mut latest = self.latest.lock();
        *latest = latest.next().max(Time::at(self.start.elapsed()));
        *latest
    }

    pub(super) fn unix_time(&self) -> Duration {
        UNIX_START + self.start.elapsed()
    }

    pub(crate) fn with_cluster<T>(&self, work: impl FnOnce(&mut Cluster) -> T) -> T {
        work(&mut self.state.lock().cluster)
    }

    pub(crate) fn take_counts(&self) -> Counts {
        std::mem::take(&mut self.state.lock().counts)
    }

    /// Returns the commands since the last call. They are kept from the first call on.
    pub(crate) fn take_log(&self) -> Vec<Executed> {
        self.state.lock().log.replace(Vec::new()).unwrap_or_default()
    }

    /// The state of a server's process, and how often it has been killed.
    pub(super) fn process(&self, server: usize) -> (Process, u64) {
        self.state.lock().processes[server]
    }

    pub(super) fn set_process(&self, server: usize, process: Process) {
        let (_, kills) = self.process(server);
        self.state.lock().processes[server] =
            (process, kills + u64::from(process == Process::Dead));
        self.reset_sockets(|socket| process == Process::Dead && socket.server() == server);
    }

    pub(super) fn add_socket(&self, socket: Arc<Socket>) {
        let sockets = &mut self.state.lock().sockets;
        sockets.retain(|socket| socket.is_open());
        sockets.push(socket);
    }

    /// Resets some connections, and has the others look again at the faults that hold them up.
    pub(super) fn reset_sockets(&self, is_chosen: impl Fn(&Socket) -> bool) {
        let sockets = self.state.lock().sockets.clone();
        sockets.iter().filter(|socket| is_chosen(socket)).for_each(|socket| socket.close(reset()));
        self.changed.notify_waiters();
    }

    /// Waits until a fault begins or ends.
    pub(super) async fn change(&self) {
        self.changed.notified().await;
    }

    /// Whether a write pause holds up these requests, and so all that follows on their connection.
    pub(super) fn pauses(&self, server: usize, requests: &[Request]) -> bool {
        let mut state = self.state.lock();
        state.processes[server].0 == Process::WritesPaused
            && state.cluster.server(server).may_write(requests)
    }

    /// Runs a client's request.
    pub(super) fn serve(&self, socket: &Socket, request: Request) -> Reply {
        let Request { name, args } = request;
        let mut state = self.state.lock();
        state.counts.add(name);
        if let Some(log) = &mut state.log {
            log.push(Executed { unix_time: self.unix_time(), name, args: args.clone() });
        }
        drop(state);
        if name == "SUBSCRIBE" {
            socket.subscribe(args);
            return Reply::Nil;
        }
        self.run(socket.server(), name, &args)
    }

    /// Runs a command. A cluster passes what it publishes to the subscribers of every server.
    pub(super) fn run(&self, server: usize, name: &str, args: &[Bytes]) -> Reply {
        let mut state = self.state.lock();
        let (reply, published) = state.cluster.run(server, self.unix_time(), name, args);
        for (channel, message) in published {
            for socket in state.sockets.iter().filter(|socket| socket.listens_to(&channel)) {
                socket.send_to_client(Output::Message(message.clone()));
            }
        }
        reply
    }
}
