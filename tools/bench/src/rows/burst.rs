//! Very many reads at once of keys that Redis holds.

use std::sync::Arc;

use anyhow::Result;
use peers::Setup;
use peers::workload::{Product, keys};

use crate::report::{Line, Target, Unit};
use crate::stage::Stage;
use crate::subject::{self, Subject};

const KEYS: u64 = 1_000_000;
const CONCURRENT: u64 = 700_000;

pub(super) fn run() -> Result<Vec<Line>> {
    let stage = Stage::on_one_thread()?;
    let setup = Setup { l1_capacity: 0, ..stage.setup() };
    let products = stage.run(async {
        let products =
            subject::keyspace::<u64>(&subject::client(&setup).await?, "product", &setup).build()?;
        peers::Instance::new(Subject(products.clone()))
            .read_in_tasks(&keys(0..KEYS).into(), 60)
            .await?;
        anyhow::Ok(products)
    })?;
    let ids = Vec::from_iter(0..KEYS);
    let one_value =
        allocation_counter::measure(|| drop(std::hint::black_box(Arc::new(Product::new(0)))))
            .bytes_max;
    // Returns how many reads Redis did not answer, and the peak of the heap.
    let measure = |count: u64, read: &dyn Fn() -> usize| {
        let (loads, mut answered) = (setup.origin.loads(), 0);
        let peak = allocation_counter::measure(|| answered = read() as u64).bytes_max;
        ((count - answered + setup.origin.loads() - loads) as f64, peak as f64)
    };

    let (batch_misses, batch_peak) =
        measure(KEYS, &|| stage.run(products.get_many(&ids)).iter().flatten().count());
    let (misses, peak) = measure(CONCURRENT, &|| {
        let read = |id| {
            let products = products.clone();
            tokio::spawn(async move { products.get(&id).await.is_ok() })
        };
        stage.run(async {
            let mut answered = 0;
            for task in Vec::from_iter((0..CONCURRENT).map(read)) {
                answered += usize::from(task.await.is_ok_and(|is_answered| is_answered));
            }
            answered
        })
    });
    let (none, batch_share) = (Target::AtMost(0.0), batch_peak / (one_value * KEYS) as f64);
    Ok(vec![
        Line::alone(
            "`get_many` of a million keys: failed or loaded",
            batch_misses,
            Unit::COUNT,
            none,
        ),
        Line::alone(
            "The same: peak heap over the values'",
            batch_share,
            Unit::TIMES,
            Target::AtMost(2.0),
        ),
        Line::alone("700,000 concurrent reads: failed or loaded", misses, Unit::COUNT, none),
        Line::alone("The same: peak heap", peak / 1e6, Unit(" MB", 0), Target::AtMost(1000.0)),
    ])
}
