//! One real server process.

mod binary;
mod builder;
mod process;

use std::collections::BTreeMap;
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
use crate::admin::{ADMIN, encode};
use crate::wait::Wait;
use crate::{Admin, Certificates, Reply, ReservedAddress};

const CONFIG: &str = "redis.conf";
const LOG: &str = "redis.log";
const SOCKET: &str = "redis.sock";

/// A real server on a loopback port of its own, with no persistence unless asked.
///
/// Clones share the process. It is killed when the last is dropped, even if it is frozen or the
/// test panics. The address stays the same, and stays reserved, across kills and restarts.
///
/// The harness's commands go over the unix socket as its own ACL user, so they work whatever the
/// password, TLS and ACL settings are, and never cross a [`Link`](crate::Link).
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

    /// Runs a command, such as `["GET", "key"]`. [`words!`](crate::words) mixes text and bytes.
    ///
    /// # Panics
    ///
    /// If the server is down or answers with an error.
    pub async fn command(&self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> Reply {
        let request = encode(words);
        match self.exchange(request.clone()).await {
            Ok(reply) => reply,
            Err(error) => panic!("{self:?} failed {}: {error}", request.escape_ascii()),
        }
    }

    /// Runs a command that may fail. The error's text is the server's, if it answered.
    pub async fn try_command(
        &self,
        words: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> io::Result<Reply> {
        self.exchange(encode(words)).await
    }

    async fn exchange(&self, request: Vec<u8>) -> io::Result<Reply> {
        if !self.is_running() {
            return Err(io::Error::other("the server is frozen or dead"));
        }
        match Admin::connect(&self.unix_socket()).await?.exchange(request).await? {
            Reply::Error(message) => Err(io::Error::other(message)),
            reply => Ok(reply),
        }
    }

    /// Opens a connection of its own.
    pub async fn connect(&self) -> Admin {
        Admin::connect(&self.unix_socket()).await.expect("the server accepts a connection")
    }

    /// The matching `redis-cli`, aimed at this server with every permission. Add the arguments.
    pub fn cli(&self) -> tokio::process::Command {
        let mut cli = self.unaimed_cli();
        cli.args(["-h", &self.address().ip().to_string(), "-p", &self.port().to_string()]);
        cli
    }

    pub(crate) fn unaimed_cli(&self) -> tokio::process::Command {
        let mut cli = tokio::process::Command::new(redis_cli());
        cli.args(["--user", ADMIN, "--pass", ADMIN, "--no-auth-warning"]).kill_on_drop(true);
        if let Some(tls) = &self.0.tls {
            cli.arg("--tls").arg("--cacert").arg(tls.ca());
            cli.arg("--cert").arg(tls.client_certificate()).arg("--key").arg(tls.client_key());
        }
        cli
    }

    /// The keys of database 0 that match a glob, such as `"*"`, in order.
    pub async fn keys(&self, pattern: &str) -> Vec<Vec<u8>> {
        let reply = self.command(["KEYS", pattern]).await;
        let mut keys: Vec<_> = reply.array().iter().map(Reply::bytes).collect();
        keys.sort();
        keys
    }

    /// One field of `INFO`, such as `"used_memory"` or `"role"`, if the server reports it.
    pub async fn info(&self, field: &str) -> Option<String> {
        let info = self.command(["INFO"]).await.text();
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// How often each command has run since the start or [`reset_command_counts`], by lower-case
    /// name (`"get"`, `"script|load"`). Commands that scripts call count too. `AUTH`, `INFO` and
    /// `CONFIG RESETSTAT`, which the counting itself sends, are left out.
    ///
    /// [`reset_command_counts`]: Self::reset_command_counts
    pub async fn command_counts(&self) -> BTreeMap<String, u64> {
        let stats = self.command(["INFO", "commandstats"]).await.text();
        stats
            .lines()
            .filter_map(|line| {
                let (name, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
                Some((name.to_owned(), rest.split(',').next()?.parse().ok()?))
            })
            .filter(|(name, _)| !matches!(name.as_str(), "auth" | "info" | "config|resetstat"))
            .collect()
    }

    /// One entry of [`command_counts`](Self::command_counts), or 0.
    pub async fn command_count(&self, name: &str) -> u64 {
        self.command_counts().await.get(&name.to_lowercase()).copied().unwrap_or(0)
    }

    /// Sets the server's statistics back to zero.
    pub async fn reset_command_counts(&self) {
        self.command(["CONFIG", "RESETSTAT"]).await;
    }

    /// Whether `INFO replication` has this line. A server that does not answer has none.
    /// Makes it ask for two replicas, and returns the only one that it has.
    pub async fn refuse_writes_for_lack_of_replicas(&self) -> Self {
        self.command(["CONFIG", "SET", "repl-diskless-sync-delay", "0"]).await;
        let replica = Self::builder().config(format!("replicaof 127.0.0.1 {}", self.port()));
        let replica = replica.start().await;
        let is_online = async || self.info("slave0").await.is_some_and(|it| it.contains("online"));
        crate::eventually("the replica is online", std::time::Duration::from_secs(20), is_online)
            .await;
        self.command(["CONFIG", "SET", "min-replicas-to-write", "2"]).await;
        replica
    }

    pub(crate) async fn replication_says(&self, line: &str) -> bool {
        let info = self.try_command(["INFO", "replication"]).await;
        info.is_ok_and(|info| info.text().lines().any(|candidate| candidate == line))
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
