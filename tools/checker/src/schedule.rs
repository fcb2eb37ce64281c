//! When faults begin and end.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::time::{Instant, sleep_until};

use crate::history::{Fault, FaultKind};

/// The time in which faults may begin. A fault that is under way at its end is mended then.
#[derive(Clone, Copy)]
pub struct Schedule {
    end: Instant,
}

impl Schedule {
    /// From now until `end`.
    pub fn until(end: Instant) -> Self {
        Self { end }
    }

    /// Whether its end has come.
    pub fn is_over(self) -> bool {
        Instant::now() >= self.end
    }

    /// Waits for a random time within the range, or until the end.
    pub async fn wait(self, rng: &mut Rng, milliseconds: Range<u64>) {
        let wait = Duration::from_millis(rng.u64(milliseconds));
        sleep_until(self.end.min(Instant::now() + wait)).await;
    }

    /// Inflicts one fault after another, with a `pause` in milliseconds before each. It goes
    /// through the kinds in a new order each time, so that even a short run has several.
    pub async fn deal(
        self,
        kinds: &[FaultKind],
        mut rng: Rng,
        pause: Range<u64>,
        inflict: impl AsyncFn(FaultKind, &mut Rng) -> Result<Vec<Fault>>,
    ) -> Result<Vec<Fault>> {
        let (mut kinds, mut faults) = (kinds.to_vec(), Vec::new());
        loop {
            rng.shuffle(&mut kinds);
            for kind in &kinds {
                self.wait(&mut rng, pause.clone()).await;
                if self.is_over() {
                    return Ok(faults);
                }
                faults.extend(inflict(*kind, &mut rng.fork()).await?);
            }
        }
    }
}
