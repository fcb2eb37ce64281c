//! One real server process.

mod binary;
mod builder;
mod commands;
mod process;

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::TempDir;

pub use self::binary::{redis_cli, redis_server};
pub use self::builder::ServerBuilder;
use self::process::Process;
use crate::wait::Wait;
use crate::{Certificates, ReservedAddress};

const CONFIG: &str = "redis.conf";
const LOG: &str = "redis.log";
const SOCKET: &str = "redis.sock";

/// A real server on a loopback port of its own, with no persistence unless asked.
///
/// Clones share the process. It is killed when the last is dropped, even if it is frozen or the
/// test panics. The address stays the same, and stays reserved, across kills and restarts.
///
/// ```
/// # use seawall_tests::Server;
/// # #[tokio::main] async fn main() {
/// let server = Server::builder().password("secret").config("maxmemory 8mb").start().await;
/// server.command(["SET", "greeting", "hello"]).await;
/// server.snapshot().await;
/// server.command(["DEL", "greeting"]).await;
/// server.restart_from_snapshot().await;
/// assert_eq!(server.command(["GET", "greeting"]).await.text(), "hello");
/// # }
/// ```
#[derive(Clone)]
pub struct Server(Arc<Inner>);

struct Inner {
    /// First, so that the process ends before its directory and ports are given up.
    process: Mutex<Option<Process>>,
    address: SocketAddr,
    password: Option<String>,
    tls: Option<Certificates>,
    sentinel: bool,
    cluster_bus: Option<ReservedAddress>,
    directory: TempDir,
    _reserved: ReservedAddress,
}

impl Server {
    /// Starts a server with default settings and waits until it answers.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// Chooses settings first.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// `redis://127.0.0.1:port`, with the password if there is one, and `rediss` under TLS.
    pub fn url(&self) -> String {
        self.url_with("", &self.address().to_string())
    }

    pub(crate) fn url_with(&self, scheme_suffix: &str, hosts: &str) -> String {
        let scheme = if self.0.tls.is_some() { "rediss" } else { "redis" };
        let credentials = self.encoded_password().map(|password| format!(":{password}@"));
        format!("{scheme}{scheme_suffix}://{}{hosts}", credentials.unwrap_or_default())
    }

    pub(crate) fn encoded_password(&self) -> Option<String> {
        Some(utf8_percent_encode(self.0.password.as_ref()?, NON_ALPHANUMERIC).to_string())
    }

    /// The host and port.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.0.address.port()
    }

    pub(crate) fn cluster_bus_port(&self) -> u16 {
        self.0.cluster_bus.as_ref().expect("a cluster node").port()
    }

    /// The unix socket, on which every server also listens.
    pub fn unix_socket(&self) -> PathBuf {
        self.file(SOCKET)
    }

    /// The process id, unless the server has been killed.
    pub fn pid(&self) -> Option<u32> {
        self.0.process.lock().as_ref().map(Process::id)
    }

    /// Whether the server is neither frozen nor dead.
    pub fn is_running(&self) -> bool {
        self.0.process.lock().as_mut().is_some_and(Process::is_running)
    }

    /// What the server has logged, over all its restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.file(LOG)).expect("the log is readable")).into()
    }

    /// Stops the process with SIGSTOP. The kernel still accepts connections and bytes, and the
    /// server runs what it was sent once it is thawed.
    pub fn freeze(&self) {
        self.0.process.lock().as_mut().expect("the server is alive").freeze();
    }

    /// Lets a frozen process go on, with SIGCONT.
    pub fn thaw(&self) {
        self.0.process.lock().as_mut().expect("the server is alive").thaw();
    }

    /// Ends the process with SIGKILL, if it is alive, and waits until it is gone.
    pub fn kill(&self) {
        self.0.process.lock().take();
    }

    /// Saves the data as it is now, for [`restart_from_snapshot`](Self::restart_from_snapshot).
    pub async fn snapshot(&self) {
        self.command(["SAVE"]).await;
    }

    /// Kills the server if it is alive, and starts it again with no data. A member of a
    /// [`Deployment`](crate::Deployment) rejoins it.
    pub async fn restart(&self) {
        self.kill();
        let removals = [
            fs::remove_file(self.file("dump.rdb")),
            fs::remove_dir_all(self.file("appendonlydir")),
        ];
        for error in removals.into_iter().filter_map(Result::err) {
            assert_eq!(error.kind(), io::ErrorKind::NotFound, "cannot remove the data: {error}");
        }
        self.launch().await;
    }

    /// Kills the server if it is alive, and starts it again from what is on disk: the last
    /// [`snapshot`](Self::snapshot), or the append-only file if that is configured.
    pub async fn restart_from_snapshot(&self) {
        self.kill();
        self.launch().await;
    }

    async fn launch(&self) {
        let log = File::options().create(true).append(true).open(self.file(LOG));
        let log = log.expect("the log opens");
        let program = redis_server();
        let child = Command::new(&program)
            .arg(self.file(CONFIG))
            .args(self.0.sentinel.then_some("--sentinel"))
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("the log opens twice"))
            .stderr(log)
            .spawn()
            .unwrap_or_else(|error| {
                panic!(
                    "cannot run {program:?}: {error}. Set REDIS_SERVER, or use `cargo xtask test`"
                )
            });
        *self.0.process.lock() = Some(Process::new(child));

        let wait = Wait::until("the server answers");
        while self.try_command(["PING"]).await.is_err() {
            assert!(self.is_running(), "{program:?} exited:\n{}", self.log());
            wait.pause().await;
        }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.directory.path().join(name)
    }
}

impl PartialEq for Server {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Server {}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Server({})", self.address())
    }
}
