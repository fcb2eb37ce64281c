//! How many calls a guard lets run just now: the least of its own maximum, its share of the fleet's
//! budget, and what the service can take within the target latency.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use tokio::time::Instant;

use crate::GuardSettings;

/// A round has as many calls as the limit, within these bounds.
const SHORTEST_ROUND: usize = 8;
const LONGEST_ROUND: usize = 1024;
/// A round is slow once more than one in this many of its calls are. A few slow queries, which a
/// lower limit would not speed up, then cost nothing.
const SLOW_ONE_IN: usize = 4;
const BACK_OFF: f64 = 0.7;

/// One instance's part of a budget that a fleet shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// How many calls it may run.
    pub calls: NonZeroUsize,
    /// How many it would get if every instance wanted as many as it could.
    pub fair_calls: NonZeroUsize,
    /// How many instances it knows of. Zero until it has been able to count them.
    pub members: usize,
}

#[derive(Debug)]
pub(crate) struct Limit {
    max: NonZeroUsize,
    share: Option<Share>,
    adaptive: Option<Adaptive>,
}

/// Falls by a factor after a slow round, and rises by one after any other.
#[derive(Debug)]
struct Adaptive {
    target: Duration,
    limit: NonZeroUsize,
    /// Calls from before this ran under a higher limit, and say nothing about the present one.
    lowered_at: Instant,
    round: Round,
}

/// The calls that have ended since the limit last changed.
#[derive(Debug, Default)]
struct Round {
    calls: usize,
    slow_calls: usize,
    /// Whose calls they were, and whether any of each one's was slow.
    sources: HashMap<u64, bool>,
}

/// A call that has ended with a verdict.
pub(crate) struct Call {
    pub(crate) began: Instant,
    pub(crate) succeeded: bool,
    /// Its partition, or else a number of its own.
    pub(crate) source: u64,
}

impl Round {
    /// One slow tenant is no sign that the service is slow, however many of the calls are its own.
    fn is_slow(&self, length: usize) -> bool {
        let slow_sources = || self.sources.values().filter(|is_slow| **is_slow).count();
        // A guard that is far from its limit would take too long to fill a round.
        let all_are_slow = self.calls >= SHORTEST_ROUND && self.slow_calls == self.calls;
        (self.slow_calls > length / SLOW_ONE_IN || all_are_slow)
            && slow_sources() > (self.sources.len() / SLOW_ONE_IN).max(1)
    }
}

impl Limit {
    pub(crate) fn new(settings: &GuardSettings) -> Self {
        let (max, lowered_at) = (settings.max_concurrent, Instant::now());
        let adaptive =
            |target| Adaptive { target, limit: max, lowered_at, round: Round::default() };
        Self { max, share: None, adaptive: settings.target_latency.map(adaptive) }
    }

    /// An origin that was slow is no quicker for it, so a lowered limit rises only by its rounds.
    pub(crate) fn reconfigure(&mut self, settings: &GuardSettings) {
        let lowered = self.adaptive.as_ref().map(|it| it.limit).filter(|limit| *limit < self.max);
        *self = Self { share: self.share, ..Self::new(settings) };
        if let Some((adaptive, lowered)) = self.adaptive.as_mut().zip(lowered) {
            adaptive.limit = adaptive.limit.min(lowered);
        }
    }

    pub(crate) fn get(&self) -> NonZeroUsize {
        self.adaptive.as_ref().map_or(self.ceiling(), |it| it.limit.min(self.ceiling()))
    }

    pub(crate) fn on_demand(&self) -> NonZeroUsize {
        let ceiling = self.share.map_or(self.max, |it| it.calls.max(it.fair_calls).min(self.max));
        self.adaptive.as_ref().map_or(ceiling, |it| it.limit.min(ceiling))
    }

    pub(crate) fn share(&self) -> Option<Share> {
        self.share
    }

    pub(crate) fn set_share(&mut self, share: Share) {
        self.share = Some(share);
    }

    pub(crate) fn note(&mut self, call: Call) {
        let (limit, max) = (self.get(), self.max);
        let Some(adaptive) = &mut self.adaptive else { return };
        let (is_slow, round) = (call.began.elapsed() > adaptive.target, &mut adaptive.round);
        // A call that failed quickly is no sign that the service has room.
        if call.began < adaptive.lowered_at || !(call.succeeded || is_slow) {
            return;
        }
        round.calls += 1;
        round.slow_calls += usize::from(is_slow);
        *round.sources.entry(call.source).or_default() |= is_slow;

        let length = limit.get().clamp(SHORTEST_ROUND, LONGEST_ROUND);
        if round.is_slow(length) {
            let lower = NonZeroUsize::new((limit.get() as f64 * BACK_OFF) as usize);
            (adaptive.limit, adaptive.lowered_at) =
                (lower.unwrap_or(NonZeroUsize::MIN), Instant::now());
        } else if round.calls >= length {
            adaptive.limit = adaptive.limit.saturating_add(1).min(max);
        } else {
            return;
        }
        adaptive.round = Round::default();
    }

    fn ceiling(&self) -> NonZeroUsize {
        self.share.map_or(self.max, |share| share.calls.min(self.max))
    }
}
