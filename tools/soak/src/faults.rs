//! Breaks things, and mends them again. Faults of the servers, faults of the links and the deaths of
//! writers follow three schedules, so they meet in every combination.

mod links;
mod servers;

use anyhow::Result;
use fastrand::Rng;
use seawall_checker::history::{Fault, FaultKind, Target};
use seawall_checker::schedule::Schedule;
use tokio::time::Instant;

use crate::fleet::Fleet;
use crate::stage::{RESIDENTS, Stage};

/// No fault begins after `end`, and those under way then are mended.
pub(crate) async fn inflict(stage: &Stage, fleet: &Fleet<'_>, end: Instant) -> Result<Vec<Fault>> {
    let (mut rng, schedule) = (Rng::with_seed(stage.seed), Schedule::until(end));
    let (servers, links, deaths) = tokio::try_join!(
        schedule.deal(servers::kinds(stage), rng.fork(), 3000..10_000, async |kind, rng| {
            servers::inflict(stage, schedule, kind, rng).await
        }),
        schedule.deal(links::KINDS, rng.fork(), 300..2500, async |kind, rng| {
            links::inflict(stage, schedule, kind, rng).await
        }),
        schedule.deal(&[FaultKind::Crash], rng.fork(), 5000..15_000, async |kind, rng| {
            let (links, start) = (rng.u32(..RESIDENTS), stage.clock.now());
            fleet.kill_resident(links).await?;
            let (span, target) = (stage.clock.span_from(start), Target::Links(links));
            Ok(vec![Fault { kind, span, target, snapshot: None }])
        }),
    )?;
    Ok([servers, links, deaths].concat())
}
