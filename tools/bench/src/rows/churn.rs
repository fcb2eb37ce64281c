//! The heap while large values pass through an L1 that is limited by bytes.

use std::convert::Infallible;

use anyhow::Result;

use crate::report::{Line, Target, Unit};
use crate::stage::Stage;
use crate::subject;

const LIMIT: u64 = 32 << 20;

pub(super) fn run() -> Result<Vec<Line>> {
    [16 << 10, 256 << 10, 1_000_000].into_iter().map(with_values_of).collect()
}

fn with_values_of(bytes: usize) -> Result<Line> {
    let stage = Stage::on_one_thread()?;
    let pages = stage.run(async {
        let builder = subject::builder().build().await?.keyspace::<u64, String>("page");
        let load = move |_| async move { Ok::<_, Infallible>(Some("x".repeat(bytes))) };
        anyhow::Ok(builder.l1_max_bytes(LIMIT).loader(load).build()?)
    })?;
    // Each key is read until it is a hit, and never again.
    let churn = async {
        for key in 0..30 * LIMIT / bytes as u64 {
            for _ in 0..4 {
                pages.get(&key).await?;
            }
        }
        anyhow::Ok(())
    };
    let mut outcome = Ok(());
    let peak = allocation_counter::measure(|| outcome = stage.run(churn)).bytes_max;
    outcome?;
    let work = format!("Churn of {} kB values: peak heap over the limit of 32 MiB", bytes / 1000);
    Ok(Line::alone(work, peak as f64 / LIMIT as f64, Unit::TIMES, Target::AtMost(1.5)))
}
