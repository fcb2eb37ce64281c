//! The settings of a guard and of its breaker.

use std::num::NonZeroUsize;
use std::time::Duration;

use crate::Rate;

/// The limits of a [`Guard`](crate::Guard).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GuardSettings {
    /// How many calls may run at once.
    pub max_concurrent: NonZeroUsize,
    /// How many calls may wait. In a full queue a caller replaces the newest background call.
    pub max_waiters: usize,
    /// How often calls may start, with a burst of a tenth of a second's worth, and at least one.
    pub rate: Option<Rate>,
    /// When to stop calling a service that fails.
    pub breaker: Option<BreakerSettings>,
    /// Fewer calls run at once while they take longer than this.
    pub target_latency: Option<Duration>,
}

/// When a breaker opens, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BreakerSettings {
    /// A failure opens the breaker if at least this share of the window's calls failed. Default: 0.5.
    pub threshold: f64,
    /// The breaker stays closed while the window holds fewer calls than this. Default: 20.
    pub min_calls: u32,
    /// How far back calls count. Default: 10 s.
    pub window: Duration,
    /// How long an open breaker refuses before it lets one probe through. Default: 2 s.
    pub open_for: Duration,
}

impl Default for BreakerSettings {
    fn default() -> Self {
        Self {
            threshold: 0.5,
            min_calls: 20,
            window: Duration::from_secs(10),
            open_for: Duration::from_secs(2),
        }
    }
}
