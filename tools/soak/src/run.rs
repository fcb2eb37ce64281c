//! Conducts a run: Redis, the links, the instances and the faults.

use std::fs::File;
use std::io::{self, Seek, Write as _};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use futures_util::future::try_join_all;
use seawall_tests::{Deployment, Link};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, sleep_until};

use crate::clock::Clock;
use crate::faults::Saboteur;
use crate::history::{Event, History, Instance, RESIDENTS, seat_of};
use crate::origin::Origin;
use crate::worker::Orders;

/// The history is checked in memory, and takes some hundreds of megabytes an hour.
const LONGEST: Duration = Duration::from_secs(6 * 3600);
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

/// What the instances and the faults act on.
pub(crate) struct Stage {
    pub(crate) clock: Clock,
    pub(crate) seed: u64,
    pub(crate) deployment: Deployment,
    /// For each seat, a link to each server and then to each sentinel.
    pub(crate) links: Vec<Vec<Link>>,
    pub(crate) origin: Origin,
    directory: TempDir,
}

pub(crate) async fn run(settings: &Settings, save: Option<&Path>) -> Result<History> {
    let Settings { seed, duration, topology } = *settings;
    let usable = !duration.is_zero() && duration <= LONGEST;
    ensure!(usable, "--duration must be above zero and at most six hours");
    let directory = TempDir::with_prefix("seawall-soak-")?;
    let path = save.map_or_else(|| directory.path().join("history"), Path::to_owned);
    let mut history = File::create(&path).with_context(|| format!("cannot create {path:?}"))?;
    let title = format!("{topology:?}, seed {seed}, {}", humantime::format_duration(duration));
    eprintln!("{title}: starting");

    let stage = Stage::set_up(topology, seed, directory).await?;
    let residents: Result<Vec<_>> = (0..RESIDENTS).map(|n| stage.start_worker(n)).collect();
    let (residents, end) = (residents?, Instant::now() + duration);
    let saboteur = Saboteur { stage: &stage, end };
    let (faults, newcomers, ()) =
        tokio::try_join!(saboteur.run(), stage.pass_newcomers(end), show_progress(&title, end))?;
    let residents = try_join_all(residents.into_iter().map(Worker::finish)).await?;

    eprintln!("{title}: checking");
    for event in [Event::Title(title)].into_iter().chain(faults.into_iter().map(Event::Fault)) {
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

impl Stage {
    async fn set_up(topology: Topology, seed: u64, directory: TempDir) -> Result<Self> {
        let topology = match topology {
            Topology::Single => seawall_tests::Topology::Single,
            Topology::Sentinel => seawall_tests::Topology::Sentinel,
            Topology::Cluster => seawall_tests::Topology::Cluster,
        };
        let deployment = Deployment::builder(topology).replicas().start().await;
        let mut links = Vec::new();
        for _ in 0..=RESIDENTS {
            let mut seat = Vec::new();
            for server in deployment.servers().iter().chain(deployment.sentinels()) {
                seat.push(Link::start(server).await);
            }
            links.push(seat);
        }
        let clock = Clock::start();
        let origin = Origin::open(&directory.path().join("origin"), clock)?;
        Ok(Self { clock, seed, deployment, links, origin, directory })
    }

    /// Starts one short-lived instance after another, and returns their histories.
    async fn pass_newcomers(&self, end: Instant) -> Result<File> {
        let mut histories = tempfile::tempfile()?;
        for instance in (RESIDENTS..).take_while(|_| Instant::now() < end) {
            let worker = self.start_worker(instance)?;
            sleep_until(end.min(Instant::now() + NEWCOMER_STAYS)).await;
            let mut history = worker.finish().await?;
            history.rewind()?;
            io::copy(&mut history, &mut histories)?;
        }
        Ok(histories)
    }

    fn start_worker(&self, instance: Instance) -> Result<Worker> {
        let servers = self.deployment.servers();
        let servers = servers.iter().chain(self.deployment.sentinels());
        let links = servers.zip(&self.links[seat_of(instance) as usize]);
        let orders = Orders {
            instance,
            seed: self.seed,
            clock: self.clock,
            origin: self.directory.path().join("origin"),
            url: self.deployment.url(),
            links: links.map(|(server, link)| (server.address(), link.address())).collect(),
        };
        let history = tempfile::tempfile()?;
        let process = Command::new(std::env::current_exe()?)
            .args(["--worker", &serde_json::to_string(&orders)?])
            .stdin(Stdio::piped())
            .stdout(history.try_clone()?)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start an instance")?;
        Ok(Worker { instance, process, history })
    }
}

struct Worker {
    instance: Instance,
    process: Child,
    history: File,
}

impl Worker {
    async fn finish(mut self) -> Result<File> {
        drop(self.process.stdin.take());
        let patience = Duration::from_secs(180);
        let status = tokio::time::timeout(patience, self.process.wait()).await;
        let status = status.with_context(|| format!("instance {} hangs", self.instance))??;
        ensure!(status.success(), "instance {} failed ({status})", self.instance);
        Ok(self.history)
    }
}
