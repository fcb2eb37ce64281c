//! How many hits a second come from Redis when L1 is off.

use std::sync::Arc;

use anyhow::{Result, ensure};
use peers::Setup;
use peers::workload::{Key, keys};

use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::rounds::interleave;
use crate::stage::{Stage, seconds};

const READERS: usize = 128;

pub(super) fn run() -> Result<Vec<Line>> {
    let stage = Stage::new()?;
    let setup = Setup { l1_capacity: 0, ..stage.setup() };
    let entrants = stage.open(Contestant::WITH_L2, &setup)?;
    // Each reader has keys of its own, so that no two reads share a `GET`.
    let keys = keys(0..50 * READERS as u64);
    let reads: Arc<[Key]> = keys.chunks(50).flat_map(|own| [own; 6].concat()).collect();
    let keys = keys.into();
    for (_, instance) in &entrants {
        stage.run(instance.fill(&keys))?;
    }

    let loads = setup.origin.loads();
    let figures = interleave(&entrants, 11, |instance, _| {
        let took = stage.run(seconds(instance.read_in_tasks(&reads, READERS)))?;
        ensure!(setup.origin.loads() == loads, "reads missed L2");
        Ok(reads.len() as f64 / took / 1e3)
    })?;
    let target = Target::AtLeastTimes(0.8, Contestant::RawFred);
    let line = Line::new("L2 hits a second, 128 readers", figures, Unit("k", 0), target);
    Ok(vec![line.no_worse_than_released()])
}
