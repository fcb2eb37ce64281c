//! The two servers, and the instances of a service that reads through the cache.

use std::time::{Duration, Instant};

use anyhow::Result;
use seawall::{Client, Keyspace, KeyspaceBuilder};
use seawall_postgres::Rules;
use seawall_tests::{Postgres, Server, eventually};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use crate::follower::{NAMESPACE, Process, RULES};

const SCHEMA: &str = "CREATE SEQUENCE versions;
    CREATE TABLE items (id bigint PRIMARY KEY, shelf bigint, version bigint DEFAULT nextval('versions'));
    CREATE INDEX ON items (shelf);
    CREATE TABLE counters (id bigint PRIMARY KEY, version bigint DEFAULT 0);";
/// Longer than any run, so that only an invalidation can end an old value.
const FOREVER: Duration = Duration::from_secs(86_400);

pub(crate) struct Servers {
    pub(crate) postgres: Postgres,
    pub(crate) redis: Server,
}

impl Servers {
    pub(crate) async fn start() -> Result<Self> {
        let (postgres, redis) = tokio::join!(Postgres::start(), Server::start());
        postgres.sql(SCHEMA).await;
        postgres.sql(&RULES.parse::<Rules>()?.setup_sql(NAMESPACE)).await;
        Ok(Self { postgres, redis })
    }

    pub(crate) fn start_follower(&self) -> Result<Process> {
        Process::start(&self.redis.url(), &self.postgres.url())
    }

    pub(crate) fn pool(&self, connections: u32) -> Result<PgPool> {
        let pool = PgPoolOptions::new().max_connections(connections);
        Ok(pool.acquire_timeout(Duration::from_secs(3)).connect_lazy(&self.postgres.url())?)
    }

    pub(crate) async fn start_instance(&self) -> Result<Instance> {
        let client = Client::builder(NAMESPACE).redis(self.redis.url()).build().await?;
        Ok(Instance { client, pool: self.pool(8)? })
    }
}

pub(crate) struct Instance {
    client: Client,
    pool: PgPool,
}

impl Instance {
    /// A keyspace whose value is the one number that a query gives for the key.
    pub(crate) fn keyspace(
        &self,
        name: &str,
        query: &'static str,
        more: fn(KeyspaceBuilder<i64, i64>) -> KeyspaceBuilder<i64, i64>,
    ) -> Result<Keyspace<i64, i64>> {
        let pool = self.pool.clone();
        let keyspace = self.client.keyspace(name).loader(move |key: i64| {
            let pool = pool.clone();
            async move { sqlx::query_scalar(query).bind(key).fetch_optional(&pool).await }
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
