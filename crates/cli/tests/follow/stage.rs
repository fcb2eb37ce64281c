//! A database, a Redis and two instances of a service that never invalidates.

use std::fmt::Debug;
use std::fs;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use seawall::{Client, FollowerHealth, Key, Keyspace, KeyspaceBuilder};
use seawall_tests::{Postgres, Server, eventually};
use sqlx::PgPool;
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::PATIENCE;
use crate::process::Process;

pub(crate) const USERS: &str = "CREATE TABLE users (id bigint PRIMARY KEY, name text, team int);
    INSERT INTO users SELECT id, 'old', id % 2 FROM generate_series(1, 9) AS id;";
pub(crate) const USER_RULE: &str =
    "[[table]]\nname = \"users\"\nkeys = [{ keyspace = \"user\", columns = [\"id\"] }]\n";
/// It comes last, so a marker goes only after all that was committed before it.
const MARKER_RULE: &str =
    "\n[[table]]\nname = 'markers'\nkeys = [{ keyspace = 'marker', columns = ['id'] }]\n";
pub(crate) const REPORTS: &str = "shop:#followers";

pub(crate) struct Stage {
    pub(crate) postgres: Postgres,
    pub(crate) redis: Server,
    pub(crate) clients: [Client; 2],
    rules: NamedTempFile,
    markers: Shelf<i64>,
    next_marker: AtomicI64,
}

impl Stage {
    /// Creates the tables, and leaves the rest of the set-up undone.
    pub(crate) async fn bare(schema: &str, rules: &str) -> Self {
        let redis = Server::builder().config("appendonly yes").config("appendfsync always").start();
        let (postgres, redis) = tokio::join!(Postgres::start(), redis);
        postgres.sql(&format!("{schema}; CREATE TABLE markers (id bigint PRIMARY KEY);")).await;
        let client = async || {
            let client = Client::builder("shop").redis(redis.url());
            client.command_timeout(Duration::from_secs(2)).build().await.unwrap()
        };
        let clients = [client().await, client().await];
        let (markers, file) =
            (Shelf::new(&clients, "marker", |it| it), NamedTempFile::new().unwrap());
        let stage = Self { postgres, redis, clients, rules: file, markers, next_marker: 0.into() };
        stage.write_rules(rules);
        stage
    }

    /// Runs the printed set-up too.
    pub(crate) async fn prepared(schema: &str, rules: &str) -> Self {
        let stage = Self::bare(schema, rules).await;
        stage.postgres.sql(&stage.printed_sql().await).await;
        stage
    }

    /// Starts a follower too, and waits until its first clear is over.
    pub(crate) async fn followed(schema: &str, rules: &str) -> (Self, Process) {
        let stage = Self::prepared(schema, rules).await;
        let follower = stage.start_follower();
        stage.first_report().await;
        (stage, follower)
    }

    pub(crate) fn write_rules(&self, rules: &str) {
        fs::write(&self.rules, format!("{rules}{MARKER_RULE}")).unwrap();
    }

    pub(crate) async fn printed_sql(&self) -> String {
        let output = self.offline_command().arg("--print-sql").output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub(crate) fn command(&self, database: &str) -> Command {
        let mut command = self.offline_command();
        command.args(["--redis", &self.redis.url(), "--database", database]);
        command
    }

    pub(crate) fn start_follower(&self) -> Process {
        Process::start(self.command(&self.postgres.url()))
    }

    pub(crate) async fn first_report(&self) {
        let reported = async || self.redis.command(["EXISTS", REPORTS]).await.integer() == 1;
        eventually("the follower reports", PATIENCE, reported).await;
        self.settle().await;
    }

    /// Runs a script, and waits until both instances have heard of all that it changed.
    pub(crate) async fn write(&self, script: &str) {
        self.postgres.sql(script).await;
        self.settle().await;
    }

    pub(crate) async fn settle(&self) {
        let id = self.next_marker.fetch_add(1, SeqCst);
        self.markers.fill(&[id]).await;
        self.postgres.sql(&format!("INSERT INTO markers VALUES ({id})")).await;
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

    /// A keyspace that loads the names of users from the database.
    pub(crate) fn names(&self, client: &Client) -> KeyspaceBuilder<i64, String> {
        let pool = PgPool::connect_lazy(&self.postgres.url()).unwrap();
        client.keyspace("user").loader(move |id: i64| {
            let (pool, query) =
                (pool.clone(), sqlx::query_scalar("SELECT name FROM users WHERE id = $1"));
            async move { query.bind(id).fetch_optional(&pool).await }
        })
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

/// A keyspace on both instances, in which a key is `true` from `fill` until it is invalidated.
pub(crate) struct Shelf<K: Key>([Keyspace<K, bool>; 2]);

impl<K: Key + Clone + Debug> Shelf<K> {
    fn new(
        clients: &[Client; 2],
        name: &str,
        more: fn(KeyspaceBuilder<K, bool>) -> KeyspaceBuilder<K, bool>,
    ) -> Self {
        let reload = async |_| Ok::<_, std::io::Error>(Some(false));
        Self(clients.each_ref().map(|it| more(it.keyspace(name).loader(reload)).build().unwrap()))
    }

    pub(crate) async fn fill(&self, keys: &[K]) {
        for key in keys {
            let filled = async || {
                let load = async || Ok::<_, std::io::Error>(Some(true));
                if !*self.0[0].get_with(key, load).await.unwrap().unwrap() {
                    self.0[0].invalidate(key).await.unwrap();
                    self.0[0].get_with(key, load).await.unwrap();
                }
                self.states(key).await == [true, true]
            };
            eventually("the key is cached", PATIENCE, filled).await;
        }
    }

    /// Those of the keys that were invalidated. The instances must agree.
    pub(crate) async fn gone(&self, keys: impl IntoIterator<Item = K>) -> Vec<K> {
        let mut gone = Vec::new();
        for key in keys {
            let [first, second] = self.states(&key).await;
            assert_eq!(first, second, "the instances differ on {key:?}");
            gone.extend((!first).then_some(key));
        }
        gone
    }

    pub(crate) async fn goes(&self, key: &K) {
        let gone = async || self.states(key).await == [false, false];
        eventually(&format!("{key:?} is invalidated"), PATIENCE, gone).await;
    }

    async fn states(&self, key: &K) -> [bool; 2] {
        let state = async |at: usize| *self.0[at].get(key).await.unwrap().unwrap();
        [state(0).await, state(1).await]
    }
}
