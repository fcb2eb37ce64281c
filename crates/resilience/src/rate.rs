//! Token buckets: governor's limiter, on tokio's clock.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use tokio::time::Instant;

use crate::deadline::FOREVER;

/// How much unused rate a smooth limit saves up.
const SMOOTH_BURST: Duration = Duration::from_millis(100);

/// A number of calls in a span of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    /// The calls allowed in each span.
    pub calls: NonZeroU32,
    /// The length of the span. More than 30 years counts as 30 years.
    pub per: Duration,
}

impl Rate {
    /// The time between two tokens: at least a nanosecond.
    pub(crate) fn interval(self) -> Duration {
        (self.per.min(FOREVER) / self.calls.get()).max(Duration::from_nanos(1))
    }
}

/// A rate limit that answers at once.
#[derive(Debug)]
pub struct Throttle {
    limiter: RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<Duration>>,
}

impl Throttle {
    /// A limit that admits up to `rate.calls` in a burst, and refills at `rate`.
    pub fn new(rate: Rate) -> Self {
        Self::with_burst(rate, rate.calls)
    }

    /// A limit whose burst is a tenth of a second's worth, and at least one call. With a full
    /// burst, the first second would admit twice the rate.
    pub(crate) fn smooth(rate: Rate) -> Self {
        let burst = SMOOTH_BURST.as_nanos() / rate.interval().as_nanos();
        let burst = u32::try_from(burst).unwrap_or(u32::MAX);
        Self::with_burst(rate, NonZeroU32::new(burst).unwrap_or(NonZeroU32::MIN))
    }

    fn with_burst(rate: Rate, burst: NonZeroU32) -> Self {
        let quota = Quota::with_period(rate.interval()).expect("an interval is never zero");
        let clock = TokioClock { start: Instant::now() };
        Self { limiter: RateLimiter::direct_with_clock(quota.allow_burst(burst), clock) }
    }

    /// Counts one call if the rate allows it. A refused call costs nothing.
    pub fn admit(&self) -> bool {
        self.take_token().is_ok()
    }

    /// Takes a token, or says when the next one comes.
    pub(crate) fn take_token(&self) -> Result<(), Instant> {
        self.limiter.check().map_err(|early| self.limiter.clock().start + early.earliest_possible())
    }
}

#[derive(Debug)]
struct TokioClock {
    start: Instant,
}

impl Clock for TokioClock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.start.elapsed()
    }
}
