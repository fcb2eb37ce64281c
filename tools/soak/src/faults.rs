//! Breaks things, and mends them again. Faults of the servers and faults of the links follow two
//! schedules, so they meet in every combination.

mod links;
mod servers;

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::time::{Instant, sleep_until};

use crate::history::{Fault, FaultKind};
use crate::run::Stage;

pub(crate) struct Saboteur<'a> {
    pub(crate) stage: &'a Stage,
    /// No fault begins after this, and those under way are mended.
    pub(crate) end: Instant,
}

impl Saboteur<'_> {
    pub(crate) async fn run(&self) -> Result<Vec<Fault>> {
        let mut rng = Rng::with_seed(self.stage.seed);
        let (servers, links) = tokio::try_join!(
            self.deal(self.server_faults(), rng.fork(), 3000..10_000, Self::break_server),
            self.deal(links::FAULTS, rng.fork(), 300..2500, Self::break_links),
        )?;
        Ok([servers, links].concat())
    }

    /// Goes through the kinds in a new order each time, so that even a short run has several.
    async fn deal(
        &self,
        kinds: &[FaultKind],
        mut rng: Rng,
        pause: Range<u64>,
        inflict: impl AsyncFn(&Self, FaultKind, &mut Rng) -> Result<Vec<Fault>>,
    ) -> Result<Vec<Fault>> {
        let (mut kinds, mut faults) = (kinds.to_vec(), Vec::new());
        loop {
            rng.shuffle(&mut kinds);
            for kind in &kinds {
                self.wait(&mut rng, pause.clone()).await;
                if Instant::now() >= self.end {
                    return Ok(faults);
                }
                faults.extend(inflict(self, *kind, &mut rng.fork()).await?);
            }
        }
    }

    async fn wait(&self, rng: &mut Rng, milliseconds: Range<u64>) {
        let wait = Duration::from_millis(rng.u64(milliseconds));
        sleep_until(self.end.min(Instant::now() + wait)).await;
    }
}
