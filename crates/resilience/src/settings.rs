//! The settings of a guard and of its breaker.

use std::num::NonZeroUsize;
use std::time::Duration;

use crate::Rate;

/// The limits of a [`Guard`](crate::Guard).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GuardSettings {
    /// How many calls may run at once.
    pub max_concurrent: NonZeroUsize,
    /// How many calls may wait. In a full queue a caller replaces the newest background call, or under
    /// overload the oldest caller.
    pub max_waiters: usize,
    /// How often calls may start, with a burst of a tenth of a second's worth, and at least one.
    pub rate: Option<Rate>,
    /// When to stop calling a service that fails.
    pub breaker: Option<BreakerSettings>,
    /// Fewer calls run at once while they take longer than this.
    pub target_latency: Option<Duration>,
}

impl GuardSettings {
    /// A limit on calls at once, with its queue, and nothing else.
    pub fn only_limit(max_concurrent: NonZeroUsize, max_waiters: usize) -> Self {
        Self { max_concurrent, max_waiters, rate: None, breaker: None, target_latency: None }
    }
}

/// When a breaker opens, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BreakerSettings {
    /// The service is suspected if at least this share of the window's calls failed. Default: 0.5.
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
