//! A database, a Redis and two instances of a service that never invalidates.

use std::fmt::Debug;
use std::fs;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use seawall::{Client, FollowerHealth, Key, KeyspaceBuilder};
use seawall_tests::{Database, MySql, Postgres, Server, eventually};
use sqlx::PgPool;
use tempfile::NamedTempFile;
use tokio::process::Command;
use tokio::time::timeout;

use crate::PATIENCE;
use crate::process::Process;
use crate::shelf::Shelf;

pub(crate) const USERS: &str = "CREATE TABLE users (id bigint PRIMARY KEY, name text, team int);
    INSERT INTO users VALUES (1, 'old', 1), (2, 'old', 0), (3, 'old', 1), (4, 'old', 0), (5, 'old', 1),
        (6, 'old', 0), (7, 'old', 1), (8, 'old', 0), (9, 'old', 1);";
pub(crate) const USER_RULE: &str =
    "[[table]]\nname = \"users\"\nkeys = [{ keyspace = \"user\", columns = [\"id\"] }]\n";
/// It comes last, so a marker goes only after all that was committed before it.
const MARKER_RULE: &str =
    "\n[[table]]\nname = 'markers'\nkeys = [{ keyspace = 'marker', columns = ['id'] }]\n";
pub(crate) const REPORTS: &str = "shop:#followers";

static NEXT_MARKER: AtomicI64 = AtomicI64::new(0);

pub(crate) type PostgresStage = Stage<Postgres>;
pub(crate) type MySqlStage = Stage<MySql>;

pub(crate) struct Stage<D> {
    pub(crate) database: D,
    pub(crate) redis: Server,
    pub(crate) clients: [Client; 2],
    rules: NamedTempFile,
    markers: Shelf<i64>,
}

impl<D: Database> Stage<D> {
    /// Creates the tables, and leaves the rest of the set-up undone.
    pub(crate) async fn bare(schema: &str, rules: &str) -> Self {
        Self::around(D::start().await, schema, rules).await
    }

    /// As [`bare`](Self::bare), with a server that is running.
    pub(crate) async fn around(database: D, schema: &str, rules: &str) -> Self {
        let redis = Server::builder().config("appendonly yes").config("appendfsync always").start();
        let redis = redis.await;
        database
            .sql(&format!("{schema}; CREATE TABLE IF NOT EXISTS markers (id bigint PRIMARY KEY);"))
            .await;
        let clients = connect(&redis).await;
        let (markers, file) =
            (Shelf::new(&clients, "marker", |it| it), NamedTempFile::new().unwrap());
        let stage = Self { database, redis, clients, rules: file, markers };
        stage.write_rules(rules);
        stage
    }

    /// Runs the printed set-up too.
    pub(crate) async fn prepared(schema: &str, rules: &str) -> Self {
        let stage = Self::bare(schema, rules).await;
        stage.database.sql(&stage.printed_sql().await).await;
        stage
    }

    /// Starts a follower too, and waits until its first clear is over.
    pub(crate) async fn followed(schema: &str, rules: &str) -> (Self, Process) {
        Self::bare(schema, rules).await.follow().await
    }

    /// Takes a bare stage as far as [`followed`](Self::followed).
    pub(crate) async fn follow(self) -> (Self, Process) {
        self.database.sql(&self.printed_sql().await).await;
        let follower = self.start_follower();
        self.first_report().await;
        (self, follower)
    }

    /// The follower must end at its start, with these texts in its error.
    pub(crate) async fn refuses(&self, database: &str, expected: &[&str]) {
        let output = timeout(PATIENCE, self.command(database).output()).await;
        let output = output.unwrap_or_else(|_| panic!("it runs despite {expected:?}")).unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{error}");
        assert!(
            expected.iter().all(|it| error.contains(it)) && !error.contains("hunter"),
            "{error}"
        );
    }

    /// What a command such as `doctor` or `status` prints, on one line.
    pub(crate) async fn ask(&self, command: &str, database: &str) -> String {
        let mut seawall = Command::new(env!("CARGO_BIN_EXE_seawall"));
        seawall.env_clear().args([command, "--namespace", "shop", "--redis", &self.redis.url()]);
        seawall.env("SEAWALL_DATABASE", database).env("SEAWALL_RULES", self.rules.path());
        let output = seawall.output().await.unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        Vec::from_iter(text.split_whitespace()).join(" ")
    }

    pub(crate) async fn doctor_says(&self, expected: &[&str]) {
        let said = self.ask("doctor", &self.database.url()).await;
        assert!(expected.iter().all(|it| said.contains(it)), "{expected:?}: {said}");
    }

    pub(crate) fn write_rules(&self, rules: &str) {
        fs::write(&self.rules, format!("{rules}{MARKER_RULE}")).unwrap();
    }

    pub(crate) async fn printed_sql(&self) -> String {
        let mut command = self.offline_command();
        let output = command
            .args(["--print-sql", "--database", &self.database.url()])
            .output()
            .await
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub(crate) fn command(&self, database: &str) -> Command {
        self.command_for(&self.redis, database)
    }

    pub(crate) fn command_for(&self, redis: &Server, database: &str) -> Command {
        let mut command = self.offline_command();
        command.args(["--redis", &redis.url(), "--database", database]);
        command
    }

    pub(crate) fn start_follower(&self) -> Process {
        Process::start(self.command(&self.database.url()))
    }

    pub(crate) async fn first_report(&self) {
        // Its claim is in the same hash, and comes first.
        let reported = async || self.redis.command(["HLEN", REPORTS]).await.integer() >= 2;
        eventually("the follower reports", PATIENCE, reported).await;
        self.settle().await;
    }

    /// Runs a script, and waits until both instances have heard of all that it changed.
    pub(crate) async fn write(&self, script: &str) {
        self.database.sql(script).await;
        self.settle().await;
    }

    pub(crate) async fn settle(&self) {
        let id = NEXT_MARKER.fetch_add(1, SeqCst);
        self.markers.fill(&[id]).await;
        self.database.sql(&format!("INSERT INTO markers VALUES ({id})")).await;
        self.markers.goes(&id).await;
    }

    /// Waits until a heartbeat that was sent from now on has been dealt with.
    pub(crate) async fn next_heartbeat(&self) {
        let heartbeat = async || {
            let report = self.redis.command(["HGET", REPORTS, "seawall_shop"]).await;
            report.text().split(' ').nth(1).unwrap().parse::<u128>().unwrap()
        };
        // Half a second more, for a heartbeat whose look at the catalogue was already over.
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() + 500;
        eventually("a heartbeat passes", PATIENCE, async || heartbeat().await > now).await;
        self.settle().await;
    }

    /// Waits until each instance's health has a follower like this.
    pub(crate) async fn readers_see(&self, what: &str, is: impl Fn(&FollowerHealth) -> bool) {
        let sees = |client: &Client| client.health().followers.first().is_some_and(&is);
        eventually(what, PATIENCE, async || self.clients.iter().all(sees)).await;
    }

    pub(crate) fn shelf<K: Key + Clone + Debug>(&self, name: &str) -> Shelf<K> {
        Shelf::new(&self.clients, name, |it| it)
    }

    /// The users 1 to 9, cached.
    pub(crate) async fn users(&self) -> Shelf<i64> {
        let users = self.shelf("user");
        users.fill(&Vec::from_iter(1..=9)).await;
        users
    }

    /// Keys `1` and `2` with the tags `team-1` and `team-2`, cached.
    pub(crate) async fn teams(&self) -> Shelf<i64> {
        let tags = |it: KeyspaceBuilder<i64, bool>| it.tags(|id, _| vec![format!("team-{id}")]);
        let teams = Shelf::new(&self.clients, "team-page", tags);
        teams.fill(&[1, 2]).await;
        teams
    }

    fn offline_command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_seawall"));
        command
            .env_clear()
            .args(["follow", "--namespace", "shop", "--rules"])
            .arg(self.rules.path());
        command.kill_on_drop(true);
        command
    }
}

impl PostgresStage {
    /// A keyspace that loads the names of users from the database.
    pub(crate) fn names(&self, client: &Client) -> KeyspaceBuilder<i64, String> {
        let pool = PgPool::connect_lazy(&self.database.url()).unwrap();
        client.keyspace("user").loader(move |id: i64| {
            let (pool, query) =
                (pool.clone(), sqlx::query_scalar("SELECT name FROM users WHERE id = $1"));
            async move { query.bind(id).fetch_optional(&pool).await }
        })
    }
}

/// Two instances.
pub(crate) async fn connect(redis: &Server) -> [Client; 2] {
    let client = async || {
        let client = Client::builder("shop").redis(redis.url());
        client.command_timeout(Duration::from_secs(2)).build().await.unwrap()
    };
    [client().await, client().await]
}
