//! The instances of a run, each a process, and their histories.

use std::fs::File;
use std::io::{self, Seek};
use std::process::Stdio;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use seawall_checker::history::{Instance, Role};
use seawall_checker::workload::Assignment;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep_until, timeout};

use crate::stage::{RESIDENTS, Stage};
use crate::worker::Orders;

const NEWCOMER_STAYS: Duration = Duration::from_secs(4);
const ENDS_WITHIN: Duration = Duration::from_secs(180);

pub(crate) struct Fleet<'a> {
    stage: &'a Stage,
    started: AtomicU32,
    /// By the numbers of their links.
    residents: Mutex<Vec<Worker>>,
    /// Those of the instances that have ended.
    histories: Mutex<File>,
}

struct Worker {
    instance: Instance,
    process: Child,
    history: File,
}

impl<'a> Fleet<'a> {
    pub(crate) fn start(stage: &'a Stage) -> Result<Self> {
        let histories = Mutex::new(tempfile::tempfile()?);
        let fleet = Self { stage, started: 0.into(), residents: Mutex::default(), histories };
        *fleet.residents.lock() =
            (0..RESIDENTS).map(|links| fleet.start_worker(links)).collect::<Result<_>>()?;
        Ok(fleet)
    }

    /// Starts one short-lived reader after another.
    pub(crate) async fn pass_newcomers(&self, end: Instant) -> Result<()> {
        while Instant::now() < end {
            let worker = self.start_worker(RESIDENTS)?;
            sleep_until(end.min(Instant::now() + NEWCOMER_STAYS)).await;
            self.stop(worker).await?;
        }
        Ok(())
    }

    /// Ends the resident on these links without warning, and starts another in its place.
    pub(crate) async fn kill_resident(&self, links: u32) -> Result<()> {
        let successor = self.start_worker(links)?;
        let mut worker = std::mem::replace(&mut self.residents.lock()[links as usize], successor);
        worker.process.stdin.as_mut().context("its input is closed")?.write_all(b"\n").await?;
        self.stop(worker).await
    }

    /// Lets the residents recover and shut down, and returns the histories of all instances.
    pub(crate) async fn finish(self) -> Result<File> {
        let residents = std::mem::take(&mut *self.residents.lock());
        try_join_all(residents.into_iter().map(|worker| self.stop(worker))).await?;
        let mut histories = self.histories.into_inner();
        histories.rewind()?;
        Ok(histories)
    }

    fn start_worker(&self, links: u32) -> Result<Worker> {
        let role = match links {
            0 => Role::Writes,
            1..RESIDENTS => Role::ReadsAndWrites,
            _ => Role::Reads,
        };
        let (stage, instance) = (self.stage, self.started.fetch_add(1, Relaxed));
        let servers = stage.deployment.servers();
        let servers = servers.iter().chain(stage.deployment.sentinels());
        let pairs = servers.zip(&stage.links[links as usize]);
        let (plan, seed) = (stage.plan.clone(), stage.seed);
        let orders = Orders {
            assignment: Assignment { plan, seed, instance, role, links },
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
        Ok(Worker { instance, process, history })
    }

    async fn stop(&self, Worker { instance, mut process, mut history }: Worker) -> Result<()> {
        drop(process.stdin.take());
        let status = timeout(ENDS_WITHIN, process.wait()).await;
        let status = status.with_context(|| format!("instance {instance} hangs"))??;
        ensure!(status.success(), "instance {instance} failed ({status})");
        history.rewind()?;
        io::copy(&mut history, &mut *self.histories.lock())?;
        Ok(())
    }
}
