//! One run of random operations and faults. Its seed decides the topology, the keyspaces' sizes,
//! the pace, and all that happens.

mod faults;
mod fleet;
mod plan;
mod stage;
mod workload;

use std::sync::Arc;

use anyhow::Result;
use fastrand::Rng;
use seawall_checker::history::{Event, Heading, History};
use seawall_checker::plan::Level;
use seawall_checker::schedule::Schedule;
use tokio::time::{Instant, sleep};

use self::fleet::Fleet;
use self::stage::Stage;
use self::workload::{CALM, Workload};
use crate::{Simulation, Topology};

/// The speeds of clocks that disagree, in hundredths. The promises allow a tenth between two.
const CLOCK_SPEEDS: [u32; 3] = [95, 100, 104];

/// Makes the run of this seed. It fails only if an instance cannot start, or panics.
pub fn run(seed: u64, registers: Option<Level>) -> Result<History> {
    Simulation::run(seed, topology(seed), async |simulation| {
        run_in(simulation, seed, registers).await
    })
}

/// Odd seeds have one server, and even seeds three shards.
pub fn topology(seed: u64) -> Topology {
    if seed % 2 == 1 { Topology::Single } else { Topology::Shards(3) }
}

/// Whether the run of this seed has floods of writes and bursts of reads.
pub fn has_surges(seed: u64) -> bool {
    matches!(Workload::of(seed), Workload::Surges { .. })
}

/// As [`run`], in a simulation that the caller can look into.
pub async fn run_in(
    simulation: &Simulation,
    seed: u64,
    registers: Option<Level>,
) -> Result<History> {
    let mut rng = Rng::with_seed(seed).fork();
    let workload = Workload::of(seed);
    let mut plan = plan::draw(workload, &mut rng).judged_as_registers(registers);
    if seed.is_multiple_of(3) {
        plan.clock_speeds = CLOCK_SPEEDS;
        plan.clock_speeds.rotate_left((seed / 3) as usize % CLOCK_SPEEDS.len());
    }
    if let Some(length) = plan.tag_log_length {
        crate::redis::shorten_tag_log(length);
    }
    plan.sweep_after.into_iter().for_each(seawall::shorten_sweep);
    let stage = Arc::new(Stage::new(simulation.clone(), &plan)?);
    let fleet = Fleet::start(simulation.clone(), stage.clone(), plan.clone(), seed);
    let schedule = Schedule::until(Instant::now() + workload.length());
    let (newcomers, bursts) =
        (fleet.pass_newcomers(schedule, rng.fork()), fleet.pass_bursts(schedule, rng.fork()));
    let faults = async {
        sleep(CALM).await;
        faults::inflict(simulation, &stage, &fleet, workload, schedule, rng).await
    };
    let (faults, (), ()) = futures_util::future::join3(faults, newcomers, bursts).await;
    fleet.finish().await?;

    let title = match simulation.shards().len() {
        1 => format!("One server, seed {seed}"),
        shards => format!("{shards} shards, seed {seed}"),
    };
    let events = stage.take_events().into_iter().chain(faults?.into_iter().map(Event::Fault));
    Ok(History::new(Heading { title, plan }, events))
}
