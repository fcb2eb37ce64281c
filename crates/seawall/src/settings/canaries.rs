//! Finds a guard's breaker the canary that it wants, among the keyspaces that use the guard.
//!
//! A canary is a load of a key that has loaded before. It is tried on the keyspaces in turn, so one whose
//! table is broken does not open the breaker for the others.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use seawall_resilience::Guard;

/// What a keyspace can do for a breaker in doubt. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Offer {
    /// It can load a key whose loader asked the origin.
    Load,
    /// It has had such a load, but has no loader. A read that hits and brings a loader can lend that.
    NextHit,
    /// As `Load`, but the loader reads other keys, which the cache may answer while the origin is down.
    DerivedLoad,
    /// As `NextHit`, with such a loader.
    DerivedHit,
}

pub(crate) trait CanaryKeyspace: Send + Sync {
    /// `None` if it knows no key that has loaded.
    fn offer(&self) -> Option<Offer>;
    /// Does as it has offered, if the breaker still wants that.
    fn send_canary(self: Arc<Self>);
}

/// The keyspace whose turn is next comes first.
#[derive(Debug, Default)]
pub(super) struct Canaries(Mutex<VecDeque<Weak<dyn CanaryKeyspace>>>);

impl Canaries {
    pub(super) fn add(&self, keyspace: Weak<dyn CanaryKeyspace>) {
        let mut keyspaces = self.0.lock();
        keyspaces.retain(|keyspace| keyspace.strong_count() > 0);
        keyspaces.push_back(keyspace);
    }

    pub(super) fn send_if_wanted(&self, guard: &Guard) {
        if !guard.wants_canary() {
            return;
        }
        let all = Vec::from_iter(self.0.lock().iter().filter_map(Weak::upgrade));
        let offers = Vec::from_iter(all.iter().map(|keyspace| keyspace.offer()));
        match offers.iter().zip(0..).filter_map(|(offer, place)| Some(((*offer)?, place))).min() {
            Some((Offer::Load | Offer::DerivedLoad, place)) => {
                let mut keyspaces = self.0.lock();
                let turn = (place + 1).min(keyspaces.len());
                keyspaces.rotate_left(turn);
                drop(keyspaces);
                Arc::clone(&all[place]).send_canary();
            }
            Some((best, _)) => {
                let best = all.into_iter().zip(offers).filter(|(_, offer)| *offer == Some(best));
                best.for_each(|(keyspace, _)| keyspace.send_canary());
            }
            None => {}
        }
    }
}
