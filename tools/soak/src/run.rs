//! Conducts a run: starts the instances and the faults, and collects the history.

use std::fs::File;
use std::io::{self, Seek, Write as _};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use futures_util::future::try_join_all;
use seawall_checker::history::{Event, Heading, History, Instance, Role};
use seawall_checker::plan::{Level, Plan};
use seawall_checker::workload::Assignment;
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, sleep_until};

use crate::faults;
use crate::stage::{RESIDENTS, Stage};
use crate::worker::Orders;

/// The history is checked in memory, and takes some hundreds of megabytes an hour.
const LONGEST: Duration = Duration::from_secs(6 * 3600);
const LONGEST_BUSY: Duration = Duration::from_secs(30 * 60);
const NEWCOMER_STAYS: Duration = Duration::from_secs(4);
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
    let residents: Result<Vec<_>> = (0..RESIDENTS).map(|n| Worker::start(&stage, n)).collect();
    let (residents, end) = (residents?, Instant::now() + duration);
    let (faults, newcomers, ()) = tokio::try_join!(
        faults::inflict(&stage, end),
        pass_newcomers(&stage, end),
        show_progress(&title, end)
    )?;
    let residents = try_join_all(residents.into_iter().map(Worker::finish)).await?;

    eprintln!("{title}: checking");
    let heading = Heading { title, plan: stage.plan.clone() };
    writeln!(history, "{}", serde_json::to_string(&heading)?)?;
    for event in faults.into_iter().map(Event::Fault) {
        writeln!(history, "{}", serde_json::to_string(&event)?)?;
    }
    for mut part in residents.into_iter().chain([newcomers]) {
        part.rewind()?;
        io::copy(&mut part, &mut history)?;
    }
    History::read(&path)
}

async fn show_progress(title: &str, end: Instant) -> Result<()> {
    while Instant::now() + PROGRESS_EVERY < end {
        sleep(PROGRESS_EVERY).await;
        eprintln!("{title}: {} s to go", (end - Instant::now()).as_secs());
    }
    Ok(())
}

/// Starts one short-lived instance after another, and returns their histories.
async fn pass_newcomers(stage: &Stage, end: Instant) -> Result<File> {
    let mut histories = tempfile::tempfile()?;
    for instance in (RESIDENTS..).take_while(|_| Instant::now() < end) {
        let worker = Worker::start(stage, instance)?;
        sleep_until(end.min(Instant::now() + NEWCOMER_STAYS)).await;
        let mut history = worker.finish().await?;
        history.rewind()?;
        io::copy(&mut history, &mut histories)?;
    }
    Ok(histories)
}

struct Worker {
    instance: Instance,
    process: Child,
    history: File,
}

impl Worker {
    fn start(stage: &Stage, instance: Instance) -> Result<Self> {
        let role = match instance {
            0 => Role::Writes,
            1..RESIDENTS => Role::ReadsAndWrites,
            _ => Role::Reads,
        };
        let (plan, links) = (stage.plan.clone(), instance.min(RESIDENTS));
        let servers = stage.deployment.servers();
        let servers = servers.iter().chain(stage.deployment.sentinels());
        let pairs = servers.zip(&stage.links[links as usize]);
        let orders = Orders {
            assignment: Assignment { plan, seed: stage.seed, instance, role, links },
            clock: stage.clock,
            origin: stage.origin_path.clone(),
            url: stage.deployment.url(),
            links: pairs.map(|(server, link)| (server.address(), link.address())).collect(),
        };
        let history = tempfile::tempfile()?;
        let process = Command::new(std::env::current_exe()?)
            .args(["--worker", &serde_json::to_string(&orders)?])
            .stdin(Stdio::piped())
            .stdout(history.try_clone()?)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start an instance")?;
        Ok(Self { instance, process, history })
    }

    async fn finish(mut self) -> Result<File> {
        drop(self.process.stdin.take());
        let patience = Duration::from_secs(180);
        let status = tokio::time::timeout(patience, self.process.wait()).await;
        let status = status.with_context(|| format!("instance {} hangs", self.instance))??;
        ensure!(status.success(), "instance {} failed ({status})", self.instance);
        Ok(self.history)
    }
}
