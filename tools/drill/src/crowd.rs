//! The readers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::instance::Instance;
use crate::plan::{PACE, PRODUCTS, Scenario};

/// What readers experienced.
#[derive(Default)]
pub(crate) struct Reads {
    /// One for each read, failed or not.
    pub(crate) latencies: Vec<Duration>,
    pub(crate) waited: usize,
    pub(crate) errors: usize,
}

/// Runs the readers for the scenario's duration, spread evenly over the instances and over time.
pub(crate) async fn read(
    instances: &[Arc<Instance>],
    scenario: Scenario,
    readers: usize,
    start: Instant,
) -> Result<Reads> {
    let mut crowd = JoinSet::new();
    for (place, instance) in (0..readers).zip(instances.iter().cycle()) {
        let first = start + PACE.mul_f64(place as f64 / readers as f64);
        let end = start + scenario.duration();
        crowd.spawn(reader(Arc::clone(instance), scenario, place as u64, first, end));
    }

    let mut all = Reads::default();
    while let Some(reads) = crowd.join_next().await {
        let reads = reads??;
        all.latencies.extend(reads.latencies);
        all.waited += reads.waited;
        all.errors += reads.errors;
    }
    Ok(all)
}

/// Fails on a wrong answer, because sparing the database is easy for a cache that may lie.
async fn reader(
    instance: Arc<Instance>,
    scenario: Scenario,
    seed: u64,
    first: Instant,
    end: Instant,
) -> Result<Reads> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut turns = interval_at(first, PACE);
    turns.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut reads = Reads::default();
    while turns.tick().await < end {
        let (id, began) = (random.u64(scenario.ids()), Instant::now());
        let answer = instance.read(id).await;
        reads.latencies.push(began.elapsed());
        match answer {
            Ok(answer) => {
                ensure!(answer.found == (id < PRODUCTS), "the answer for id {id} is wrong");
                reads.waited += usize::from(answer.waited);
            }
            Err(_) => reads.errors += 1,
        }
    }
    Ok(reads)
}
