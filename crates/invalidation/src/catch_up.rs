//! Waiting until every notice up to some moment has been heard.
//!
//! A heartbeat that was sent after that moment proves it, so a waiter asks for one out of turn.

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// How far a subscription has got.
#[derive(Default)]
pub struct CatchUp {
    /// When the last heartbeat that came back was sent.
    heard_up_to: Mutex<Option<Instant>>,
    advanced: Notify,
    beat_wanted: Notify,
}

impl CatchUp {
    /// Whether each notice that was published before `moment` has been heard, or reported as a gap.
    pub fn has_reached(&self, moment: Instant) -> bool {
        *self.heard_up_to.lock() >= Some(moment)
    }

    /// Waits until it [has](Self::has_reached), which takes a round trip if the subscription is live.
    pub async fn reach(&self, moment: Instant) {
        loop {
            let advanced = self.advanced.notified();
            if self.has_reached(moment) {
                return;
            }
            self.beat_wanted.notify_one();
            advanced.await;
        }
    }

    pub(crate) async fn beat_wanted(&self) {
        self.beat_wanted.notified().await;
    }

    pub(crate) fn advance(&self, sent: Instant) {
        *self.heard_up_to.lock() = Some(sent);
        self.advanced.notify_waiters();
    }
}
