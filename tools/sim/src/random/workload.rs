//! The two kinds of random run.

use std::time::Duration;

/// The simulated time before the first fault.
pub(super) const CALM: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Workload {
    /// Few keys, and every kind of fault.
    Races,
    /// Also a flood of writes, bursts of reads and a key that stays hot, all in proportion to `size`.
    Surges { size: u64 },
}

impl Workload {
    /// The last two seeds of every six have surges, and the last two of every 60 large ones.
    pub(super) fn of(seed: u64) -> Self {
        match seed.wrapping_add(1) {
            next if next % 60 < 2 => Self::Surges { size: 10 },
            next if next % 6 < 2 => Self::Surges { size: 1 },
            _ => Self::Races,
        }
    }

    /// The simulated time until the last fault is mended. The instances then recover.
    pub(super) fn length(self) -> Duration {
        Duration::from_secs(if self == Self::Races { 15 } else { 9 })
    }
}
