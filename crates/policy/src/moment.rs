use std::ops::{Add, Sub};
use std::time::Duration;

/// A point on one process's monotonic clock, in nanoseconds. Its arithmetic saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    /// Before every reading of the clock.
    pub const PAST: Self = Self(0);
    /// Where a clock starts: late enough that a value can have been loaded long before.
    pub const START: Self = Self(1 << 62);
    /// After every reading of the clock.
    pub const NEVER: Self = Self(u64::MAX);

    /// The time from `earlier` to this moment, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

fn nanos(span: Duration) -> u64 {
    u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(span)))
    }
}
