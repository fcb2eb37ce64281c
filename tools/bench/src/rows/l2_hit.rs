//! How many hits a second come from Redis when L1 is off.

use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use peers::Setup;
use peers::workload::{Key, keys};
use seawall_tests::{Deployment, Topology};
use tracing_subscriber::filter::LevelFilter;

use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::rounds::interleave;
use crate::stage::{Stage, seconds};

const READERS: usize = 128;
const SEAWALL_AND_YARDSTICKS: &[Contestant] =
    &[Contestant::Seawall, Contestant::Released, Contestant::RawFred];

pub(super) fn on_one_server() -> Result<Vec<Line>> {
    run("one server", Topology::Single, Contestant::WITH_L2, 1.3)
}

pub(super) fn on_a_cluster() -> Result<Vec<Line>> {
    run("Cluster", Topology::Cluster, SEAWALL_AND_YARDSTICKS, 1.0)
}

pub(super) fn traced() -> Result<Vec<Line>> {
    let subscriber = tracing_subscriber::fmt().with_max_level(LevelFilter::INFO);
    subscriber.with_writer(std::io::sink).try_init().map_err(Error::from_boxed)?;
    run("traced at `INFO`", Topology::Single, SEAWALL_AND_YARDSTICKS, 1.0)
}

fn run(
    label: &str,
    topology: Topology,
    contestants: &[Contestant],
    times_raw: f64,
) -> Result<Vec<Line>> {
    let stage = Stage::new()?;
    let deployment = stage.run(Deployment::start(topology));
    // fred takes one address, and learns the others from it.
    let url = deployment.url().split(',').take(1).collect();
    let setup = Setup { l1_capacity: 0, ..Setup::new(url) };
    let entrants = stage.open(contestants, &setup)?;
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
    let target = Target::AtLeastTimes(times_raw, Contestant::RawFred);
    let line =
        Line::new(format!("L2 hits a second, 128 readers, {label}"), figures, Unit("k", 0), target);
    Ok(vec![line.no_worse_than_released()])
}
