//! The fleet's drill: a budget of loads beside limits for each instance, and `target_latency` beside
//! a fixed limit.

mod budget;
mod latency;
mod picture;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use seawall::Keyspace;
use tokio::task::JoinSet;
use tokio::time::sleep;

/// One figure over time under one defence, as seconds and values.
struct Line {
    name: &'static str,
    points: Vec<(f64, f64)>,
}

/// What one of the two parts has found.
struct Part {
    title: &'static str,
    /// The weaker defence first.
    lines: [Line; 2],
    table: String,
    holds: bool,
}

pub(crate) struct Outcome {
    pub(crate) results: String,
    pub(crate) picture: String,
    pub(crate) holds: bool,
}

pub(crate) async fn run() -> Result<Outcome> {
    let parts = [budget::run().await?, latency::run().await?];
    Ok(Outcome {
        results: format!("{}\n{}", parts[0].table, parts[1].table),
        picture: picture::draw(&parts)?,
        holds: parts.iter().all(|part| part.holds),
    })
}

/// Starts tasks that each read one key after another, which nobody has read before.
fn read_cold_keys<V: seawall::Value>(
    tasks: &mut JoinSet<()>,
    count: usize,
    rows: &Keyspace<u64, V>,
    next: &Arc<AtomicU64>,
) {
    for _ in 0..count {
        let (rows, next) = (rows.clone(), Arc::clone(next));
        tasks.spawn(async move {
            loop {
                if rows.get(&next.fetch_add(1, Relaxed)).await.is_err() {
                    sleep(Duration::from_millis(10)).await;
                }
            }
        });
    }
}
