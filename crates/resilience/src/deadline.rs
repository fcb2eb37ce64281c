//! Deadlines that cannot overflow.

use std::time::Duration;

use tokio::time::Instant;

/// Longer than any process runs, and short enough for every platform's clock and for governor's.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// The instant `wait` from now. A wait of more than 30 years counts as 30 years.
pub fn deadline_after(wait: Duration) -> Instant {
    Instant::now() + wait.min(FOREVER)
}
