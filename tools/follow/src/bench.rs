//! How soon a commit reaches another instance's L1, and what the follower costs.

use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use futures_util::future::try_join_all;
use seawall::{Keyspace, Source};
use seawall_tests::Pool;
use tokio::time::{interval, sleep};

use crate::fleet::{COUNTER, Followed, Servers};

/// Longer than what a follower repeats when it takes over.
const RUN: Duration = Duration::from_secs(35);
const WRITERS: u32 = 8;
/// The counters below this are the probes' own.
const PROBES: i64 = 4;
const COUNTERS: i64 = 100_000;

pub(crate) async fn run<D: Followed>() -> Result<()> {
    let servers = Servers::<D>::start().await?;
    let insert =
        |first, last| format!("INSERT INTO counters SELECT n, 0 FROM {}", D::numbers(first, last));
    servers.database.sql(&insert(-3, COUNTERS)).await;
    let (pool, instance) = (servers.pool(WRITERS + PROBES as u32), servers.start_instance().await?);
    let counters = instance.keyspace("counter", COUNTER, |it| it)?;
    println!(
        "| Case | Commits a second | From commit to another L1: median | p99 | Longest | Takeover after a kill | Peak memory |"
    );
    println!("|---|---|---|---|---|---|---|");
    println!(
        "| As fast as it goes, with no follower | {:.0} | | | | | |",
        write(&pool, None).await?
    );

    let mut follower = servers.start_follower()?;
    // Each takeover is timed on a row of its own, which no repeated invalidation names.
    for (case, rate, unwritten) in
        [("A steady rate", Some(1000), -1), ("As fast as it goes", None, -2)]
    {
        instance.caught_up().await;
        let standby = servers.start_follower()?;
        let probes = try_join_all((0..PROBES).map(|id| probe(&pool, &counters, id)));
        let (commits, lags) = tokio::try_join!(write(&pool, rate), probes)?;
        let mut lags = lags.concat();
        lags.sort_unstable();
        let [median, p99, longest] = [50, 99, 100].map(|it| lags[(lags.len() - 1) * it / 100]);
        let memory = follower.peak_memory()?;
        follower = standby;
        let takeover = lag(&pool, &counters, unwritten).await?;
        println!(
            "| {case} | {commits:.0} | {median:.1?} | {p99:.1?} | {longest:.1?} | {takeover:.1?} | {memory} |"
        );
    }

    servers.database.sql(&insert(COUNTERS + 1, COUNTERS + 1_000_000)).await;
    let (held, memory) = (lag(&pool, &counters, -3).await?, follower.peak_memory()?);
    println!(
        "\nA transaction of a million rows holds up the next for {held:.1?}. Peak memory: {memory}."
    );
    Ok(())
}

/// Updates one random row with each commit, and returns the commits a second.
async fn write(pool: &Pool, rate: Option<u32>) -> Result<f64> {
    let began = Instant::now();
    let writer = |pool: Pool| async move {
        let mut pace = rate.map(|rate| interval(Duration::from_secs(WRITERS.into()) / rate));
        let mut commits = 0;
        while began.elapsed() < RUN {
            if let Some(pace) = &mut pace {
                pace.tick().await;
            }
            update(&pool, fastrand::i64(PROBES..COUNTERS)).await?;
            commits += 1;
        }
        anyhow::Ok(commits)
    };
    let writers = try_join_all((0..WRITERS).map(|_| tokio::spawn(writer(pool.clone())))).await?;
    Ok(f64::from(writers.into_iter().sum::<Result<u32>>()?) / began.elapsed().as_secs_f64())
}

async fn probe(pool: &Pool, counters: &Keyspace<i64, i64>, id: i64) -> Result<Vec<Duration>> {
    let (began, mut lags) = (Instant::now(), Vec::new());
    while began.elapsed() < RUN {
        lags.push(lag(pool, counters, id).await?);
        sleep(Duration::from_millis(20)).await;
    }
    Ok(lags)
}

/// From before an update is sent until a read of its key, which was in L1, has the new value.
async fn lag(pool: &Pool, counters: &Keyspace<i64, i64>, id: i64) -> Result<Duration> {
    while counters.lookup(&id).await?.source() != Source::L1 {
        sleep(Duration::from_millis(1)).await;
    }

    let sent = Instant::now();
    let version = update(pool, id).await?;
    while counters.get(&id).await?.as_deref() != Some(&version) {
        sleep(Duration::from_micros(500)).await;
    }
    Ok(sent.elapsed())
}

/// Gives a row a new version, and returns that.
async fn update(pool: &Pool, id: i64) -> Result<i64> {
    let version = fastrand::i64(1..);
    let update = format!("UPDATE counters SET version = {version} WHERE id = {id}");
    pool.number(update).await.map(|_| version).map_err(Error::from_boxed)
}
