//! A real PostgreSQL server on a loopback port of its own.

use std::fs::{self, OpenOptions, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use super::{Database, copy_data};
use crate::wait::Wait;
use crate::{Certificates, ReservedAddress};

/// PostgreSQL refuses to run as root, which then runs it as this user, `nobody`.
const NOBODY: u32 = 65_534;
const LOGINS: &str =
    "host all,replication shop 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";

/// A server with `wal_level = logical`. Its superuser `shop` needs no password, and every other role
/// logs in with SCRAM. Its programs are those in `POSTGRES_BIN`, or else on the `PATH`.
pub struct Postgres {
    process: Child,
    address: ReservedAddress,
    directory: TempDir,
    /// The variable that says where its programs are.
    version: &'static str,
}

impl Postgres {
    /// Creates a database and starts its server.
    pub async fn start() -> Self {
        Self::create("POSTGRES_BIN").await
    }

    /// As [`start`](Self::start), with the programs in `NEWEST_POSTGRES_BIN` if that is set.
    pub async fn start_newest() -> Self {
        const NEWEST: &str = "NEWEST_POSTGRES_BIN";
        Self::create(env::var_os(NEWEST).map_or("POSTGRES_BIN", |_| NEWEST)).await
    }

    async fn create(version: &'static str) -> Self {
        let directory = new_directory();
        let initdb = server_program(version, "initdb", directory.path());
        let mut initdb = tokio::process::Command::from(initdb);
        initdb.args([
            "--username=shop",
            "--auth=trust",
            "--no-sync",
            "--no-locale",
            "--encoding=UTF8",
        ]);
        let initdb = initdb.output().await;
        let initdb = initdb.expect("initdb runs: set POSTGRES_BIN, or use `cargo xtask test`");
        assert!(initdb.status.success(), "{}", String::from_utf8_lossy(&initdb.stderr));
        Self::serve(version, directory).await
    }

    async fn serve(version: &'static str, directory: TempDir) -> Self {
        let (address, data) = (ReservedAddress::new(), directory.path().join("data"));
        let settings = format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = ''\nfsync = off\n\
             wal_level = logical\nmax_prepared_transactions = 2\nmax_slot_wal_keep_size = 10GB\n",
            address.port()
        );
        fs::write(data.join("postgresql.conf"), settings).expect("the settings are written");
        fs::write(data.join("pg_hba.conf"), LOGINS).expect("the logins are written");
        let mut server =
            Self { process: spawn(version, directory.path()), address, directory, version };
        server.wait_until_ready().await;
        server
    }

    /// Its major version.
    pub async fn version(&self) -> u32 {
        self.sql("SHOW server_version_num").await.parse::<u32>().expect("it is a number") / 10_000
    }

    /// The URL for `user` or `user:password`.
    pub fn url_for(&self, login: &str) -> String {
        format!("postgres://{login}@{}/postgres", self.address.address())
    }

    /// Changes a setting that needs no restart, and waits until new sessions have it.
    pub async fn set(&self, name: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {name} = '{value}'; SELECT pg_reload_conf();")).await;
        let wait = Wait::until("PostgreSQL has the setting");
        while self.sql(&format!("SHOW {name}")).await != value {
            wait.pause().await;
        }
    }

    /// Offers TLS with these certificates.
    pub async fn enable_tls(&self, certificates: &Certificates) {
        for (file, name) in certificates.server_files().iter().zip(["server.crt", "server.key"]) {
            let copy = self.directory.path().join("data").join(name);
            fs::copy(file, &copy).expect("the file is copied");
            fs::set_permissions(&copy, Permissions::from_mode(0o600)).expect("the copy is ours");
            give_to_server(&copy);
        }
        self.set("ssl", "on").await;
    }

    /// Puts a line of `pg_hba.conf` before the others.
    pub async fn add_login(&self, line: &str) {
        let file = self.directory.path().join("data/pg_hba.conf");
        fs::write(file, format!("{line}\n{LOGINS}")).expect("the logins are written");
        // The server reads the file before a setting that is changed with it takes effect.
        self.set("work_mem", &format!("{}kB", 4097 + 2 * line.len())).await;
    }

    fn is_running(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    async fn wait_until_ready(&mut self) {
        let wait = Wait::until("PostgreSQL answers");
        while self.try_sql("SELECT").await.is_err() {
            let log = self.directory.path().join("log");
            assert!(self.is_running(), "{}", fs::read_to_string(log).unwrap_or_default());
            wait.pause().await;
        }
    }
}

impl Database for Postgres {
    async fn start() -> Self {
        Self::start().await
    }

    fn address(&self) -> SocketAddr {
        self.address.address()
    }

    fn url_at(address: SocketAddr) -> String {
        format!("postgres://shop@{address}/postgres")
    }

    /// The script is for `psql`.
    async fn try_sql(&self, script: &str) -> Result<String, String> {
        let mut psql = tokio::process::Command::new(program(self.version, "psql"));
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", &self.url()]).env("PGCLIENTENCODING", "UTF8");
        psql.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut psql = psql.spawn().expect("psql runs");
        // It closes its input early if it cannot connect, and its status then says so.
        let _ = psql.stdin.take().expect("it is piped").write_all(script.as_bytes()).await;
        let output = psql.wait_with_output().await.expect("psql ends");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    fn numbers(first: i64, last: i64) -> String {
        format!("generate_series({first}, {last}) AS n")
    }

    fn data(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    async fn stop(&mut self) {
        kill_process(Pid::from_child(&self.process), Signal::INT).expect("the server is running");
        let wait = Wait::until("PostgreSQL shuts down");
        while self.is_running() {
            wait.pause().await;
        }
    }

    /// Unlike SIGKILL, SIGQUIT also ends the server's own children.
    fn kill(&mut self) {
        // Until it has set up its handlers, a server that was started in the background ignores it.
        while self.is_running() {
            kill_process(Pid::from_child(&self.process), Signal::QUIT)
                .expect("it takes the signal");
            thread::sleep(Duration::from_millis(10));
        }
    }

    async fn restart(&mut self) {
        self.kill();
        self.process = spawn(self.version, self.directory.path());
        self.wait_until_ready().await;
    }

    async fn start_replica(&mut self) -> Self {
        let directory = new_directory();
        let data = directory.path().join("data");
        self.stop().await;
        copy_data(&self.directory.path().join("data"), &data);
        self.restart().await;
        // A real backup has no slots either.
        for slot in fs::read_dir(data.join("pg_replslot")).expect("it is copied").flatten() {
            fs::remove_dir_all(slot.path()).expect("the slot is removed");
        }
        fs::write(data.join("standby.signal"), "").expect("the signal is written");
        let replica = Self::serve(self.version, directory).await;
        replica.set("primary_conninfo", &self.url()).await;
        replica
    }

    async fn stop_replicating(&self) {
        self.set("primary_conninfo", "").await;
        let wait = Wait::until("the replica stops receiving");
        while self.sql("SELECT count(*) FROM pg_stat_wal_receiver").await != "0" {
            wait.pause().await;
        }
    }

    async fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()").await, "t");
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

fn new_directory() -> TempDir {
    let directory = TempDir::with_prefix("seawall-postgres-").expect("a directory is made");
    give_to_server(directory.path());
    directory
}

fn spawn(version: &str, directory: &Path) -> Child {
    let log = OpenOptions::new().create(true).append(true).open(directory.join("log"));
    let mut postgres = server_program(version, "postgres", directory);
    postgres.stderr(log.expect("the log is opened")).spawn().expect("postgres runs")
}

fn give_to_server(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).expect("root may give a file away");
    }
}

/// A directory such as `/usr/local/bin` may link to the server and lack `psql`, so this looks where
/// the server really is.
fn program(version: &str, name: &str) -> PathBuf {
    let Some(bin) = env::var_os(version) else { return name.into() };
    let server = fs::canonicalize(Path::new(&bin).join("postgres"));
    server.expect("POSTGRES_BIN has the program `postgres`").with_file_name(name)
}

/// A program that works on the data under `directory`.
fn server_program(version: &str, name: &str, directory: &Path) -> Command {
    let mut command = Command::new(program(version, name));
    command.current_dir(directory).arg("-D").arg(directory.join("data")).env("LC_ALL", "C");
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}
