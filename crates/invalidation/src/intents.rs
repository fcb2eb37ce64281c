//! The intents that are open in the log, by its lines.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::{Change, INTENT_LIFE};

/// Each writer has a bound on its intents, and those of a dead one expire.
#[derive(Default)]
pub struct OpenIntents {
    open: BTreeMap<u64, Intent>,
    /// The number of the line that closed each, for those whose opening has not been seen. Lines can
    /// arrive out of order.
    closed_unseen: BTreeMap<u64, u64>,
}

struct Intent {
    change: Change,
    /// Its latest line, and when that arrived.
    number: u64,
    renewed: Instant,
}

impl OpenIntents {
    /// Takes an opening or a renewal, and says whether the intent was not open before.
    pub fn open(&mut self, id: u64, change: &Change, number: u64, now: Instant) -> bool {
        if self.closed_unseen.get(&id).is_some_and(|closed| *closed > number) {
            return false;
        }
        let number = self.open.get(&id).map_or(number, |known| known.number.max(number));
        self.open.insert(id, Intent { change: change.clone(), number, renewed: now }).is_none()
    }

    /// Takes a closing, and returns what the intent held open, if that ends with it.
    pub fn close(&mut self, id: u64, number: u64) -> Option<Change> {
        match self.open.get(&id) {
            // Its writer has renewed it since somebody took it for dead.
            Some(intent) if intent.number > number => None,
            Some(_) => self.open.remove(&id).map(|intent| intent.change),
            None => {
                self.closed_unseen.insert(id, number);
                None
            }
        }
    }

    /// Those that nobody has renewed in time, nor for so long after.
    pub fn expired(&self, now: Instant, overdue: Duration) -> impl Iterator<Item = (u64, Change)> {
        let expired = self
            .open
            .iter()
            .filter(move |(_, intent)| now >= intent.renewed + INTENT_LIFE + overdue);
        expired.map(|(id, intent)| (*id, intent.change.clone()))
    }

    /// The oldest line that an instance which starts now would need in order to know of them all.
    pub fn oldest_line(&self) -> Option<u64> {
        self.open.values().map(|intent| intent.number).min()
    }

    /// The log has swept its lines up to this number.
    pub fn forget_up_to(&mut self, swept: u64) {
        self.closed_unseen.retain(|_, number| *number > swept);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Extent, Scope};

    fn tag() -> Change {
        Change { scope: Scope::Tags, extent: Extent::Named(vec!["sale".into()]) }
    }

    #[test]
    fn an_intent_expires_unless_it_is_renewed() {
        let (mut intents, now) = (OpenIntents::default(), Instant::now());
        assert!(intents.open(1, &tag(), 10, now) && intents.open(2, &tag(), 11, now));
        assert!(!intents.open(2, &tag(), 12, now + INTENT_LIFE / 2));
        assert_eq!(
            Vec::from_iter(intents.expired(now + INTENT_LIFE, Duration::ZERO)),
            [(1, tag())]
        );
        assert_eq!((intents.close(1, 13), intents.oldest_line()), (Some(tag()), Some(12)));
    }

    #[test]
    fn lines_that_arrive_out_of_order_leave_the_right_state() {
        let (mut intents, now) = (OpenIntents::default(), Instant::now());
        assert_eq!(intents.close(1, 20), None);
        assert!(!intents.open(1, &tag(), 10, now));
        assert!(intents.open(2, &tag(), 40, now));
        assert_eq!((intents.close(2, 30), intents.oldest_line()), (None, Some(40)));
    }
}
