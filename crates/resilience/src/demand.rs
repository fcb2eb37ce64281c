//! How many slots a guard has used and wanted of late.

use tokio::time::Instant;

/// What a guard's calls have done since it was last asked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    /// The slots that are taken now.
    pub running: usize,
    /// The calls that wait now.
    pub waiting: usize,
    /// The slots that were taken, on average.
    pub mean_running: f64,
    /// The same, with the calls that waited.
    pub mean: f64,
    /// The most that were running or waiting at once.
    pub peak: usize,
}

#[derive(Debug)]
pub(crate) struct DemandMeter {
    began: Instant,
    changed: Instant,
    /// Its means are still sums, over seconds.
    sums: Demand,
}

impl DemandMeter {
    pub(crate) fn new() -> Self {
        Self { began: Instant::now(), changed: Instant::now(), sums: Demand::default() }
    }

    pub(crate) fn note(&mut self, running: usize, waiting: usize) {
        let (now, sums) = (Instant::now(), &mut self.sums);
        let seconds = (now - std::mem::replace(&mut self.changed, now)).as_secs_f64();
        sums.mean_running += sums.running as f64 * seconds;
        sums.mean += (sums.running + sums.waiting) as f64 * seconds;
        (sums.running, sums.waiting, sums.peak) =
            (running, waiting, sums.peak.max(running + waiting));
    }

    pub(crate) fn take(&mut self, running: usize, waiting: usize) -> Demand {
        self.note(running, waiting);
        let Self { began, changed, sums } = std::mem::replace(self, Self::new());
        self.note(running, waiting);
        let seconds = (changed - began).as_secs_f64().max(f64::EPSILON);
        Demand { mean_running: sums.mean_running / seconds, mean: sums.mean / seconds, ..sums }
    }
}
