//! Whether a client is in use. One without Redis stops its upkeep while it is not.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::timers::Timer;

pub(crate) struct Activity {
    has_been_used: AtomicBool,
    is_asleep: AtomicBool,
    upkeep: Timer,
}

impl Activity {
    pub(super) fn new(upkeep: Timer) -> Self {
        Self { has_been_used: AtomicBool::new(false), is_asleep: AtomicBool::new(false), upkeep }
    }

    /// Something has happened that the upkeep must follow: a miss, a sampled hit or a write.
    pub(crate) fn note(&self) {
        if !self.has_been_used.load(SeqCst) {
            self.has_been_used.store(true, SeqCst);
            if self.is_asleep.swap(false, SeqCst) {
                self.upkeep.wake();
            }
        }
    }

    /// Whether there was any use since the last call.
    pub(crate) fn take(&self) -> bool {
        self.is_asleep.store(false, SeqCst);
        self.has_been_used.swap(false, SeqCst)
    }

    /// The next use is to wake the upkeep. So does one that has come since [`take`](Self::take).
    pub(crate) fn fall_asleep(&self) {
        self.is_asleep.store(true, SeqCst);
        if self.has_been_used.load(SeqCst) {
            self.upkeep.wake();
        }
    }

    /// The timer that it wakes.
    pub(crate) fn upkeep(&self) -> &Timer {
        &self.upkeep
    }
}
