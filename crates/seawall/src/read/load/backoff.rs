//! The keys that have failed, or that another instance is refreshing, and are left alone for now.

use std::time::Duration;

use parking_lot::Mutex;
use seawall_policy::{Moment, retry_delay};

use crate::Error;

const SLOTS: usize = 1024;
/// After so many failures in a row, a key is not likely to load at its next try either.
const KEEPS_FAILING: u32 = 3;
/// How long a key is left to the instance that is refreshing it.
const LEAVE_TO_HOLDER: Duration = Duration::from_millis(20);

struct Pause {
    hash: u64,
    until: Moment,
    failures: u32,
    error: Option<Error>,
}

/// Keys that share a slot replace each other. When that many fail, the breaker protects the origin.
pub(in crate::read) struct Backoff(Box<[Mutex<Option<Pause>>]>);

impl Default for Backoff {
    fn default() -> Self {
        Self((0..SLOTS).map(|_| Mutex::default()).collect())
    }
}

impl Backoff {
    pub(super) fn failed(&self, hash: u64, now: Moment, error: &Error) {
        let mut slot = self.slot(hash).lock();
        let failures = slot.as_ref().filter(|it| it.hash == hash).map_or(0, |it| it.failures) + 1;
        let until = now + retry_delay(failures, fastrand::f64());
        // A rejection may concern only the caller whose loader met it.
        let error = error.allows_backup().then(|| error.clone());
        *slot = Some(Pause { hash, until, failures: failures.min(16), error });
    }

    pub(super) fn succeeded(&self, hash: u64) {
        self.slot(hash).lock().take_if(|pause| pause.hash == hash);
    }

    pub(in crate::read) fn leave_to_holder(&self, hash: u64, now: Moment) {
        let mut slot = self.slot(hash).lock();
        if slot.as_ref().is_none_or(|pause| pause.until <= now) {
            let failures = slot.as_ref().filter(|it| it.hash == hash).map_or(0, |it| it.failures);
            *slot = Some(Pause { hash, until: now + LEAVE_TO_HOLDER, failures, error: None });
        }
    }

    pub(in crate::read) fn is_waiting(&self, hash: u64, now: Moment) -> bool {
        self.slot(hash).lock().as_ref().is_some_and(|it| it.hash == hash && now < it.until)
    }

    /// The error of a key in its pause, and whether it keeps failing.
    pub(super) fn recent_failure(&self, hash: u64, now: Moment) -> Option<(Error, bool)> {
        let slot = self.slot(hash).lock();
        let pause = slot.as_ref().filter(|it| it.hash == hash && now < it.until)?;
        Some((pause.error.clone()?, pause.failures >= KEEPS_FAILING))
    }

    fn slot(&self, hash: u64) -> &Mutex<Option<Pause>> {
        &self.0[hash as usize % SLOTS]
    }
}
