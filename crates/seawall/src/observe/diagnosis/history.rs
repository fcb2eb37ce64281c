//! A keyspace's counters over the last two minutes, and the end of its cold start.

use std::collections::VecDeque;
use std::ops::Sub;
use std::time::Duration;

use seawall_policy::{Moment, Purpose};

use crate::observe::counters::{Counters, Ending};
use crate::{ErrorKind, Reads};

pub(super) const MINUTE: Duration = Duration::from_secs(60);
/// Fewer events than this prove nothing.
pub(super) const MANY: u64 = 100;
/// The minute that is judged, and the one before it to compare with.
const KEPT_SAMPLES: usize = 121;
const SECOND: Duration = Duration::from_secs(1);

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Loads here are those that a read waited for.
        #[derive(Clone, Copy, Default)]
        pub(super) struct Counts {
            $($(#[$doc])* pub(super) $name: u64,)*
        }

        impl Sub for Counts {
            type Output = Self;

            fn sub(self, earlier: Self) -> Self {
                Self { $($name: self.$name.saturating_sub(earlier.$name),)* }
            }
        }
    };
}

counts! {
    reads,
    /// Reads that no cache had an answer for.
    misses,
    /// Values that came from Redis or the origin.
    fills,
    found,
    absent,
    failed,
    /// Loads that the guard had no room for.
    refused,
    lease_waits,
    /// Loads that a crowd of reads waited for.
    crowds,
    /// The reads in those crowds.
    crowded_reads,
    /// The crowds of a hundred or more.
    large_crowds,
    journal_overflows,
    tag_log_misses,
}

impl Counts {
    pub(super) fn loads(&self) -> u64 {
        self.found + self.absent + self.failed
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    at: Moment,
    counts: Counts,
    redis_away: bool,
}

impl Sample {
    pub(crate) fn new(
        at: Moment,
        reads: Reads,
        counters: &Counters,
        redis_away: bool,
        journal_overflows: u64,
    ) -> Self {
        let loads = |ending| counters.loads(Purpose::Read, ending).get();
        let overload = [ErrorKind::Overloaded, ErrorKind::QueueFull, ErrorKind::RateLimited];
        let warmed = counters.loads(Purpose::Warm, Ending::Found).get();
        let counts = Counts {
            reads: reads.total(),
            misses: reads.origin + reads.fallback + reads.error + counters.lease_waits.get(),
            fills: reads.l2 + loads(Ending::Found) + warmed,
            found: loads(Ending::Found),
            absent: loads(Ending::Absent),
            failed: loads(Ending::Failed),
            refused: overload.iter().map(|kind| counters.refusals(*kind).get()).sum(),
            lease_waits: counters.lease_waits.get(),
            crowds: counters.crowds.get(),
            crowded_reads: counters.crowded_reads.get(),
            large_crowds: counters.large_crowds.get(),
            journal_overflows,
            tag_log_misses: counters.tag_log_misses.get(),
        };
        Self { at, counts, redis_away }
    }
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Unread,
    /// Reads are weighed in stretches of at least [`MANY`]. The current one began at `stretch`.
    Cold { since: Moment, stretch: Sample },
    /// The stretch that ended the cold start began at `usual_from`. It serves as the first measure
    /// of usual traffic, but may hold the start's crowds, so it is not judged.
    Warm { usual_from: Moment, since: Moment },
}

#[derive(Default)]
pub(super) struct History {
    samples: VecDeque<Sample>,
    phase: Phase,
    /// The client has fallen asleep since the last sample.
    is_paused: bool,
}

impl History {
    /// A cold start ends with a stretch in which nine reads in ten are hits, or after a minute of
    /// being read. Leaving bypass or shadow mode is a cold start too.
    pub(super) fn record(&mut self, now: Sample, bypassed: bool) {
        if let Some(end_of_pause) = self.end_of_pause(now) {
            self.push(end_of_pause);
        }
        if bypassed {
            self.phase = Phase::Unread;
        } else if let (Phase::Unread, Some(&last)) = (self.phase, self.samples.back())
            && now.counts.reads > last.counts.reads
        {
            self.phase = Phase::Cold { since: now.at, stretch: last };
        }
        if let Phase::Cold { since, stretch } = self.phase {
            let Counts { reads, misses, .. } = now.counts - stretch.counts;
            if reads >= MANY && misses * 10 <= reads {
                self.phase = Phase::Warm { usual_from: stretch.at, since: now.at };
            } else if now.at.since(since) >= MINUTE {
                self.phase = Phase::Warm { usual_from: now.at, since: now.at };
            } else if reads >= MANY {
                self.phase = Phase::Cold { since, stretch: now };
            }
        }
        self.push(now);
        self.is_paused = false;
    }

    pub(super) fn pause(&mut self) {
        self.is_paused = true;
    }

    fn push(&mut self, sample: Sample) {
        if self.samples.len() == KEPT_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(sample);
    }

    /// A client without Redis takes no samples while it is idle, and its first use ends that. So
    /// whatever has been counted since the last sample belongs to the last second.
    fn end_of_pause(&self, now: Sample) -> Option<Sample> {
        let last =
            self.samples.back().filter(|last| self.is_paused && now.at.since(last.at) > SECOND)?;
        Some(Sample { at: now.at - SECOND, ..*last })
    }

    pub(super) fn last_minute(&self, now: Sample) -> Minute {
        let stored = self.samples.iter().copied();
        let samples: Vec<_> = stored.chain(self.end_of_pause(now)).chain([now]).collect();
        let start = samples.partition_point(|sample| now.at.since(sample.at) > MINUTE);
        let place = |at| samples.partition_point(|sample| sample.at < at);
        let (usual, warm) = match self.phase {
            Phase::Warm { usual_from, since } => (place(usual_from), Some(place(since))),
            Phase::Cold { since, .. } if now.at.since(since) >= MINUTE => {
                (place(now.at), Some(place(now.at)))
            }
            Phase::Unread | Phase::Cold { .. } => (0, None),
        };
        Minute { samples, start, usual, warm }
    }
}

/// The samples up to the present one, which is the last.
pub(super) struct Minute {
    samples: Vec<Sample>,
    /// The first sample of the last minute.
    start: usize,
    /// The first sample of usual traffic.
    usual: usize,
    /// The first sample after the cold start.
    warm: Option<usize>,
}

/// A few seconds of the last minute.
pub(super) struct Stretch {
    pub(super) length: Duration,
    pub(super) counts: Counts,
    /// Up to a minute before it, without the cold start.
    pub(super) before: Counts,
    /// The most keys that the cache can have had at its start.
    pub(super) filled: u64,
}

impl Minute {
    pub(super) fn is_cold(&self) -> bool {
        self.warm.is_none()
    }

    pub(super) fn counts(&self) -> Counts {
        self.since(self.start)
    }

    /// The part of the minute that came after the cold start.
    pub(super) fn warm_counts(&self) -> Counts {
        self.warm.map(|warm| self.since(warm.max(self.start))).unwrap_or_default()
    }

    /// Whether Redis is away now, and in how many of the minute's samples it was.
    pub(super) fn redis_away(&self) -> (bool, usize) {
        let seconds = self.samples[self.start..].iter().filter(|it| it.redis_away).count();
        (self.samples.last().is_some_and(|now| now.redis_away), seconds)
    }

    /// Every stretch of one to five samples after the cold start.
    pub(super) fn stretches(&self) -> impl Iterator<Item = Stretch> {
        let warm = self.warm.unwrap_or(self.samples.len());
        (warm.max(self.start)..self.samples.len()).flat_map(move |first| {
            let from = self.samples[first];
            let before =
                from.counts - self.samples[first.saturating_sub(60).max(self.usual)].counts;
            self.samples[first + 1..].iter().take(5).map(move |to| Stretch {
                length: to.at.since(from.at),
                counts: to.counts - from.counts,
                before,
                filled: from.counts.fills,
            })
        })
    }

    fn since(&self, first: usize) -> Counts {
        let ends = self.samples.last().zip(self.samples.get(first));
        ends.map(|(now, first)| now.counts - first.counts).unwrap_or_default()
    }
}
