//! What a breaker remembers: recent calls, and which subjects they failed on.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use failsafe::FailurePolicy;
use tokio::time::Instant;

use crate::BreakerSettings;

/// Calls leave the window in this many steps.
const BUCKETS: u32 = 20;
const MAX_SUBJECTS: usize = 4_096;

/// Counts calls in a sliding window. failsafe's own policy weighs them by time, so that one failure
/// after a quiet spell opens it and a burst of thousands does not.
#[derive(Debug)]
pub(crate) struct FailureWindow {
    settings: BreakerSettings,
    buckets: VecDeque<Bucket>,
}

#[derive(Debug)]
struct Bucket {
    start: Instant,
    calls: u64,
    failures: u64,
}

impl FailureWindow {
    pub(crate) fn new(settings: BreakerSettings) -> Self {
        Self { settings, buckets: VecDeque::new() }
    }

    fn record(&mut self, failed: bool) {
        let (now, window) = (Instant::now(), self.settings.window);
        let failures = u64::from(failed);
        while self.buckets.pop_front_if(|oldest| now - oldest.start >= window).is_some() {}
        match self.buckets.back_mut() {
            Some(newest) if now - newest.start <= window / BUCKETS => {
                newest.calls += 1;
                newest.failures += failures;
            }
            _ => self.buckets.push_back(Bucket { start: now, calls: 1, failures }),
        }
    }
}

impl FailurePolicy for FailureWindow {
    fn record_success(&mut self) {
        self.record(false);
    }

    fn mark_dead_on_failure(&mut self) -> Option<Duration> {
        self.record(true);
        let calls: u64 = self.buckets.iter().map(|bucket| bucket.calls).sum();
        let failures: u64 = self.buckets.iter().map(|bucket| bucket.failures).sum();
        let dead = calls >= u64::from(self.settings.min_calls)
            && failures as f64 / calls as f64 >= self.settings.threshold;
        // failsafe would time the pause on the std clock, so the breaker times it instead.
        dead.then_some(Duration::ZERO)
    }

    fn revived(&mut self) {
        self.buckets.clear();
    }
}

/// The subjects whose failure the window already holds. When full, it forgets the oldest.
#[derive(Debug, Default)]
pub(crate) struct FailedSubjects {
    subjects: HashSet<u64>,
    oldest_first: VecDeque<(Instant, u64)>,
}

impl FailedSubjects {
    /// Notes a failure, and says whether it is the subject's first within `window`.
    pub(crate) fn insert(&mut self, subject: u64, window: Duration) -> bool {
        let now = Instant::now();
        while self.oldest_first.front().is_some_and(|&(at, _)| now - at >= window) {
            self.forget_oldest();
        }
        if !self.subjects.insert(subject) {
            return false;
        }
        if self.oldest_first.len() == MAX_SUBJECTS {
            self.forget_oldest();
        }
        self.oldest_first.push_back((now, subject));
        true
    }

    fn forget_oldest(&mut self) {
        if let Some((_, subject)) = self.oldest_first.pop_front() {
            self.subjects.remove(&subject);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_set_forgets_its_oldest_subject() {
        let mut failed = FailedSubjects::default();
        let newest = 2 * MAX_SUBJECTS as u64;
        assert!((0..=newest).all(|subject| failed.insert(subject, Duration::MAX)));
        assert_eq!(failed.subjects.len(), MAX_SUBJECTS);
        assert!(!failed.insert(newest, Duration::MAX));
        assert!(failed.insert(0, Duration::MAX));
    }
}
