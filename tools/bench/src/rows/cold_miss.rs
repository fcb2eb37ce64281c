//! The round trips that a caller waits for when no level has the key.

use anyhow::Result;
use peers::Setup;
use peers::workload::KeyType;
use seawall_tests::Link;

use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::rounds::interleave;
use crate::stage::{LATENCY, Stage, round_trips};

pub(super) fn run() -> Result<Vec<Line>> {
    let stage = Stage::new()?;
    let link = stage.run(Link::start(&stage.server));
    let entrants = stage.open(Contestant::WITH_BOTH, &Setup::new(link.url()))?;
    link.set_latency(LATENCY);
    let figures = interleave(&entrants, 5, |instance, round| {
        stage.run(round_trips(instance.read(&u64::key(round as u64))))
    })?;
    Ok(vec![Line::new("Cold miss, round trips", figures, Unit::COUNT, Target::AtMost(2.0))])
}
