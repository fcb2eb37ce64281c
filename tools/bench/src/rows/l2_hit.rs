//! How many hits a second come from Redis when L1 is off.

use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use peers::workload::{Key, keys};
use peers::{Instance, Setup};
use seawall_tests::{Deployment, Topology};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, reload};

use super::tags::tagged_keyspace;
use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::rounds::interleave;
use crate::stage::{Stage, seconds};

const READERS: usize = 128;
const SEAWALL_AND_YARDSTICKS: &[Contestant] =
    &[Contestant::Seawall, Contestant::Released, Contestant::RawFred];

pub(super) fn on_one_server() -> Result<Vec<Line>> {
    let hits = Hits::new(Topology::Single, Contestant::WITH_L2)?;
    let tagged = hits.stage.run(tagged_keyspace(&hits.setup))?.1;
    hits.stage.run(tagged.fill(&hits.keys))?;
    let plain = &hits.entrants[0].1;
    let with_tags = interleave(&[(Contestant::Seawall, ())], 11, |(), _| {
        Ok(hits.rate(&tagged)? / hits.rate(plain)?)
    })?;

    let lone = |instance: &Instance, _| {
        let keys = Arc::from(&hits.keys[..1000]);
        Ok(hits.stage.run(seconds(instance.read_in_tasks(&keys, 1)))? * 1e3)
    };
    let lone = interleave(&hits.entrants, 11, lone)?;
    Ok(vec![
        hits.line("one server", 1.5)?,
        Line::new("The same with tags, over without", with_tags, Unit::TIMES, Target::AtLeast(0.9)),
        Line::new(
            "A lone L2 hit",
            lone,
            Unit(" µs", 0),
            Target::AtMostTimes(1.15, Contestant::RawFred),
        ),
    ])
}

pub(super) fn on_a_cluster() -> Result<Vec<Line>> {
    Ok(vec![Hits::new(Topology::Cluster, SEAWALL_AND_YARDSTICKS)?.line("Cluster", 1.0)?])
}

pub(super) fn traced() -> Result<Vec<Line>> {
    let (level, switch) = reload::Layer::new(LevelFilter::OFF);
    tracing_subscriber::registry()
        .with(level)
        .with(fmt::layer().with_writer(std::io::sink))
        .try_init()?;
    let hits = Hits::new(Topology::Single, &[Contestant::Seawall, Contestant::Released])?;
    let rate_at = |instance, level| {
        switch.reload(level).map_err(Error::new).and_then(|()| hits.rate(instance))
    };
    let entrants = Vec::from_iter(hits.entrants.iter().map(|(who, instance)| (*who, instance)));
    let shares = interleave(&entrants, 11, |it, _| {
        Ok(rate_at(*it, LevelFilter::INFO)? / rate_at(*it, LevelFilter::OFF)?)
    })?;
    Ok(vec![Line::new(
        "L2 hits a second, traced at `INFO` over untraced",
        shares,
        Unit::TIMES,
        Target::AtLeast(0.9),
    )])
}

/// Contestants without L1, whose keys are all in Redis.
struct Hits {
    entrants: Vec<(Contestant, Instance)>,
    setup: Setup,
    keys: Arc<[Key]>,
    reads: Arc<[Key]>,
    _deployment: Deployment,
    stage: Stage,
}

impl Hits {
    fn new(topology: Topology, contestants: &[Contestant]) -> Result<Self> {
        let stage = Stage::new()?;
        let deployment = stage.run(Deployment::start(topology));
        // fred takes one address, and learns the others from it.
        let url = deployment.url().split(',').take(1).collect();
        let setup = Setup { l1_capacity: 0, ..Setup::new(url) };
        let entrants = stage.open(contestants, &setup)?;
        // Each reader has keys of its own, so that no two reads share a `GET`.
        let keys: Arc<[Key]> = keys(0..50 * READERS as u64).into();
        let reads = keys.chunks(50).flat_map(|own| [own; 6].concat()).collect();
        entrants.iter().try_for_each(|(_, instance)| stage.run(instance.fill(&keys)))?;
        Ok(Self { entrants, setup, keys, reads, _deployment: deployment, stage })
    }

    /// In thousands a second.
    fn rate(&self, instance: &Instance) -> Result<f64> {
        let loads = self.setup.origin.loads();
        let took = self.stage.run(seconds(instance.read_in_tasks(&self.reads, READERS)))?;
        ensure!(self.setup.origin.loads() == loads, "reads missed L2");
        Ok(self.reads.len() as f64 / took / 1e3)
    }

    fn line(&self, label: &str, times_raw: f64) -> Result<Line> {
        let figures = interleave(&self.entrants, 11, |instance, _| self.rate(instance))?;
        let (work, target) = (
            format!("L2 hits a second, 128 readers, {label}"),
            Target::AtLeastTimes(times_raw, Contestant::RawFred),
        );
        Ok(Line::new(work, figures, Unit("k", 0), target).no_worse_than_released())
    }
}
