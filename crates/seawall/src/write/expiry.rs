//! Closing the intents of writers that have died.
//!
//! An expiry is a write. If the intent only vanished, the value from before it would be valid again.

use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Steps;
use crate::Delivery;
use crate::backend::{L2, SweepStep};
use crate::log::Assurance;

/// A writer that is alive renews its intents within this, once it can reach the log. One that has died
/// may have been alive for as long after its last renewal.
const RENEWED_WITHIN: Duration = Duration::from_secs(4);
/// An instance that was not called for so long has stalled.
const CALLED_WITHIN: Duration = Duration::from_millis(2500);
/// After that any instance closes an expired intent. It may be the only one that missed its closing.
const LEFT_TO_THE_SWEEPER_MS: std::ops::Range<u64> = 8000..20_000;
const CLOSES_AT_ONCE: usize = 512;

#[derive(Default)]
pub(super) struct Expiry {
    /// From when until when this instance has followed the log without a break.
    followed: Mutex<Option<(Instant, Instant)>>,
}

impl Expiry {
    /// To be called once a second.
    pub(super) async fn close_expired_intents(&self, steps: &Steps, l2: &L2) {
        let log = steps.log();
        let expired = |overdue| match self.followed_for(log.standing.log_vouches()) >= overdue {
            true => log.mirroring.expired_intents(overdue, CLOSES_AT_ONCE),
            false => Vec::new(),
        };
        while !expired(RENEWED_WITHIN).is_empty()
            && log.standing.catch_up().await == Assurance::Checked
        {
            let step = SweepStep { epoch: log.facts().epoch, ..SweepStep::default() };
            let some = expired(match l2.log().sweep(step, &[]).await {
                Ok(Some(_)) => RENEWED_WITHIN,
                _ => Duration::from_millis(fastrand::u64(LEFT_TO_THE_SWEEPER_MS)),
            });
            let closed = join_all(some.iter().map(|(id, change)| steps.close(*id, change))).await;
            if closed.is_empty() || closed.iter().any(|it| it.delivery == Delivery::Queued) {
                return;
            }
        }
    }

    fn followed_for(&self, log_vouches: bool) -> Duration {
        let (mut followed, now) = (self.followed.lock(), Instant::now());
        let unbroken = followed.filter(|(_, until)| now < *until + CALLED_WITHIN);
        let since = unbroken.filter(|_| log_vouches).map_or(now, |(since, _)| since);
        *followed = Some((since, now));
        now - since
    }
}
