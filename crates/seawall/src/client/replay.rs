//! Replays the journal.

use std::sync::Weak;
use std::time::{Duration, Instant};

use seawall_invalidation::{Change, Extent, Scope};
use tokio::time::sleep;

use super::Hub;
use crate::Delivery;
use crate::write::NAMES_PER_NOTICE;

const EVERY: Duration = Duration::from_millis(50);
const AFTER_FAILURE: Duration = Duration::from_millis(500);
/// Leaves room between batches for a server that has just come back, and for the subscribers.
const BETWEEN_BATCHES: Duration = Duration::from_millis(2);

pub(super) async fn run(hub: Weak<Hub>) {
    let mut pause = EVERY;
    loop {
        sleep(pause).await;
        let Some(hub) = hub.upgrade() else { return };
        pause = EVERY;
        // This instance's L1 does not wait for Redis.
        hub.journal.fall_due(Instant::now()).iter().for_each(|change| hub.forget(change));
        for change in hub.journal.pending(NAMES_PER_NOTICE) {
            match hub.within_reach(change) {
                Some(change) if hub.apply(&change).await == Delivery::Confirmed => {
                    sleep(BETWEEN_BATCHES).await;
                }
                Some(_) => pause = AFTER_FAILURE,
                None => pause = pause.max(EVERY * 4),
            }
        }
    }
}

impl Hub {
    /// The part of a change that can get further now. Trying the rest would only publish its notice
    /// and empty the L1s over and over, just when they are needed.
    fn within_reach(&self, mut change: Change) -> Option<Change> {
        let Some(l2) = &self.l2 else { return Some(change) };
        let space = match &change.scope {
            Scope::Keyspace(name) => Some(self.space(name)),
            Scope::Tags => None,
        };
        let bus = l2.bus().is_reachable();
        let gains = |name: &str| bus || self.journal.blocks(&change.scope, name);
        let home = space
            .as_ref()
            .map_or(l2.tag_log().is_reachable(), |space| l2.reaches(space.shelf.record()));
        match (&mut change.extent, space) {
            (Extent::Named(keys), Some(space)) => {
                let record = space.last_known();
                if !home && record.as_ref().is_none_or(|record| record.filter) {
                    return None;
                }
                let copies = record.as_ref().map_or(&[][..], |record| &record.copies);
                keys.retain(|key| {
                    let copies = copies.iter().map(|tag| space.shelf.copy(key.as_bytes(), *tag));
                    let mut places = [space.shelf.entry(key.as_bytes())].into_iter().chain(copies);
                    places.all(|name| l2.reaches(&name)) && gains(key)
                });
            }
            (Extent::Named(tags), None) => tags.retain(|tag| home && gains(tag)),
            (Extent::All(_), _) if home && gains("") => {}
            (Extent::All(_), _) => return None,
        }
        (change.size() > 0).then_some(change)
    }
}
