//! A writer is killed again and again. Each row is written once at most, so that no later write can make
//! up for an invalidation that died.

use std::env;
use std::time::Duration;

use anyhow::{Result, ensure};
use seawall::{Client, Keyspace};
use seawall_tests::{Database, Postgres};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep};

use crate::fleet::{COUNTER, Servers};
use crate::follower::NAMESPACE;

const CONNECTIONS: u32 = 4;
const WRITES_A_SECOND: u32 = 500;
/// More than a writer gets through in its longest life.
const ROWS_PER_KILL: u32 = 250;
/// The others have closed a dead writer's intents by then.
const UNTIL_EXPIRED: Duration = Duration::from_secs(16);

pub(crate) async fn run(kills: u32, without_intents: bool) -> Result<()> {
    let (servers, rows) = (Servers::<Postgres>::start().await?, i64::from(kills * ROWS_PER_KILL));
    let fill =
        format!("CREATE SEQUENCE picks; INSERT INTO counters SELECT generate_series(1, {rows}), 0");
    servers.database.sql(&fill).await;
    let start_reader = async || {
        servers
            .start_instance()
            .await?
            .keyspace("counter", COUNTER, |it| it.tags(|id, _| vec![id.to_string()]))
    };
    let (reader, pool) = (start_reader().await?, PgPool::connect_lazy(&servers.database.url())?);
    ensure!(old_rows(&reader, &pool).await? == 0, "the cache is wrong before any write");

    let began = Instant::now();
    for _ in 0..kills {
        let mut writer = Command::new(env::current_exe()?);
        writer.args(["writer", &servers.redis.url(), &servers.database.url()]);
        writer.args(without_intents.then_some("--without-intents"));
        let mut writer = writer.kill_on_drop(true).spawn()?;
        sleep(Duration::from_millis(fastrand::u64(200..400))).await;
        ensure!(writer.try_wait()?.is_none(), "the writer has failed");
        writer.kill().await?;
    }
    let took = began.elapsed().as_secs_f64();
    let count = sqlx::query_scalar("SELECT count(*) FROM counters WHERE version > 0");
    let written: i64 = count.fetch_one(&pool).await?;
    ensure!(written > 0, "nothing was written");

    let at_once = old_rows(&reader, &pool).await?;
    sleep(UNTIL_EXPIRED).await;
    let later = old_rows(&start_reader().await?, &pool).await?;
    println!("{kills} kills, {written} writes, {:.0} a second", written as f64 / took);
    println!("old rows: {at_once} at once, and {later} on an instance that starts later");
    ensure!(without_intents || at_once + later == 0, "a writer's death has left old values");
    Ok(())
}

async fn old_rows(reader: &Keyspace<i64, i64>, pool: &PgPool) -> Result<usize> {
    let query = sqlx::query_as("SELECT id, version FROM counters");
    let (rows, mut old): (Vec<(i64, i64)>, _) = (query.fetch_all(pool).await?, 0);
    for some in rows.chunks(100) {
        for (cached, (_, version)) in
            reader.get_many(some.iter().map(|it| &it.0)).await.into_iter().zip(some)
        {
            old += usize::from(cached?.as_deref() != Some(version));
        }
    }
    Ok(old)
}

/// Writes until it is killed. Odd rows are invalidated by their tag.
pub(crate) async fn write(redis: &str, database: &str, without_intents: bool) -> Result<()> {
    let client = Client::builder(NAMESPACE).redis(redis).require_redis(true).build().await?;
    let pool = PgPoolOptions::new().max_connections(CONNECTIONS).connect_lazy(database)?;
    let mut ticks = interval(Duration::from_secs(1) / WRITES_A_SECOND);

    let mut writes = JoinSet::new();
    loop {
        ticks.tick().await;
        writes.spawn(write_one(client.clone(), pool.clone(), without_intents));
        while let Some(written) = writes.try_join_next() {
            written??;
        }
    }
}

async fn write_one(client: Client, pool: PgPool, without_intents: bool) -> Result<()> {
    let mut transaction = pool.begin().await?;
    let update =
        "UPDATE counters SET version = 1 WHERE id = (SELECT nextval('picks')) RETURNING id";
    let id: i64 = sqlx::query_scalar(update).fetch_one(&mut *transaction).await?;
    let mut changes = client.changes();
    if id % 2 == 0 {
        changes.key(&client.invalidator("counter"), &id)
    } else {
        changes.tag(&id.to_string())
    };
    if without_intents {
        transaction.commit().await?;
        changes.apply().await?;
    } else {
        let intent = changes.begin().await?;
        transaction.commit().await?;
        intent.finish().await?;
    }
    Ok(())
}
