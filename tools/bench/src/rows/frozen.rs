//! A minute of reads and writes, as fast as they go, against a server that is frozen.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use memory_stats::memory_stats;
use peers::workload::Product;
use seawall::Keyspace;
use seawall_tests::eventually;
use tokio::task::yield_now;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::report::{Line, Target, Unit};
use crate::rounds::{median, peak};
use crate::stage::Stage;
use crate::subject;

const CALLERS: u64 = 256;
/// Ten times what L1 holds.
const KEYS: u64 = 1_000_000;
const SAMPLES: usize = 600;
const SAMPLE_EVERY: Duration = Duration::from_millis(100);
/// The most commands that seawall has in flight to one node.
const IN_FLIGHT: f64 = 2048.0;

pub(super) fn run() -> Result<Vec<Line>> {
    let stage = Stage::new()?;
    stage.run(async {
        let (setup, server) = (stage.setup(), &stage.server);
        let client = subject::client(&setup).await?;
        let products = subject::keyspace::<u64>(&client, "product", &setup).build()?;
        server.reset_command_counts().await;
        server.freeze();

        let stop = CancellationToken::new();
        let spawn = |seed| tokio::spawn(call(products.clone(), seed, stop.clone()));
        let callers: Vec<_> = (0..CALLERS).map(spawn).collect();
        let (mut memory, mut tasks) = (Vec::new(), Vec::new());
        let mut ticks = tokio::time::interval(SAMPLE_EVERY);
        for _ in 0..SAMPLES {
            ticks.tick().await;
            memory.push(memory_stats().context("no resident size")?.physical_mem as f64 / 1e6);
            tasks.push(stage.runtime.metrics().num_alive_tasks() as f64);
        }
        stop.cancel();
        let calls: u64 = try_join_all(callers).await?.into_iter().sum::<Result<_>>()?;

        // Nobody calls any more, so what the server runs now is old, or the journal's replay.
        server.thaw();
        let healthy = async || client.health().is_healthy();
        let recovery = eventually("the client recovers", Duration::from_secs(60), healthy).await;
        sleep(Duration::from_secs(1)).await;
        let commands = server.command_counts().await.values().sum::<u64>() as f64;
        // A replay reads no entry, so every `GET` is an old one.
        let reads = server.command_count("get").await as f64;

        let line = |what, figure, unit, target| {
            Line::alone(format!("Redis frozen for 60 s: {what}"), figure, unit, target)
        };
        let rise = |samples: &[f64], sum_up: fn(&[f64]) -> f64| {
            sum_up(&samples[SAMPLES * 2 / 3..]) / sum_up(&samples[SAMPLES / 3..SAMPLES * 2 / 3])
        };
        // The count of tasks is that of the calls under way, which jumps about.
        let task_rise = rise(&tasks, |samples| median(samples.to_vec()));
        let level = Target::AtMost(1.1);
        Ok(vec![
            line("reads and writes", calls as f64 / 1e6, Unit(" million", 1), Target::None),
            line("peak resident memory", peak(&memory), Unit(" MB", 0), Target::None),
            line("memory, last 20 s over the 20 s before", rise(&memory, peak), Unit::TIMES, level),
            line("most tasks, with 256 callers", peak(&tasks), Unit::COUNT, Target::None),
            line("tasks, last 20 s over the 20 s before", task_rise, Unit::TIMES, level),
            line("old reads after the thaw", reads, Unit::COUNT, Target::AtMost(IN_FLIGHT)),
            line(
                "all commands until healthy, with the replay",
                commands,
                Unit::COUNT,
                Target::None,
            ),
            line("healthy again after", recovery.as_secs_f64(), Unit(" s", 1), Target::None),
        ])
    })
}

/// Writes once for four reads, and returns the number of calls. None may fail.
async fn call(products: Keyspace<u64, Product>, seed: u64, stop: CancellationToken) -> Result<u64> {
    let (mut random, mut calls) = (fastrand::Rng::with_seed(seed), 0);
    while !stop.is_cancelled() {
        let id = random.u64(..KEYS);
        match random.u8(..10) {
            0 => drop(products.invalidate(&id).await?),
            1 => drop(products.set(&id, Product::new(id)).await?),
            _ => drop(products.get(&id).await?),
        }
        calls += 1;
        yield_now().await;
    }
    Ok(calls)
}
