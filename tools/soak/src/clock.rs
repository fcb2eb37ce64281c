//! One clock for all the processes of a run.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use seawall_checker::time::{Span, Time};
use serde::{Deserialize, Serialize};

/// The system's monotonic clock, whose readings, unlike an `Instant`, can pass between processes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Clock {
    start: Duration,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self { start: system_time() }
    }

    pub(crate) fn now(self) -> Time {
        Time::at(system_time() - self.start)
    }

    pub(crate) fn span_from(self, start: Time) -> Span {
        Span { start, end: self.now() }
    }
}

fn system_time() -> Duration {
    let now = clock_gettime(ClockId::Monotonic);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}
