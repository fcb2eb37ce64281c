//! Conducts a run: starts the instances and the faults, and collects the history.

use std::fs::File;
use std::io::{self, Write as _};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use seawall_checker::history::{Event, Heading, History};
use seawall_checker::plan::{Level, Plan};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::faults;
use crate::fleet::Fleet;
use crate::stage::Stage;

/// The history is checked in memory, and takes some hundreds of megabytes an hour.
const LONGEST: Duration = Duration::from_secs(6 * 3600);
const LONGEST_BUSY: Duration = Duration::from_secs(30 * 60);
const PROGRESS_EVERY: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(crate) struct Settings {
    /// Decides the operations and the faults; the machine decides how they interleave
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How long to run, such as 30s or 10m
    #[arg(long, default_value = "1m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// How Redis is deployed
    #[arg(long, default_value = "single")]
    topology: Topology,
    /// Make thousands of reads and hundreds of writes a second
    #[arg(long)]
    busy: bool,
    /// Give every commit an intent and every instance this consistency, and have an outside judge
    /// test each key for linearizability
    #[arg(long, value_name = "LEVEL")]
    registers: Option<Level>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Topology {
    /// One server
    Single,
    /// A primary, a replica and three sentinels
    Sentinel,
    /// Three primaries, each with a replica
    Cluster,
}

pub(crate) async fn run(settings: &Settings, save: Option<&Path>) -> Result<History> {
    let Settings { seed, duration, topology, busy, registers } = *settings;
    let usable = !duration.is_zero() && duration <= LONGEST;
    ensure!(usable, "--duration must be above zero and at most six hours");
    ensure!(!busy || duration <= LONGEST_BUSY, "with --busy, --duration is at most 30 minutes");
    let directory = TempDir::with_prefix("seawall-soak-")?;
    let path = save.map_or_else(|| directory.path().join("history"), Path::to_owned);
    let mut history = File::create(&path).with_context(|| format!("cannot create {path:?}"))?;
    let title = format!("{topology:?}, seed {seed}, {}", humantime::format_duration(duration));
    eprintln!("{title}: starting");

    let topology = match topology {
        Topology::Single => seawall_tests::Topology::Single,
        Topology::Sentinel => seawall_tests::Topology::Sentinel,
        Topology::Cluster => seawall_tests::Topology::Cluster,
    };
    let origin = directory.path().join("origin");
    let plan = if busy { Plan::busy() } else { Plan::standard() };
    let stage = Stage::set_up(plan.judged_as_registers(registers), topology, seed, origin).await?;
    let (fleet, end) = (Fleet::start(&stage)?, Instant::now() + duration);
    let (faults, (), ()) = tokio::try_join!(
        faults::inflict(&stage, &fleet, end),
        fleet.pass_newcomers(end),
        show_progress(&title, end)
    )?;
    let mut instances = fleet.finish().await?;

    eprintln!("{title}: checking");
    let heading = Heading { title, plan: stage.plan.clone() };
    writeln!(history, "{}", serde_json::to_string(&heading)?)?;
    for event in faults.into_iter().map(Event::Fault) {
        writeln!(history, "{}", serde_json::to_string(&event)?)?;
    }
    io::copy(&mut instances, &mut history)?;
    History::read(&path)
}

async fn show_progress(title: &str, end: Instant) -> Result<()> {
    while Instant::now() + PROGRESS_EVERY < end {
        sleep(PROGRESS_EVERY).await;
        eprintln!("{title}: {} s to go", (end - Instant::now()).as_secs());
    }
    Ok(())
}
