//! Moments and spans of a run.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

const ORDER_BITS: u32 = 24;
const LAST_IN_ORDER: u64 = (1 << ORDER_BITS) - 1;

/// Microseconds since the run began, for up to twelve days.
///
/// A simulated clock stands still while many things happen, so a time also has an order within its
/// microsecond. The order counts in comparisons, and not in durations.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Time(u64);

impl Time {
    /// When the run began.
    pub const START: Self = Self(0);
    /// Later than every other time.
    pub const NEVER: Self = Self(u64::MAX);

    /// The first time in the microsecond that is `elapsed` into the run.
    pub fn at(elapsed: Duration) -> Self {
        Self((elapsed.as_micros() as u64).saturating_mul(1 << ORDER_BITS))
    }

    /// The next time in order.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros((self.0 >> ORDER_BITS).saturating_sub(earlier.0 >> ORDER_BITS))
    }

    fn first_in_order(self) -> Self {
        Self(self.0 & !LAST_IN_ORDER)
    }

    fn last_in_order(self) -> Self {
        Self(self.0 | LAST_IN_ORDER)
    }
}

/// The last time in its microsecond, so that a bound includes all that happens when it is reached.
impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(Self::at(duration).0)).last_in_order()
    }
}

/// The first time in its microsecond.
impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(Self::at(duration).0)).first_in_order()
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:.4}", self.since(Self::START).as_secs_f64()))
    }
}

/// When something began and ended.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Span {
    /// Read before it began.
    pub start: Time,
    /// Read after it ended.
    pub end: Time,
}

impl Span {
    /// How long it took.
    pub fn length(self) -> Duration {
        self.end.since(self.start)
    }

    /// Whether the two have a moment in common.
    pub fn overlaps(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }
}
