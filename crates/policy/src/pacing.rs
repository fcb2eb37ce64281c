//! How long to wait before asking again.

use std::time::Duration;

/// The pause between two looks at another instance's lease. It grows with the time waited, so it
/// adds about a sixteenth to any load while a long one is polled only twenty times a second.
pub fn poll_delay(waited: Duration) -> Duration {
    (waited / 16).clamp(Duration::from_millis(2), Duration::from_millis(50))
}

/// How long a key is left alone after `failures` failed loads in a
/// row: about 100 ms at first, doubling up to 2 s. `sample` is uniform in `0..1`.
pub fn retry_delay(failures: u32, sample: f64) -> Duration {
    let ceiling = Duration::from_millis(50 << failures.min(6)).min(Duration::from_secs(2));
    ceiling.mul_f64(1.0 - sample / 4.0)
}

/// How long until the next whole `period`, when `elapsed` has passed since they began to be counted.
/// Periodic work that is timed so falls due together, and an idle process wakes once for all of it.
pub fn until_next_tick(elapsed: Duration, period: Duration) -> Duration {
    period - Duration::from_nanos((elapsed.as_nanos() % period.as_nanos()) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tick_that_has_just_come_is_not_the_next() {
        let millis = Duration::from_millis;
        assert_eq!(until_next_tick(millis(1_000), millis(500)), millis(500));
        assert_eq!(until_next_tick(millis(1_499), millis(500)), millis(1));
    }

    #[test]
    fn delays_grow_to_their_ceilings() {
        assert_eq!(poll_delay(Duration::ZERO), Duration::from_millis(2));
        assert_eq!(poll_delay(Duration::from_millis(160)), Duration::from_millis(10));
        assert_eq!(poll_delay(Duration::MAX), Duration::from_millis(50));
        assert_eq!(retry_delay(1, 0.0), Duration::from_millis(100));
        assert_eq!(retry_delay(u32::MAX, 1.0), Duration::from_millis(1500));
    }
}
