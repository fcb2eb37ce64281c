//! The times on which all instances must agree.

use std::time::Duration;

/// How long a heartbeat earns trust, from its sending.
pub const TERM: Duration = Duration::from_millis(500);

/// How long after it was logged a write may return without its acknowledgements. By then every term
/// that began before it is over, even on a clock that runs 10% slow.
pub const LONGEST_WAIT: Duration = Duration::from_millis(550);

/// How often an instance that is serving reads sends a heartbeat.
pub const BEAT_EVERY: Duration = Duration::from_millis(100);

/// For how long after its writer has died or dropped it an intent still covers a commit.
pub const INTENT_LIFE: Duration = Duration::from_secs(10);

/// A `set` stores its value only if no other write has named it for this long.
pub const QUIET_FOR_SET: Duration = Duration::from_secs(30);

const SWEEP_AFTER: Duration = Duration::from_secs(30);

/// The log's numbers are at least this many times Redis's clock in milliseconds, so a number also
/// says about when it was given out. `scripts/log.lua` has the same figure.
const NUMBERS_PER_MS: u64 = 64;

/// How far the log's numbers move in this time.
pub fn numbers_in(time: Duration) -> u64 {
    time.as_millis() as u64 * NUMBERS_PER_MS
}

/// How long a line stays in the log. A failover that loses less than a third of this voids nothing
/// but what was written.
pub fn sweep_after() -> Duration {
    #[cfg(feature = "__simulation")]
    if let Some(shorter) = SHORTER_SWEEP.get() {
        return shorter;
    }
    SWEEP_AFTER
}

#[cfg(feature = "__simulation")]
thread_local!(static SHORTER_SWEEP: std::cell::Cell<Option<Duration>> = Default::default());

/// Makes this thread's clients sweep sooner, so that a short simulated run has sweeps in it.
#[cfg(feature = "__simulation")]
pub fn shorten_sweep(after: Duration) {
    SHORTER_SWEEP.set(Some(after));
}
