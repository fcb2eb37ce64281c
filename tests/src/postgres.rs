//! A real PostgreSQL server on a loopback port of its own.

use std::fs::{self, OpenOptions, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::wait::Wait;
use crate::{Certificates, ReservedAddress};

/// PostgreSQL refuses to run as root, which then runs it as this user, `nobody`.
const NOBODY: u32 = 65_534;
const LOGINS: &str = "host all shop 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";

/// A server with `wal_level = logical`. Its superuser `shop` needs no password, and every other role
/// logs in with SCRAM. Its programs are those in `POSTGRES_BIN`, or else on the `PATH`.
pub struct Postgres {
    process: Child,
    address: ReservedAddress,
    directory: TempDir,
}

impl Postgres {
    /// Creates a database and starts its server.
    pub async fn start() -> Self {
        let directory = TempDir::with_prefix("seawall-postgres-").expect("a directory is made");
        give_to_server(directory.path());
        let mut initdb = tokio::process::Command::from(server_program("initdb", directory.path()));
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

        let (address, data) = (ReservedAddress::new(), directory.path().join("data"));
        let settings = format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = ''\nfsync = off\n\
             wal_level = logical\nmax_prepared_transactions = 2\n",
            address.port()
        );
        fs::write(data.join("postgresql.conf"), settings).expect("the settings are written");
        fs::write(data.join("pg_hba.conf"), LOGINS).expect("the logins are written");
        let mut server = Self { process: spawn(directory.path()), address, directory };
        server.wait_until_ready().await;
        server
    }

    /// The superuser's URL.
    pub fn url(&self) -> String {
        self.url_for("shop")
    }

    /// The URL for `user` or `user:password`.
    pub fn url_for(&self, login: &str) -> String {
        format!("postgres://{login}@{}/postgres", self.address.address())
    }

    /// Runs a script in `psql`, and returns the rows that it printed.
    pub async fn sql(&self, script: &str) -> String {
        self.try_sql(script).await.unwrap_or_else(|error| panic!("{script}\n{error}"))
    }

    /// As [`sql`](Self::sql), with `psql`'s error in place of a panic.
    pub async fn try_sql(&self, script: &str) -> Result<String, String> {
        let mut psql = tokio::process::Command::new(program("psql"));
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", &self.url()]).env("PGCLIENTENCODING", "UTF8");
        psql.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut psql = psql.spawn().expect("psql runs");
        // It closes its input early if it cannot connect, and its status then says so.
        let _ = psql.stdin.take().expect("it is piped").write_all(script.as_bytes()).await;
        let output = psql.wait_with_output().await.expect("psql ends");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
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

    /// Shuts it down cleanly, as `pg_ctl stop` does.
    pub async fn stop(&mut self) {
        kill_process(Pid::from_child(&self.process), Signal::INT).expect("the server is running");
        let wait = Wait::until("PostgreSQL shuts down");
        while self.is_running() {
            wait.pause().await;
        }
    }

    /// Ends it as a crash would. Unlike SIGKILL, SIGQUIT also ends the server's own children.
    pub fn kill(&mut self) {
        // Until it has set up its handlers, a server that was started in the background ignores it.
        while self.is_running() {
            kill_process(Pid::from_child(&self.process), Signal::QUIT)
                .expect("it takes the signal");
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Starts it again with its data, after killing it if it is running.
    pub async fn restart(&mut self) {
        self.kill();
        self.process = spawn(self.directory.path());
        self.wait_until_ready().await;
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

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(directory: &Path) -> Child {
    let log = OpenOptions::new().create(true).append(true).open(directory.join("log"));
    let mut postgres = server_program("postgres", directory);
    postgres.stderr(log.expect("the log is opened")).spawn().expect("postgres runs")
}

fn give_to_server(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).expect("root may give a file away");
    }
}

/// A directory such as `/usr/local/bin` may link to the server and lack `psql`, so this looks where
/// the server really is.
fn program(name: &str) -> PathBuf {
    let Some(bin) = env::var_os("POSTGRES_BIN") else { return name.into() };
    let server = fs::canonicalize(Path::new(&bin).join("postgres"));
    server.expect("POSTGRES_BIN has the program `postgres`").with_file_name(name)
}

/// A program that works on the data under `directory`.
fn server_program(name: &str, directory: &Path) -> Command {
    let mut command = Command::new(program(name));
    command.current_dir(directory).arg("-D").arg(directory.join("data")).env("LC_ALL", "C");
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}
