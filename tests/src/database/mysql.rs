//! A real MySQL or MariaDB server on a loopback port of its own.

use std::env;
use std::fs::{self, File, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Row};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use super::{Database, copy_data};
use crate::wait::Wait;
use crate::{Certificates, ReservedAddress};

/// The log is written but not synced, so a kill loses nothing, and many servers fit on one machine.
const OPTIONS: &str = "--bind-address=127.0.0.1 --skip-name-resolve --log-bin=binlog --relay-log=relay \
    --binlog-format=ROW --sync-binlog=0 --innodb-flush-log-at-trx-commit=2 --innodb-use-native-aio=OFF \
    --performance-schema=OFF --secure-file-priv= --character-set-server=utf8mb4";
const MYSQL_OPTIONS: &str = "--mysqlx=OFF --gtid-mode=ON --enforce-gtid-consistency=ON \
    --innodb-redo-log-capacity=32M --innodb-doublewrite=OFF";
const MARIADB_OPTIONS: &str = "--log-slave-updates --innodb-log-file-size=32M";

static PROGRAM: LazyLock<Program> = LazyLock::new(Program::find);

/// The server program that `MYSQL_SERVER` names.
struct Program {
    path: PathBuf,
    is_mariadb: bool,
    /// A new server's data. Making it takes ten seconds, so it is kept with the build's files.
    template: PathBuf,
}

impl Program {
    fn find() -> Self {
        let path =
            env::var_os("MYSQL_SERVER").expect("set MYSQL_SERVER, or use `cargo xtask test`");
        let version =
            Command::new(&path).arg("--version").output().expect("MYSQL_SERVER runs").stdout;
        let mut hasher = DefaultHasher::new();
        version.hash(&mut hasher);
        let test = env::current_exe().expect("the test has a path");
        let template = test.with_file_name(format!("mysql-data-{:x}", hasher.finish()));
        let is_mariadb = String::from_utf8_lossy(&version).contains("MariaDB");
        let program = Self { path: path.into(), is_mariadb, template };
        let lock = File::create(program.template.with_extension("lock")).expect("the lock is made");
        lock.lock().expect("the lock is taken");
        if !program.template.exists() {
            program.make_template();
        }
        program
    }

    fn make_template(&self) {
        let directory =
            TempDir::new_in(self.template.with_file_name("")).expect("a directory is made");
        let mut command = match self.is_mariadb {
            true => Self::command(
                &self.path.with_file_name("../bin/mariadb-install-db"),
                directory.path(),
            ),
            false => Self::command(&self.path, directory.path()),
        };
        command.args(match self.is_mariadb {
            true => ["--auth-root-authentication-method=normal", "--innodb-log-file-size=32M"],
            false => ["--initialize-insecure", "--innodb-redo-log-capacity=32M"],
        });
        // Without the names of hosts, `root@localhost` cannot log in over TCP.
        if !self.is_mariadb {
            let script = directory.path().join("root.sql");
            let sql = "RENAME USER root@localhost TO root@'127.0.0.1';";
            fs::write(&script, sql).expect("the script is written");
            command.arg(format!("--init-file={}", script.display()));
        }
        let output = command.output().expect("the data is made");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let data = directory.path().join("data");
        // Each server then chooses an id of its own. MariaDB has no such file.
        let _ = fs::remove_file(data.join("auto.cnf"));
        fs::rename(data, &self.template).expect("the data is moved");
    }

    fn command(program: &Path, directory: &Path) -> Command {
        let mut command = Command::new(program);
        command.arg("--no-defaults").arg(format!("--datadir={}/data", directory.display()));
        command.arg(format!("--tmpdir={}", directory.display()));
        command.args(geteuid().is_root().then_some("--user=root"));
        command
    }
}

/// A server that logs rows, with GTIDs. Its superuser `root` needs no password, and its database is `shop`.
pub struct MySql {
    process: Child,
    address: ReservedAddress,
    directory: TempDir,
    more_options: Vec<String>,
}

impl MySql {
    /// Whether `MYSQL_SERVER` is MariaDB.
    pub fn is_mariadb() -> bool {
        PROGRAM.is_mariadb
    }

    /// A path at which the server may write a file.
    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Shuts it down, and starts it with these options besides the usual ones.
    pub async fn restart_with(&mut self, options: &[&str]) {
        self.more_options = options.iter().map(ToString::to_string).collect();
        self.stop().await;
        self.restart().await;
    }

    /// Restarts it with these certificates.
    pub async fn enable_tls(&mut self, certificates: &Certificates) {
        let [chain, key] = certificates.server_files().map(|file| file.display().to_string());
        self.restart_with(&[&format!("--ssl-cert={chain}"), &format!("--ssl-key={key}")]).await;
    }

    async fn serve() -> Self {
        let directory = TempDir::with_prefix("seawall-mysql-").expect("a directory is made");
        copy_data(&PROGRAM.template, &directory.path().join("data"));
        let address = ReservedAddress::new();
        let process = spawn(directory.path(), address.port(), &[]);
        let mut server = Self { process, address, directory, more_options: Vec::new() };
        server.wait_until_ready().await;
        server
    }

    async fn run(&self, database: Option<&str>, script: &str) -> mysql_async::Result<String> {
        let options =
            OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(self.address.port());
        let options = options.user(Some("root")).db_name(database).prefer_socket(false);
        let mut connection = Conn::new(options).await?;
        let mut lines = Vec::new();
        // The driver can lose the error of a later statement, so each is sent alone.
        let script =
            Vec::from_iter(script.lines().filter(|it| !it.trim().starts_with("--"))).join("\n");
        for statement in script.split(';').filter(|it| !it.trim().is_empty()) {
            for row in connection.query::<Row, _>(statement).await? {
                let text =
                    |place| row.get::<Option<String>, _>(place).flatten().unwrap_or_default();
                lines.push(Vec::from_iter((0..row.len()).map(text)).join("|"));
            }
        }
        connection.disconnect().await?;
        Ok(lines.join("\n"))
    }

    fn is_running(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    async fn wait_until_ready(&mut self) {
        let wait = Wait::until("MySQL answers");
        while self.run(None, "DO 1").await.is_err() {
            assert!(
                self.is_running(),
                "{}",
                fs::read_to_string(self.file("log")).unwrap_or_default()
            );
            wait.pause().await;
        }
    }
}

impl Database for MySql {
    async fn start() -> Self {
        let server = Self::serve().await;
        server.run(None, "CREATE DATABASE shop").await.expect("the database is made");
        server
    }

    fn address(&self) -> SocketAddr {
        self.address.address()
    }

    fn url_at(address: SocketAddr) -> String {
        format!("mysql://root@{address}/shop")
    }

    /// Outside a line of comment, every semicolon ends a statement.
    async fn try_sql(&self, script: &str) -> Result<String, String> {
        self.run(Some("shop"), script).await.map_err(|error| error.to_string())
    }

    fn numbers(first: i64, last: i64) -> String {
        let digits =
            Vec::from_iter((0..10).map(|digit| format!("SELECT {digit} AS d"))).join(" UNION ALL ");
        let places = 0..=(last - first).max(1).ilog10();
        let tables =
            Vec::from_iter(places.clone().map(|it| format!("({digits}) AS p{it}"))).join(", ");
        let sum = String::from_iter(places.map(|it| format!(" + p{it}.d * {}", 10i64.pow(it))));
        format!("(SELECT {first}{sum} AS n FROM {tables} WHERE {first}{sum} <= {last}) AS numbers")
    }

    fn data(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    async fn stop(&mut self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).expect("the server is running");
        let wait = Wait::until("MySQL shuts down");
        while self.is_running() {
            wait.pause().await;
        }
    }

    fn kill(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).expect("the server ends");
    }

    async fn restart(&mut self) {
        self.kill();
        self.process = spawn(self.directory.path(), self.address.port(), &self.more_options);
        self.wait_until_ready().await;
    }

    async fn start_replica(&mut self) -> Self {
        let (replica, port) = (Self::serve().await, self.address.port());
        let source = match Self::is_mariadb() {
            true => format!(
                "MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root', \
                 MASTER_USE_GTID = slave_pos"
            ),
            false => format!(
                "REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'root', \
                 SOURCE_AUTO_POSITION = 1"
            ),
        };
        let script = format!("SET GLOBAL read_only = ON; CHANGE {source}; START REPLICA");
        replica.run(None, &script).await.expect("it replicates");
        let wait = Wait::until("the replica has the database");
        while replica.try_sql("DO 1").await.is_err() {
            wait.pause().await;
        }
        replica
    }

    async fn stop_replicating(&self) {
        self.sql("STOP REPLICA").await;
    }

    async fn promote(&self) {
        self.sql("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF").await;
    }
}

impl Drop for MySql {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(directory: &Path, port: u16, more_options: &[String]) -> Child {
    let log = OpenOptions::new().create(true).append(true).open(directory.join("log"));
    let own = if PROGRAM.is_mariadb { MARIADB_OPTIONS } else { MYSQL_OPTIONS };
    let mut server = Program::command(&PROGRAM.path, directory);
    server.args([format!("--port={port}"), format!("--server-id={port}")]);
    server.arg(format!("--socket={}/socket", directory.display()));
    server.args(OPTIONS.split(' ').chain(own.split(' '))).args(more_options);
    server.stderr(log.expect("the log is opened")).spawn().expect("the server runs")
}
