//! The share of reads that L1 answers when it has room for a tenth of the keys.

use std::cell::Cell;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use peers::workload::{Key, zipf};
use peers::{Instance, Setup};

use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::stage::Stage;

const CAPACITY: u64 = 10_000;
const READERS: usize = 16;

pub(super) fn run() -> Result<Vec<Line>> {
    let trace = zipf(10 * CAPACITY, 300_000, 1);
    let (warm_up, counted) = trace.split_at(trace.len() / 2);
    let mut figures = Vec::new();
    // The two forms of amalgam have the same L1, and its evictions are slow.
    for contestant in Contestant::WITH_L1.iter().filter(|it| **it != Contestant::AmalgamStrict) {
        // On one thread no miss can be answered before its first poll.
        let stage = Stage::on_one_thread()?;
        let percent = stage.run(async {
            let setup = Setup { l1_capacity: CAPACITY, overflows: true, ..stage.setup() };
            let instance = contestant.open(&setup).await?;
            percent_of_hits(&instance, warm_up).await?;
            percent_of_hits(&instance, counted).await
        });
        figures.push((*contestant, percent.context(*contestant)?));
    }
    let work = "L1 hit ratio, Zipf over ten times the capacity";
    Ok(vec![Line::new(work, figures, Unit("%", 1), Target::AtMostBelow(1.0, Contestant::Moka))])
}

pub(super) async fn percent_of_hits(instance: &Instance, trace: &[Key]) -> Result<f64> {
    let (next, hits) = (Cell::new(0), Cell::new(0));
    let reader = async || {
        while let Some(key) = trace.get(next.replace(next.get() + 1)) {
            if instance.hits(key).await? {
                hits.set(hits.get() + 1);
            }
        }
        anyhow::Ok(())
    };
    try_join_all((0..READERS).map(|_| reader())).await?;
    Ok(100.0 * f64::from(hits.get()) / trace.len() as f64)
}
