//! The two kinds of random run.

use std::time::Duration;

/// The simulated time before the first fault.
pub(super) const CALM: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Workload {
    /// Few keys, and every kind of fault.
    Races { has_short_log: bool },
    /// Also a flood of writes, bursts of reads and a key that stays hot, all in proportion to `size`.
    Surges { size: u64 },
}

impl Workload {
    /// Of every six seeds, the middle two have a short log and the last two have surges. The last
    /// two of every 60 have large ones.
    pub(super) fn of(seed: u64) -> Self {
        match seed.wrapping_add(1) {
            next if next % 60 < 2 => Self::Surges { size: 10 },
            next if next % 6 < 2 => Self::Surges { size: 1 },
            next => Self::Races { has_short_log: next % 6 >= 4 },
        }
    }

    /// The simulated time until the last fault is mended. The instances then recover.
    pub(super) fn length(self) -> Duration {
        Duration::from_secs(if matches!(self, Self::Races { .. }) { 15 } else { 9 })
    }

    /// Whether one instance is far from Redis throughout, so that it is slow to hear and to replay.
    pub(super) fn has_far_instance(self) -> bool {
        matches!(self, Self::Races { .. })
    }

    /// No run is long enough for the real sweep. Like the real one, this
    /// outlasts two raises of the watermarks, which come at most once a second.
    pub(super) fn sweep_after(self) -> Option<Duration> {
        (self == Self::Races { has_short_log: true }).then_some(Duration::from_millis(2500))
    }

    /// With a short log, half of the snapshots are older than its lines.
    pub(super) fn oldest_snapshot_ms(self) -> u64 {
        self.sweep_after().map_or(3000, |kept| 2 * kept.as_millis() as u64)
    }

    /// No run is long enough to fill a list of tags of the real length.
    pub(super) fn tag_log_length(self) -> Option<u64> {
        (self == Self::Races { has_short_log: true }).then_some(32)
    }
}
