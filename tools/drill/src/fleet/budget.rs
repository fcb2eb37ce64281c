//! Eight instances with far more cold reads than their database can take.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use seawall::Client;
use seawall_tests::{Origin, Server};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Line, Part, read_cold_keys};

const BUDGET: usize = 24;
/// The fleet may pass its budget briefly, by at most a quarter.
const REQUIRED: RangeInclusive<f64> = 16.0..=30.0;
const PHASES: [&str; 3] = ["From the start", "After `FLUSHALL`", "After Redis is killed"];
const PHASE_SECONDS: usize = 15;

pub(super) async fn run() -> Result<Part> {
    let lines =
        [trial("default limits", None).await?, trial("a budget of 24", Some(BUDGET)).await?];
    let peak = |line: &Line, phase| {
        let points = line.points.iter().skip(phase * PHASE_SECONDS).take(PHASE_SECONDS);
        points.map(|(_, loads)| *loads).fold(0.0, f64::max)
    };
    let mut table =
        "| Most loads at once, in 15 s | Default limits | A budget of 24 |\n|---|---|---|\n"
            .to_owned();
    for (phase, name) in PHASES.iter().enumerate() {
        table += &format!("| {name} | {} | {} |\n", peak(&lines[0], phase), peak(&lines[1], phase));
    }
    let holds = (0..PHASES.len()).all(|phase| REQUIRED.contains(&peak(&lines[1], phase)));
    Ok(Part {
        title: "Loads at once: Redis is flushed at 15 s and killed at 30 s",
        lines,
        table,
        holds,
    })
}

async fn trial(name: &'static str, budget: Option<usize>) -> Result<Line> {
    let (redis, origin, next_key) = (Server::start().await, Origin::new(), Arc::default());
    origin.set_latency(Duration::from_millis(100));
    let mut readers = JoinSet::new();
    for _ in 0..8 {
        let client = Client::builder("drill").redis(redis.url()).build().await?;
        let guard =
            budget.into_iter().fold(client.guard("database"), |it, n| it.fleet_concurrent_loads(n));
        let rows = client.keyspace("row").guard(&guard.build()?).loader(origin.loader()).build()?;
        read_cold_keys(&mut readers, 40, &rows, &next_key);
    }
    let mut points = Vec::new();
    for second in 1..=PHASES.len() * PHASE_SECONDS {
        sleep(Duration::from_secs(1)).await;
        points.push((second as f64, origin.peak_concurrency() as f64));
        origin.reset_counts();
        if second == PHASE_SECONDS {
            redis.command(["FLUSHALL"]).await;
        } else if second == 2 * PHASE_SECONDS {
            redis.kill();
        }
    }
    Ok(Line { name, points })
}
