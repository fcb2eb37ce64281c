//! Breaks things, and mends them again. Faults of the servers and faults of the links follow two
//! schedules, so they meet in every combination.

mod links;
mod servers;

use anyhow::Result;
use fastrand::Rng;
use seawall_checker::history::Fault;
use seawall_checker::schedule::Schedule;
use tokio::time::Instant;

use crate::stage::Stage;

/// No fault begins after `end`, and those under way then are mended.
pub(crate) async fn inflict(stage: &Stage, end: Instant) -> Result<Vec<Fault>> {
    let (mut rng, schedule) = (Rng::with_seed(stage.seed), Schedule::until(end));
    let (servers, links) = tokio::try_join!(
        schedule.deal(servers::kinds(stage), rng.fork(), 3000..10_000, async |kind, rng| {
            servers::inflict(stage, schedule, kind, rng).await
        }),
        schedule.deal(links::KINDS, rng.fork(), 300..2500, async |kind, rng| {
            links::inflict(stage, schedule, kind, rng).await
        }),
    )?;
    Ok([servers, links].concat())
}
