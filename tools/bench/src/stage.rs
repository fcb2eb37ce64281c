//! A runtime and a server for one measurement.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use peers::{Instance, Setup};
use seawall_tests::Server;
use tokio::runtime::{Builder, Runtime};

use crate::contestant::Contestant;

/// Added to each round trip where they are counted. It is far above everything else in a call.
pub(crate) const LATENCY: Duration = Duration::from_millis(40);

/// Dropping it ends the contestants' background tasks and then the server.
pub(crate) struct Stage {
    pub(crate) runtime: Runtime,
    pub(crate) server: Server,
}

impl Stage {
    /// With a worker for each core, as in a service.
    pub(crate) fn new() -> Result<Self> {
        Self::on(Builder::new_multi_thread())
    }

    /// With every task on the calling thread, and only during [`run`](Self::run).
    pub(crate) fn on_one_thread() -> Result<Self> {
        Self::on(Builder::new_current_thread())
    }

    fn on(mut builder: Builder) -> Result<Self> {
        let runtime = builder.enable_all().build()?;
        let server = runtime.block_on(Server::start());
        Ok(Self { runtime, server })
    }

    pub(crate) fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    /// Also returns by how many bytes the heap grew. Only the calling thread is counted.
    pub(crate) fn weigh<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, f64)> {
        let mut outcome = None;
        let growth = allocation_counter::measure(|| outcome = Some(self.run(work))).bytes_current;
        Ok((outcome.expect("the closure ran")?, growth as f64))
    }

    pub(crate) fn setup(&self) -> Setup {
        Setup::new(self.server.url())
    }

    /// One instance of each contestant.
    pub(crate) fn open(
        &self,
        contestants: &[Contestant],
        setup: &Setup,
    ) -> Result<Vec<(Contestant, Instance)>> {
        let open = |contestant: &Contestant| Ok((*contestant, self.run(contestant.open(setup))?));
        contestants.iter().map(open).collect()
    }

    /// A number from `INFO`.
    pub(crate) fn info(&self, field: &str) -> Result<f64> {
        let text = self.run(self.server.info(field));
        Ok(text.with_context(|| format!("Redis does not report {field}"))?.parse()?)
    }
}

/// How long the work takes, in seconds.
pub(crate) async fn seconds<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let began = Instant::now();
    work.await?;
    Ok(began.elapsed().as_secs_f64())
}

/// How many round trips in a row the work waits for, over a link with [`LATENCY`].
pub(crate) async fn round_trips<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    Ok((seconds(work).await? / LATENCY.as_secs_f64()).floor())
}
