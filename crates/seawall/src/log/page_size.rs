//! How many bytes of lines one heartbeat may fetch.
//!
//! An instance that starts has up to 30 s of lines to fetch. On a narrow link a large page would hold up
//! the replies behind it, until the server looked frozen. So pages grow only while they come quickly.

use std::time::Duration;

const LEAST_BYTES: usize = 8 << 10;
const MOST_BYTES: usize = 512 << 10;
/// What a page may add to the quickest round trip.
const MOST_DELAY: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(super) struct PageSize {
    doublings: u32,
    quickest: Option<Duration>,
}

impl PageSize {
    pub(super) fn bytes(&self) -> usize {
        LEAST_BYTES << self.doublings
    }

    /// A heartbeat has taken this long. `was_full` if its page left lines for the next.
    pub(super) fn note_reply(&mut self, round_trip: Duration, was_full: bool) {
        let quickest = self.quickest.map_or(round_trip, |it| it.min(round_trip));
        self.quickest = Some(quickest);
        if round_trip > quickest + MOST_DELAY {
            self.doublings = self.doublings.saturating_sub(1);
        } else if was_full && self.bytes() < MOST_BYTES {
            self.doublings += 1;
        }
    }
}
