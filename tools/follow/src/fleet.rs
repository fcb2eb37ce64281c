//! The two servers, and the instances of a service that reads through the cache.

use std::time::{Duration, Instant};

use anyhow::Result;
use seawall::{Client, Keyspace, KeyspaceBuilder};
use seawall_follow::Rules;
use seawall_follow::source::ChangeSource;
use seawall_tests::{Database, MySql, Pool, Postgres, Server, eventually};

use crate::follower::{NAMESPACE, Process, RULES};

const SCHEMA: &str =
    "CREATE TABLE items (id bigint PRIMARY KEY, shelf bigint, version bigint DEFAULT 0);
    CREATE INDEX by_shelf ON items (shelf);
    CREATE TABLE counters (id bigint PRIMARY KEY, version bigint DEFAULT 0);";
pub(crate) const COUNTER: &str = "SELECT version FROM counters WHERE id = ?";
/// Longer than any run, so that only an invalidation can end an old value.
const FOREVER: Duration = Duration::from_secs(86_400);

/// A database, with the source that follows it.
pub(crate) trait Followed: Database {
    type Source: ChangeSource;
}

impl Followed for Postgres {
    type Source = seawall_postgres::Postgres;
}

impl Followed for MySql {
    type Source = seawall_mysql::MySql;
}

pub(crate) struct Servers<D> {
    pub(crate) database: D,
    pub(crate) redis: Server,
}

impl<D: Followed> Servers<D> {
    pub(crate) async fn start() -> Result<Self> {
        let (database, redis) = tokio::join!(D::start(), Server::start());
        database.sql(SCHEMA).await;
        let setup = RULES.parse::<Rules<D::Source>>()?.setup_sql(NAMESPACE);
        database.sql(&setup).await;
        Ok(Self { database, redis })
    }

    pub(crate) fn start_follower(&self) -> Result<Process> {
        Process::start(&self.redis.url(), &self.database.url())
    }

    pub(crate) fn pool(&self, connections: u32) -> Pool {
        Pool::new(&self.database.url(), connections)
    }

    pub(crate) async fn start_instance(&self) -> Result<Instance> {
        let client = Client::builder(NAMESPACE).redis(self.redis.url()).build().await?;
        Ok(Instance { client, pool: self.pool(8) })
    }
}

pub(crate) struct Instance {
    client: Client,
    pool: Pool,
}

impl Instance {
    /// A keyspace whose value is the one number that a query gives, with the key in place of its `?`.
    pub(crate) fn keyspace(
        &self,
        name: &str,
        query: &'static str,
        more: fn(KeyspaceBuilder<i64, i64>) -> KeyspaceBuilder<i64, i64>,
    ) -> Result<Keyspace<i64, i64>> {
        let pool = self.pool.clone();
        let keyspace = self.client.keyspace(name).loader(move |key: i64| {
            let pool = pool.clone();
            async move { pool.number(query.replace('?', &key.to_string())).await }
        });
        Ok(more(keyspace.ttl(FOREVER).absent_ttl(FOREVER).l1_ttl(FOREVER)).build()?)
    }

    /// Waits until it is healthy, and a follower has said that all commits until now are invalidated.
    pub(crate) async fn caught_up(&self) {
        let since = Instant::now();
        eventually("the follower catches up", Duration::from_secs(120), async || {
            let health = self.client.health();
            let is_past = health.followers.iter().any(|it| it.heartbeat_age < since.elapsed());
            is_past
                && health.nodes.iter().all(|it| it.reachable)
                && health.subscription_problem.is_none()
        })
        .await;
    }

    pub(crate) fn clears(&self) -> u64 {
        self.client.health().followers.iter().map(|follower| follower.clears).sum()
    }
}
