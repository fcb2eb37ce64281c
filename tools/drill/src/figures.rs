//! What a trial measured.

use std::time::Duration;

use tokio::time::Instant;

use crate::crowd::Reads;
use crate::database::Load;

#[derive(Default)]
pub(crate) struct Figures {
    /// When each query began, from the start of the trial, in order.
    pub(crate) query_times: Vec<Duration>,
    pub(crate) most_at_once: usize,
    pub(crate) reads: usize,
    pub(crate) waited: usize,
    pub(crate) errors: usize,
    pub(crate) p50: Duration,
    pub(crate) p99: Duration,
}

impl Figures {
    pub(crate) fn new(start: Instant, load: Load, mut reads: Reads) -> Self {
        reads.latencies.sort_unstable();
        Self {
            query_times: load.started.into_iter().map(|at| at - start).collect(),
            most_at_once: load.most_at_once,
            reads: reads.latencies.len(),
            waited: reads.waited,
            errors: reads.errors,
            p50: percentile(&reads.latencies, 50),
            p99: percentile(&reads.latencies, 99),
        }
    }

    pub(crate) fn queries(&self) -> usize {
        self.query_times.len()
    }

    /// The most queries in any one second, wherever it begins.
    pub(crate) fn peak_rate(&self) -> usize {
        let second_from = |&from| self.queries_in(from, Duration::from_secs(1));
        self.query_times.iter().map(second_from).max().unwrap_or(0)
    }

    pub(crate) fn queries_in(&self, from: Duration, span: Duration) -> usize {
        let before = |limit| self.query_times.partition_point(|&time| time < limit);
        before(from + span) - before(from)
    }
}

/// By nearest rank.
pub(crate) fn percentile(sorted: &[Duration], percent: usize) -> Duration {
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted[..rank].last().copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peak_is_found_across_the_turn_of_a_second() {
        let query_times = [0, 900, 950, 1_050, 1_899, 1_900].map(Duration::from_millis).to_vec();
        assert_eq!(Figures { query_times, ..Figures::default() }.peak_rate(), 4);
        assert_eq!(Figures::default().peak_rate(), 0);
    }

    #[test]
    fn a_percentile_is_a_latency_that_was_measured() {
        let sorted: Vec<_> = (1..=150).map(Duration::from_millis).collect();
        assert_eq!(percentile(&sorted, 50), Duration::from_millis(75));
        assert_eq!(percentile(&sorted, 99), Duration::from_millis(149));
        assert_eq!(percentile(&[], 99), Duration::ZERO);
    }
}
