//! A whole service: four instances, one Redis, an origin that takes 1 ms, 100,000 keys by Zipf, and 5% writes.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use peers::workload::{Key, Origin, keys, zipf};
use peers::{Instance, Setup};
use tokio::task::yield_now;

use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::rounds::percentile;
use crate::stage::Stage;

const KEYS: u64 = 100_000;
const INSTANCES: usize = 4;
const CALLERS: usize = 64 * INSTANCES;
/// Each contestant does the same work, so that each has as many writes and as warm a cache.
const OPERATIONS: usize = 2_000 * CALLERS;
const WRITE_EVERY: usize = 20;
/// Fewer than the origin guard lets load at once.
const WARMERS: usize = 48;

struct Service {
    origin: &'static Origin,
    trace: Vec<Key>,
    /// For each row, the latest version whose invalidation has returned.
    settled: Vec<AtomicU64>,
}

pub(super) fn run() -> Result<Vec<Line>> {
    let mut columns = [const { Vec::new() }; 4];
    for contestant in Contestant::WITH_WRITES {
        let stage = Stage::new()?;
        let figures = stage.run(measure(*contestant, stage.setup())).context(*contestant)?;
        columns
            .iter_mut()
            .zip(figures)
            .for_each(|(column, figure)| column.push((*contestant, figure)));
    }
    let [reads, queries, p99, old] = columns;
    Ok(vec![
        Line::new("A whole service: reads a second", reads, Unit("k", 0), Target::Highest),
        Line::new(
            "A whole service: queries for 100 operations",
            queries,
            Unit("", 2),
            Target::Lowest,
        ),
        Line::new("A whole service: p99 of a read", p99, Unit(" ms", 1), Target::None),
        Line::new("A whole service: old answers", old, Unit::COUNT, Target::AtMost(0.0)),
    ])
}

async fn measure(contestant: Contestant, setup: Setup) -> Result<[f64; 4]> {
    let setup = Setup { origin: Origin::with_versions(Duration::from_millis(1), KEYS), ..setup };
    let instances = try_join_all((0..INSTANCES).map(|_| contestant.open(&setup))).await?;
    for instance in &instances {
        instance.read_in_tasks(&keys(0..KEYS).into(), WARMERS).await?;
    }
    let settled = (0..KEYS).map(|_| AtomicU64::new(0)).collect();
    let service =
        Arc::new(Service { origin: setup.origin, trace: zipf(KEYS, OPERATIONS, 1), settled });
    let (loads, began) = (setup.origin.loads(), Instant::now());
    let start = |caller: usize| {
        tokio::spawn(Arc::clone(&service).call(instances[caller % INSTANCES].clone(), caller))
    };
    let (mut times, mut old) = (Vec::new(), 0);
    for outcome in try_join_all((0..CALLERS).map(start)).await? {
        let (own_times, own_old) = outcome?;
        times.extend(own_times);
        old += own_old;
    }
    let (took, queries) = (began.elapsed().as_secs_f64(), (setup.origin.loads() - loads) as f64);
    Ok([
        times.len() as f64 / took / 1e3,
        100.0 * queries / OPERATIONS as f64,
        percentile(times, 99),
        f64::from(old),
    ])
}

impl Service {
    /// Returns the milliseconds of each read, and how many gave a version older than a write that had returned.
    async fn call(self: Arc<Self>, instance: Instance, caller: usize) -> Result<(Vec<f64>, u32)> {
        let (mut times, mut old) = (Vec::new(), 0);
        for (turn, key) in (caller..).zip(self.trace.iter().skip(caller).step_by(CALLERS)) {
            let settled = &self.settled[key.id as usize];
            if turn % WRITE_EVERY == 0 {
                let version = self.origin.write(key.id);
                instance.0.remove(key).await?;
                settled.fetch_max(version, SeqCst);
            } else {
                let (least, began) = (settled.load(SeqCst), Instant::now());
                old += u32::from(instance.0.read_id(key).await? >> 32 < least);
                times.push(began.elapsed().as_secs_f64() * 1e3);
            }
            // Each operation stands for a request, between which a task waits.
            yield_now().await;
        }
        Ok((times, old))
    }
}
