//! What a breaker remembers: recent calls, and which subjects they failed on.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::{BreakerSettings, Verdict};

/// Calls leave the window in this many steps.
const BUCKETS: u32 = 20;
const MAX_SUBJECTS: usize = 4_096;

/// Counts calls in a sliding window. failsafe's own policy weighs them by time, so that one failure
/// after a quiet spell opens it and a burst of thousands does not.
#[derive(Debug)]
pub(crate) struct FailureWindow {
    settings: BreakerSettings,
    buckets: VecDeque<(Instant, Counts)>,
    /// The calls since the last success. They count by themselves too, or a busy service that dies
    /// would have to fail as often as it had succeeded.
    streak: Counts,
}

#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    calls: u64,
    failures: u64,
    /// They are among the failures.
    timeouts: u64,
}

impl Counts {
    fn add(&mut self, verdict: Verdict) {
        self.calls += 1;
        self.failures += u64::from(verdict != Verdict::Succeeded);
        self.timeouts += u64::from(verdict == Verdict::TimedOut);
    }
}

impl FailureWindow {
    pub(crate) fn new(settings: BreakerSettings) -> Self {
        Self { settings, buckets: VecDeque::new(), streak: Counts::default() }
    }

    pub(crate) fn record(&mut self, verdict: Verdict) {
        let (now, window) = (Instant::now(), self.settings.window);
        while self.buckets.pop_front_if(|(start, _)| now - *start >= window).is_some() {}
        if self.buckets.back().is_none_or(|(start, _)| now - *start > window / BUCKETS) {
            self.buckets.push_back((now, Counts::default()));
        }
        self.buckets.back_mut().into_iter().for_each(|(_, newest)| newest.add(verdict));
        match verdict {
            Verdict::Succeeded => self.streak = Counts::default(),
            _ => self.streak.add(verdict),
        }
    }

    /// The failures since the last success.
    pub(crate) fn streak(&self) -> u64 {
        self.streak.calls
    }

    pub(crate) fn has_too_many_failures(&self) -> bool {
        self.has_too_many(|counts| counts.failures)
    }

    pub(crate) fn has_too_many_timeouts(&self) -> bool {
        self.has_too_many(|counts| counts.timeouts)
    }

    fn has_too_many(&self, bad: fn(&Counts) -> u64) -> bool {
        let sum =
            |count: fn(&Counts) -> u64| self.buckets.iter().map(|(_, it)| count(it)).sum::<u64>();
        let are_too_many = |bad: u64, calls: u64| {
            calls >= self.settings.min_calls.into()
                && bad as f64 / calls as f64 >= self.settings.threshold
        };
        // A streak that is longer than the window adds nothing to it.
        are_too_many(sum(bad), sum(|counts| counts.calls))
            || self.streak.calls <= sum(|counts| counts.failures)
                && are_too_many(bad(&self.streak), self.streak.calls)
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
