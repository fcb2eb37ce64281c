//! The time of a hit in L1 on a value with dependencies, while other keys are written.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use seawall::{Client, Keyspace, depends_on};

use super::change_log::at_a_steady_rate;
use crate::report::{Line, Target, Unit};
use crate::stage::Stage;
use crate::subject;

const ROWS_PER_PAGE: u64 = 100;
const WRITING_MS: u64 = 6000;
const READS_PER_ROUND: u64 = 200_000;

pub(super) fn run() -> Result<Vec<Line>> {
    let line = |(pages, what)| {
        let work =
            format!("Hit on {what} of 100 rows beside 2,000 writes a second, over a plain hit");
        Ok(Line::alone(work, ratio(pages)?, Unit::TIMES, Target::AtMost(2.0)))
    };
    [(1, "one page"), (5000, "each of 5,000 pages")].into_iter().map(line).collect()
}

fn pages(client: &Client, name: &str, rows_per_page: u64) -> Result<Keyspace<u64, u64>> {
    let rows = client.invalidator("row");
    let load = move |id: u64| {
        (0..rows_per_page).for_each(|row| depends_on(&rows, &(id * rows_per_page + row)));
        async move { Ok::<_, Infallible>(Some(id)) }
    };
    Ok(client.keyspace(name).loader(load).build()?)
}

/// The two keyspaces are read in turn for as long as the writes go on, which are to the rows' keyspace.
fn ratio(count: u64) -> Result<f64> {
    let stage = Stage::new()?;
    let setup = stage.setup();
    stage.run(async {
        let (client, writer) = (subject::client(&setup).await?, subject::client(&setup).await?);
        let both = [pages(&client, "plain", 0)?, pages(&client, "page", ROWS_PER_PAGE)?];
        let read = async |pages: &Keyspace<u64, u64>| {
            let began = Instant::now();
            for id in (0..count).cycle().take(READS_PER_ROUND as usize) {
                black_box(pages.get(&id).await?);
            }
            anyhow::Ok(began.elapsed())
        };
        for pages in &both {
            read(pages).await?;
        }
        let rows = writer.invalidator("row");
        let writes = tokio::spawn(at_a_steady_rate(WRITING_MS, 2, move |number| {
            let (rows, key) = (rows.clone(), count * ROWS_PER_PAGE + number as u64);
            async move { Ok(rows.invalidate(&key).await.map(drop)?) }
        }));
        let mut took = [Duration::ZERO; 2];
        while !writes.is_finished() {
            for (pages, took) in both.iter().zip(&mut took) {
                *took += read(pages).await?;
            }
        }
        writes.await??;
        ensure!(both[1].stats().loads == count, "an unrelated write voided a page");
        Ok(took[1].div_duration_f64(took[0]))
    })
}
