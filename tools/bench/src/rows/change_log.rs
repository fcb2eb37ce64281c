//! What the change log costs Redis and the origin, beside the last release.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use peers::workload::{Key, keys};
use peers::{Instance, Setup};
use seawall_tests::Link;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use crate::contestant::Contestant::{self, Released, Seawall};
use crate::report::{Line, Target, Unit};
use crate::stage::Stage;

const INSTANCES: usize = 100;
const WINDOW_MS: u64 = 10_000;

pub(super) fn run() -> Result<Vec<Line>> {
    let line = |work, measure: fn(Contestant) -> Result<f64>, unit, most| {
        let figures = vec![(Seawall, measure(Seawall)?), (Released, measure(Released)?)];
        anyhow::Ok(Line::new(work, figures, unit, Target::AtMostTimes(most, Released)))
    };
    Ok(vec![
        line(
            "100 instances, 2,000 writes a second: Redis's share of a core",
            busy_fleet,
            Unit("%", 0),
            2.5,
        )?,
        line("An instance with no reads: commands a second", idle_commands, Unit("", 1), 1.0)?,
        line(
            "Redis frozen for 5 s under 5,000 reads a second: loads",
            loads_in_a_freeze,
            Unit::COUNT,
            1.0,
        )?,
    ])
}

/// Begins so many calls each millisecond, whether or not the earlier ones have ended.
pub(super) async fn at_a_steady_rate<F: Future<Output = Result<()>> + Send + 'static>(
    milliseconds: u64,
    calls_in_each: u64,
    mut call: impl FnMut(usize) -> F,
) -> Result<()> {
    let (mut calls, mut ticks) = (JoinSet::new(), interval(Duration::from_millis(1)));
    for number in 0..milliseconds * calls_in_each {
        if number % calls_in_each == 0 {
            ticks.tick().await;
        }
        calls.spawn(call(number as usize));
    }
    calls.join_all().await.into_iter().collect()
}

/// Every instance reads 20 times a second, and so is a member.
fn busy_fleet(contestant: Contestant) -> Result<f64> {
    let (stage, keys): (_, Arc<[Key]>) = (Stage::new()?, keys(0..100_000).into());
    let setup = Setup { l1_capacity: 1000, ..stage.setup() };
    let fleet = stage.run(try_join_all((0..INSTANCES).map(|_| contestant.open(&setup))))?;
    let work = |milliseconds| {
        at_a_steady_rate(milliseconds, 2, |number| {
            let (instance, keys) = (fleet[number % INSTANCES].clone(), Arc::clone(&keys));
            async move {
                instance.read(&keys[0]).await?;
                instance.0.remove(&keys[1 + number]).await
            }
        })
    };
    let used = || anyhow::Ok(stage.info("used_cpu_sys")? + stage.info("used_cpu_user")?);
    stage.run(work(2000))?;
    let before = used()?;
    stage.run(work(WINDOW_MS))?;
    Ok((used()? - before) * 1000.0 / WINDOW_MS as f64 * 100.0)
}

fn idle_commands(contestant: Contestant) -> Result<f64> {
    let stage = Stage::new()?;
    stage.run(async {
        let link = Link::start(&stage.server).await;
        let _instance = contestant.open(&Setup::new(link.url())).await?;
        sleep(Duration::from_secs(12)).await;
        link.reset_traffic();
        sleep(Duration::from_millis(WINDOW_MS)).await;
        Ok(link.traffic().requests as f64 * 1000.0 / WINDOW_MS as f64)
    })
}

/// Half of the keys are cached beforehand. A read that fails ends the measurement.
fn loads_in_a_freeze(contestant: Contestant) -> Result<f64> {
    let (stage, keys): (_, Arc<[Key]>) = (Stage::new()?, keys(0..2000).into());
    let setup = stage.setup();
    stage.run(async {
        let instance: Instance = contestant.open(&setup).await?;
        instance.fill(&keys[..1000].into()).await?;
        let (before, mut random) = (setup.origin.loads(), fastrand::Rng::with_seed(1));
        let reads = at_a_steady_rate(9000, 5, |_| {
            let (instance, key) = (instance.clone(), keys[random.usize(..keys.len())].clone());
            async move { instance.read(&key).await }
        });
        stage.server.freeze();
        let (reads, ()) = tokio::join!(reads, async {
            sleep(Duration::from_secs(5)).await;
            stage.server.thaw();
        });
        reads.map(|()| (setup.origin.loads() - before) as f64)
    })
}
