//! How long a value lives, when it is refreshed, and what it is still good for afterwards.

use std::time::Duration;

use crate::Moment;

/// The longest lifetime, a hundred years. Anything longer means this.
pub const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// The share of its life at which a pinned key is refreshed when `refresh_ahead` asks for less.
const PINNED_LEAD: f64 = 0.2;

/// A fraction from 0 up to, but not including, 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fraction(f64);

impl Fraction {
    /// `None` for NaN and for anything out of range.
    pub fn new(share: f64) -> Option<Self> {
        (0.0..1.0).contains(&share).then_some(Self(share))
    }
}

/// Shortens a lifetime by up to `jitter`, so that values loaded together do not expire together.
/// `sample` is uniform in `0..1`.
pub fn jittered(ttl: Duration, jitter: Fraction, sample: f64) -> Duration {
    ttl.min(FOREVER).mul_f64(1.0 - jitter.0 * sample)
}

/// The milestones of one loaded value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    /// When the loader returned it.
    pub loaded_at: Moment,
    /// From here on, a read refreshes it in the background.
    pub refresh_at: Moment,
    /// From here on it is stale.
    pub fresh_until: Moment,
}

impl Life {
    /// The same life, shortened if it would last beyond `end`. Its refresh keeps its share.
    #[inline]
    pub fn ending_by(self, end: Moment) -> Self {
        if self.fresh_until <= end {
            return self;
        }
        let since_load = |moment: Moment| moment.since(self.loaded_at);
        let share = since_load(self.refresh_at).div_duration_f64(since_load(self.fresh_until));
        let refresh_at = self.loaded_at + since_load(end).mul_f64(share.min(1.0));
        Self { refresh_at: refresh_at.min(end), fresh_until: end, ..self }
    }

    /// When the value is refreshed if its key is pinned.
    pub fn pinned_refresh_at(&self) -> Moment {
        let lead = self.fresh_until.since(self.loaded_at).mul_f64(PINNED_LEAD);
        self.refresh_at.min(self.fresh_until - lead)
    }
}

/// What speaks for an entry not having been invalidated.
#[derive(Clone, Copy, Debug)]
pub enum Verification {
    /// The shared level has just returned it.
    Checked,
    /// The process holds it, and would have heard of an invalidation.
    Verified {
        /// The end of `l1_ttl`.
        trusted_until: Moment,
    },
    /// The process holds it, and may have missed an invalidation.
    Unverified {
        /// The end of `l1_ttl`.
        trusted_until: Moment,
    },
    /// The process holds it, and has no way to check.
    CutOff {
        /// The end of `l1_ttl`.
        trusted_until: Moment,
    },
}

/// What an entry may be used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServeLimits {
    /// Until then it answers a read at once.
    pub serve_until: Moment,
    /// Until then it answers a read that can get nothing better.
    pub backup_until: Moment,
}

/// A keyspace's settings for the end of a value's life.
#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    /// The last share of a life, in which a read refreshes the value.
    pub refresh_ahead: Fraction,
    /// How long past its life a value is served while it is being refreshed.
    pub stale_while_revalidate: Duration,
    /// How long past its life a value stands in for a failed load.
    pub stale_if_error: Duration,
}

impl Expiry {
    /// Plans the life of a value. A slow loader is started earlier, so that it is done in time,
    /// but not before half of the life is over.
    pub fn life(&self, loaded_at: Moment, span: Duration, load_time: Duration) -> Life {
        let span = span.min(FOREVER);
        let mut lead = span.mul_f64(self.refresh_ahead.0);
        if !lead.is_zero() {
            lead = lead.max(load_time.saturating_mul(2).min(span / 2));
        }
        let fresh_until = loaded_at + span;
        Life { loaded_at, refresh_at: fresh_until - lead, fresh_until }
    }

    /// How long past its life a value is worth keeping.
    pub fn stale_window(&self) -> Duration {
        self.stale_while_revalidate.max(self.stale_if_error)
    }

    /// Decides what an entry is good for. An absence is never stale and never a backup, because a
    /// failure must not read as "not found".
    pub fn serve_limits(
        &self,
        life: Life,
        absent: bool,
        verification: Verification,
    ) -> ServeLimits {
        let revalidate = if absent { Duration::ZERO } else { self.stale_while_revalidate };
        let usable = life.fresh_until + revalidate;
        let kept = life.fresh_until + self.stale_window();
        // Only a stale window, which is opt-in, lets a value outlast `l1_ttl`.
        let beyond = |trusted: Moment| match self.stale_window().is_zero() {
            true => kept.min(trusted),
            false => kept,
        };
        let (serve_until, backup_until) = match verification {
            Verification::Checked => (usable, kept),
            Verification::Verified { trusted_until } | Verification::CutOff { trusted_until } => {
                (usable.min(trusted_until), beyond(trusted_until))
            }
            Verification::Unverified { trusted_until } => (Moment::PAST, kept.min(trusted_until)),
        };
        ServeLimits { serve_until, backup_until: if absent { Moment::PAST } else { backup_until } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secs(n: u64) -> Duration {
        Duration::from_secs(n)
    }

    fn at(n: u64) -> Moment {
        Moment::START + secs(n)
    }

    fn expiry(ahead: f64, revalidate: u64, if_error: u64) -> Expiry {
        Expiry {
            refresh_ahead: Fraction::new(ahead).unwrap(),
            stale_while_revalidate: secs(revalidate),
            stale_if_error: secs(if_error),
        }
    }

    #[test]
    fn shares_out_of_range_are_refused() {
        for share in [f64::NAN, -0.1, 1.0, 2.0, f64::INFINITY] {
            assert_eq!(Fraction::new(share), None);
        }
    }

    #[test]
    fn jitter_only_shortens() {
        let jitter = Fraction::new(0.25).unwrap();
        assert_eq!(jittered(secs(100), jitter, 0.0), secs(100));
        assert_eq!(jittered(secs(100), jitter, 1.0), secs(75));
        assert_eq!(jittered(Duration::MAX, jitter, 0.0), FOREVER);
    }

    #[test]
    fn a_slow_loader_is_started_earlier_but_not_before_half_time() {
        let refresh_at =
            |ahead, load| expiry(ahead, 0, 0).life(at(0), secs(100), secs(load)).refresh_at;
        assert_eq!(refresh_at(0.25, 1), at(75));
        assert_eq!(refresh_at(0.25, 20), at(60));
        assert_eq!(refresh_at(0.25, 500), at(50));
        assert_eq!(refresh_at(0.0, 20), at(100));
    }

    #[test]
    fn a_shortened_life_keeps_the_share_of_its_refresh() {
        let life = |span| expiry(0.25, 0, 0).life(at(0), secs(span), secs(0));
        assert_eq!(life(100).ending_by(at(20)), life(20));
        assert_eq!(life(100).ending_by(at(200)), life(100));
    }

    #[test]
    fn a_pinned_key_is_refreshed_ahead_even_without_refresh_ahead() {
        let life = expiry(0.0, 0, 0).life(at(0), secs(100), secs(0));
        assert_eq!(life.pinned_refresh_at(), at(80));
    }

    #[test]
    fn the_limits_follow_the_verification() {
        let trusted_until = at(60);
        let limits = |expiry: Expiry, verification| {
            let limits =
                expiry.serve_limits(expiry.life(at(0), secs(100), secs(0)), false, verification);
            (limits.serve_until, limits.backup_until)
        };
        let (plain, stale) = (expiry(0.2, 0, 0), expiry(0.2, 10, 30));
        assert_eq!(limits(plain, Verification::Checked), (at(100), at(100)));
        assert_eq!(limits(stale, Verification::Checked), (at(110), at(130)));
        assert_eq!(limits(plain, Verification::CutOff { trusted_until }), (at(60), at(60)));
        assert_eq!(limits(stale, Verification::CutOff { trusted_until }), (at(60), at(130)));
        assert_eq!(
            limits(stale, Verification::Unverified { trusted_until }),
            (Moment::PAST, at(60))
        );
    }

    #[test]
    fn an_absence_is_never_stale_and_never_a_backup() {
        let expiry = expiry(0.2, 10, 30);
        let limits =
            expiry.serve_limits(expiry.life(at(0), secs(5), secs(0)), true, Verification::Checked);
        assert_eq!(limits, ServeLimits { serve_until: at(5), backup_until: Moment::PAST });
    }
}
