//! The stress cases in which one instance asks for much at once, while Redis is healthy.

use std::time::Duration;

use anyhow::Result;
use seawall_tests::Link;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::cache::Origin;
use super::figure::Figure;
use super::stage::Stage;

const GIGABIT: u64 = 125_000_000;

pub(super) async fn concurrent_reads(stage: &mut Stage) -> Result<Vec<Figure>> {
    let keys = stage.sized(70_000);
    fill_redis(stage, keys).await?;
    let instance = stage.instance().await?;
    let watched = instance.clone();
    let marked_down = tokio::spawn(async move {
        while watched.reaches_redis() {
            sleep(Duration::from_millis(1)).await;
        }
    });
    let began = Instant::now();
    let reads = JoinSet::from_iter((0..keys).map(|id| instance.clone().read(id..id + 1)));
    let failed = reads.join_all().await.into_iter().sum();
    let was_down = marked_down.is_finished();
    marked_down.abort();
    Ok(vec![
        Figure::new("loads", stage.take_loads()).at_most(100),
        Figure::new("nodes taken for down", was_down.into()).at_most(0),
        Figure::new("failed reads", failed).at_most(0),
        time_since(began),
    ])
}

pub(super) async fn large_values(stage: &mut Stage) -> Result<Vec<Figure>> {
    stage.set_origin(Origin { value_bytes: 4 << 20, ..Origin::default() });
    let keys = stage.sized(40);
    fill_redis(stage, keys).await?;
    let link = Link::start(stage.redis()).await;
    link.set_bandwidth(GIGABIT);
    let instance = stage.instance_at(&link.url()).await?;
    let began = Instant::now();
    let failed = instance.read(0..keys).await;
    let figures = vec![
        Figure::new("loads", stage.take_loads()).at_most(0),
        Figure::new("failed reads", failed).at_most(0),
        time_since(began),
    ];
    stage.close().await?;
    Ok(figures)
}

/// Leaves the keys in Redis, and in no L1.
async fn fill_redis(stage: &mut Stage, keys: u64) -> Result<()> {
    stage.instance().await?;
    stage.read_all(keys).await?;
    stage.close().await
}

fn time_since(began: Instant) -> Figure {
    Figure::new("time for all, ms", began.elapsed().as_millis() as usize)
}
