//! The stress cases in which there are many writes.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;

use tokio::time::{Instant, sleep};

use super::cache::Origin;
use super::figure::Figure;
use super::stage::{Stage, steadily};
use crate::figures::percentile;

/// The ids below this are only read.
const FIRST_WRITTEN: u64 = 1_000_000_000;
const UNWRITTEN: u64 = 10_000;

pub(super) async fn hot_key(stage: &mut Stage) -> Result<Vec<Figure>> {
    const SECONDS: u64 = 10;
    stage.set_origin(Origin { load_time: Duration::from_millis(30), ..Origin::default() });
    let mut instances = Vec::new();
    for _ in 0..4 {
        instances.push(stage.instance().await?);
    }
    stage.redis().reset_command_counts().await;
    let (reads, writes) = (stage.sized(4 * 300), stage.sized(50));
    let instance = |number: u64| instances[number as usize % instances.len()].clone();
    let read = |number| {
        let (began, read) = (Instant::now(), instance(number).read(0..1));
        async move { (read.await, began.elapsed()) }
    };
    let (answers, _) = tokio::join!(
        steadily(reads, SECONDS, read),
        steadily(writes, SECONDS, |number| instance(number).invalidate(0..1)),
    );

    let (failures, mut latencies): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
    latencies.sort_unstable();
    let ms = |percent| percentile(&latencies, percent).as_micros().div_ceil(1000) as usize;
    let counts = stage.redis().command_counts().await;
    let scripts = counts.iter().filter(|(name, _)| name.starts_with("eval")).map(|(_, n)| n);
    let a_second = |count: u64| (count / SECONDS) as usize;
    Ok(vec![
        Figure::new("p50, ms", ms(50)),
        Figure::new("p99, ms", ms(99)).at_most(150),
        Figure::new("failed reads", failures.into_iter().sum()).at_most(0),
        Figure::new("loads a second", a_second(stage.take_loads() as u64)),
        // Ten for each write and instance.
        Figure::new("scripts a second", a_second(scripts.sum())).at_most(10 * 4 * writes as usize),
        Figure::new("commands a second, those in scripts too", a_second(counts.values().sum())),
    ])
}

pub(super) async fn busy_restart(stage: &mut Stage) -> Result<Vec<Figure>> {
    stage.keep_an_append_only_file().await;
    let instances = [stage.instance().await?, stage.instance().await?, stage.instance().await?];
    let (keys, per_call) = (stage.sized(UNWRITTEN), stage.sized(1));
    stage.read_all(keys).await?;
    let traffic = (0..).zip(&instances).map(async |(place, instance)| {
        let write = |call| instance.clone().invalidate(written(3 * call + place, per_call));
        let read = |call| instance.clone().read(call % keys..call % keys + 1);
        tokio::join!(steadily(2000, 25, write), steadily(2000, 25, read))
            .1
            .into_iter()
            .sum::<usize>()
    });
    let restart = async {
        sleep(Duration::from_secs(20)).await;
        stage.restart(Duration::ZERO).await;
    };
    let (failures, ()) = tokio::join!(join_all(traffic), restart);
    let failed = Figure::new("failed reads", failures.into_iter().sum());
    Ok(vec![unwritten_loads(stage, keys).await?.at_most(200), failed])
}

pub(super) async fn long_outage(stage: &mut Stage) -> Result<Vec<Figure>> {
    const SECONDS: u64 = 60;
    stage.keep_an_append_only_file().await;
    let (instance, keys) = (stage.instance().await?, stage.sized(UNWRITTEN));
    stage.read_all(keys).await?;
    let per_call = stage.sized(1);
    let write = |call| instance.clone().invalidate(written(call, per_call));
    tokio::join!(stage.restart(Duration::from_secs(SECONDS)), steadily(10_000, SECONDS, write));

    let back = Instant::now();
    stage.settle().await?;
    let replay =
        Figure::new("seconds until all is replayed", back.elapsed().as_secs_f64().ceil() as usize);
    Ok(vec![unwritten_loads(stage, keys).await?.at_most(0), replay])
}

/// The ids that one call invalidates.
fn written(call: u64, per_call: u64) -> Range<u64> {
    FIRST_WRITTEN + call * per_call..FIRST_WRITTEN + (call + 1) * per_call
}

/// The loads since the keys were warmed. A new instance shows what an L1 would hide.
async fn unwritten_loads(stage: &mut Stage, keys: u64) -> Result<Figure> {
    stage.settle().await?;
    stage.instance().await?;
    Ok(Figure::new("loads of unwritten keys", stage.read_all(keys).await?))
}
