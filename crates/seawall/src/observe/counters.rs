//! What a keyspace counts. Everything is an atomic, and is read only when someone asks.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use seawall_l1::{Hits, Usage};
use seawall_policy::Purpose;

use crate::answer::Answer;
use crate::{Error, ErrorKind, HotKey, Reads, ShadowReads, Source, Stats, Verified};

/// The reasons for which a load is refused, and their names in the metrics.
pub(super) const REFUSALS: [(ErrorKind, &str); 5] = [
    (ErrorKind::Overloaded, "overloaded"),
    (ErrorKind::QueueFull, "queue_full"),
    (ErrorKind::RateLimited, "rate_limited"),
    (ErrorKind::BreakerOpen, "breaker_open"),
    (ErrorKind::CallerLimited, "caller_limited"),
];
/// This many reads waiting for one load are a crowd.
const CROWD: u64 = 20;
const LARGE_CROWD: u64 = 100;

/// How a load ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Found,
    Absent,
    Failed,
}

/// How the verification of an entry ended, in the order of the fields of [`Verified`].
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    Matched,
    Stale,
    Raced,
    Unstable,
}

/// What the cache would have done with a read in shadow mode.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ShadowResult {
    Miss,
    Hit,
    /// A hit, with another answer than the origin's.
    Mismatch,
}

#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub(crate) fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A keyspace's counters, but for plain hits, which L1 counts per thread.
#[derive(Default)]
pub(crate) struct Counters {
    /// In the order of the fields of [`Reads`].
    reads: [Count; 8],
    /// By [`Purpose`], then by [`Ending`].
    loads: [[Count; 3]; 8],
    /// In the order of [`REFUSALS`].
    refusals: [Count; REFUSALS.len()],
    verdicts: [Count; 4],
    shadow_reads: [Count; 3],
    /// Loads that a crowd waited for, and the reads in those crowds.
    pub(super) crowds: Count,
    pub(super) crowded_reads: Count,
    pub(super) large_crowds: Count,
    pub(crate) shared_reads: Count,
    unchecked_reads: Count,
    pub(crate) uncacheable_loads: Count,
    pub(crate) lease_waits: Count,
    pub(crate) refused_commits: Count,
    pub(crate) decode_failures: Count,
    pub(crate) filter_misses: Count,
    pub(crate) tag_log_misses: Count,
}

impl Counters {
    pub(crate) fn count_read(&self, result: &Result<Answer, Error>) {
        let [.., errors] = &self.reads;
        result.as_ref().map_or_else(|_| errors.add(), |answer| self.count_answer(answer));
    }

    pub(crate) fn count_answer(&self, answer: &Answer) {
        let [l1, l2, origin, stale, absent, filter, fallback, _] = &self.reads;
        let count = match answer {
            Answer { source: Source::Origin, .. } => origin,
            Answer { source: Source::Filter, .. } => filter,
            Answer { source: Source::Fallback, .. } => fallback,
            Answer { value: None, .. } => absent,
            Answer { stale: true, .. } => stale,
            Answer { source: Source::L1, .. } => l1,
            Answer { source: Source::L2, .. } => l2,
        };
        count.add();
        if answer.is_unchecked {
            self.unchecked_reads.add();
        }
    }

    pub(crate) fn count_verdict(&self, verdict: Verdict) {
        self.verdicts[verdict as usize].add();
    }

    pub(crate) fn count_shadow_read(&self, result: ShadowResult) {
        self.shadow_reads[result as usize].add();
    }

    /// A flight that needed a load has ended, and so many reads had joined it.
    pub(crate) fn count_waiters(&self, reads: u64) {
        if reads >= CROWD {
            self.crowds.add();
            self.crowded_reads.0.fetch_add(reads, Relaxed);
        }
        if reads >= LARGE_CROWD {
            self.large_crowds.add();
        }
    }

    pub(crate) fn loads(&self, purpose: Purpose, ending: Ending) -> &Count {
        &self.loads[purpose as usize][ending as usize]
    }

    pub(crate) fn refusals(&self, reason: ErrorKind) -> &Count {
        &self.refusals[REFUSALS.iter().position(|(kind, _)| *kind == reason).unwrap_or(0)]
    }

    pub(crate) fn reads(&self, hits: Hits) -> Reads {
        let [l1, l2, origin, stale, absent, filter, fallback, error] =
            self.reads.each_ref().map(Count::get);
        let (l1, absent) = (l1 + hits.values, absent + hits.absences);
        Reads { l1, l2, origin, stale, absent, filter, fallback, error }
    }

    pub(crate) fn stats(&self, hits: Hits, l1: Usage, hot_keys: Vec<HotKey>) -> Stats {
        let ended = |ending| self.loads.iter().map(|by| by[ending as usize].get()).sum::<u64>();
        let caused = |purpose| self.loads[purpose as usize].iter().map(Count::get).sum::<u64>();
        let [matched, stale, raced, unstable] = self.verdicts.each_ref().map(Count::get);
        let [misses, right_hits, mismatches] = self.shadow_reads.each_ref().map(Count::get);
        Stats {
            verified: Verified { matched, stale, raced, unstable },
            shadow: ShadowReads { hits: right_hits + mismatches, misses, mismatches },
            reads: self.reads(hits),
            shared_reads: self.shared_reads.get(),
            unchecked_reads: self.unchecked_reads.get(),
            loads: self.loads.iter().flatten().map(Count::get).sum(),
            absent_loads: ended(Ending::Absent),
            failed_loads: ended(Ending::Failed),
            background_loads: caused(Purpose::Refresh)
                + caused(Purpose::Pin)
                + caused(Purpose::Warm)
                + caused(Purpose::Verify)
                + caused(Purpose::Canary),
            refused_loads: self.refusals.iter().map(Count::get).sum(),
            uncacheable_loads: self.uncacheable_loads.get(),
            lease_waits: self.lease_waits.get(),
            refused_commits: self.refused_commits.get(),
            decode_failures: self.decode_failures.get(),
            filter_misses: self.filter_misses.get(),
            tag_log_misses: self.tag_log_misses.get(),
            l1_entries: l1.entries,
            l1_bytes: l1.bytes,
            l1_evictions: l1.evictions,
            hot_keys,
        }
    }
}
