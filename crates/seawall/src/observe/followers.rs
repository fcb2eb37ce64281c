//! What an instance knows of the processes that follow a database's log for it.

use std::collections::BTreeMap;

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::health::FollowerHealth;
use crate::backend::{FollowerNotes, Report};
use crate::bus::BusLink;

const MAX_FOLLOWERS: usize = 64;

/// The latest report of each slot, and when it was read.
#[derive(Default)]
pub(crate) struct KnownFollowers(Mutex<BTreeMap<String, (Report, Instant)>>);

impl KnownFollowers {
    pub(crate) fn on_bus(bus: &BusLink) -> Self {
        let known = Self::default();
        known.update(FollowerNotes::reports(&bus.notes()));
        known
    }

    /// A follower that Redis no longer lists is kept: a flush must not hide that it is dead.
    pub(crate) fn update(&self, reports: Vec<(String, Option<Report>)>) {
        let mut known = self.0.lock();
        for (slot, report) in reports {
            known.remove(&slot);
            if let Some(report) = report.filter(|_| known.len() < MAX_FOLLOWERS) {
                known.insert(slot, (report, Instant::now()));
            }
        }
    }

    pub(crate) fn health(&self) -> Vec<FollowerHealth> {
        let health = |(slot, (report, read_at)): (&String, &(Report, Instant))| {
            let heartbeat_age = report.heartbeat_age + read_at.elapsed();
            let late = (heartbeat_age > report.late_after).then(|| {
                let age = humantime::format_duration(Duration::from_secs(heartbeat_age.as_secs()));
                format!("it is late: the commits of the last {age} may not be invalidated")
            });
            FollowerHealth {
                slot: slot.clone(),
                heartbeat_age,
                lag: report.lag,
                retained_wal_bytes: report.retained_bytes,
                clears: report.clears,
                problem: late
                    .into_iter()
                    .chain(report.problem.clone())
                    .reduce(|late, why| format!("{late}: {why}")),
            }
        };
        self.0.lock().iter().map(health).collect()
    }
}
