//! Whether a keyspace's loads take less time than a task of their own would add.
//!
//! Such a load is begun in its flight's task, and gets another only if it has to wait. It never runs
//! in a caller's task, where it would see that caller's task-locals, and where no deadline could end
//! the read if it blocked its thread.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const INSTANT: Duration = Duration::from_micros(100);
const STREAK: u8 = 16;

/// How many of the latest loads in a row were instant, up to [`STREAK`].
#[derive(Default)]
pub(super) struct Pace(AtomicU8);

impl Pace {
    pub(super) fn note(&self, took: Duration) {
        let streak = self.0.load(Relaxed);
        let next = if took < INSTANT { STREAK.min(streak + 1) } else { 0 };
        if next != streak {
            self.0.store(next, Relaxed);
        }
    }

    pub(super) fn is_instant(&self) -> bool {
        self.0.load(Relaxed) == STREAK
    }
}
