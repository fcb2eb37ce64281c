//! What the news from a bus means for the process.

use std::sync::Arc;
use std::time::Duration;

use seawall_invalidation::{Event, NOBODY, Unreadable};

use super::Steps;
use crate::bus::BusListener;

impl BusListener for Arc<Steps> {
    fn event(&self, sender: u64, event: Event) {
        self.log().mirroring.take_here(sender, event);
    }

    fn gap(&self) {
        self.log().mirroring.gap();
    }

    fn unreadable(&self, why: Unreadable) {
        self.log().note_unreadable(why);
    }

    /// Each instance closes a dead writer's intents for itself.
    fn beat(&self) -> (bool, Duration) {
        for (intent, change) in self.log().mirroring.expired_intents(Duration::ZERO, usize::MAX) {
            self.event(NOBODY, Event::Close { intent, change });
        }
        let lag = self.registry().keyspaces().iter().map(|it| it.replica_lag()).max();
        (self.journal().depth() > 0, lag.unwrap_or_default())
    }

    fn has_unfinished_writes(&self) -> bool {
        self.journal().outstanding() > 0
    }
}
