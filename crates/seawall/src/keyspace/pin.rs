//! Pinned keys, which a scheduler keeps loaded.
//!
//! A pin is looked after like a refresh that nobody asked for: through a flight, which looks in
//! Redis first. Doing so at least once a second is what finds a flush or an eviction.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use seawall_l1::KeyId;
use seawall_policy::Moment;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::Core;
use crate::error::require;
use crate::flight::Outcome;
use crate::stats::Trigger;
use crate::{Error, Key, Value};

const MAX_PINS: usize = 10_000;
const TICK: Duration = Duration::from_millis(10);
const CHECK_EVERY: Duration = Duration::from_secs(1);

struct Pin<K> {
    key: K,
    due: Moment,
    running: bool,
}

pub(crate) struct Pins<K> {
    pins: Mutex<HashMap<KeyId, Pin<K>>>,
    added: Arc<Notify>,
}

impl<K> Default for Pins<K> {
    fn default() -> Self {
        Self { pins: Mutex::default(), added: Arc::default() }
    }
}

impl<K: Clone> Pins<K> {
    pub(crate) fn contains(&self, id: &[u8]) -> bool {
        self.pins.lock().contains_key(id)
    }

    pub(super) fn remove(&self, id: &[u8]) {
        self.pins.lock().remove(id);
    }

    pub(super) fn waker(&self) -> Arc<Notify> {
        Arc::clone(&self.added)
    }

    pub(super) fn invalidated(&self, keys: &[Arc<str>]) {
        let mut pins = self.pins.lock();
        for key in keys {
            if let Some(pin) = pins.get_mut(key.as_bytes()) {
                pin.due = Moment::PAST;
            }
        }
    }

    pub(super) fn all_invalidated(&self) {
        self.pins.lock().values_mut().for_each(|pin| pin.due = Moment::PAST);
    }

    /// `None` if nothing is pinned.
    fn take_due(&self, now: Moment) -> Option<Vec<(K, KeyId)>> {
        let mut pins = self.pins.lock();
        if pins.is_empty() {
            return None;
        }
        let due = pins.iter_mut().filter(|(_, pin)| !pin.running && pin.due <= now);
        let start = |(id, pin): (&KeyId, &mut Pin<K>)| {
            (pin.due, pin.running) = (Moment::NEVER, true);
            (pin.key.clone(), id.clone())
        };
        Some(due.map(start).collect())
    }

    /// An invalidation meanwhile has made the pin due already, and that stands.
    fn done(&self, id: &[u8], next: Moment) {
        if let Some(pin) = self.pins.lock().get_mut(id) {
            (pin.due, pin.running) = (pin.due.min(next), false);
        }
    }
}

impl<K: Key + Clone, V: Value> Core<K, V> {
    pub(super) fn pin(&self, key: K) -> Result<(), Error> {
        let id = self.admit(&key)?;
        require(self.functions.can_load(), "pin", "needs a `loader` or a `batch_loader`")?;
        let mut pins = self.pins.pins.lock();
        require(pins.len() < MAX_PINS || pins.contains_key(&id), "pin", "allows 10,000 keys")?;
        pins.entry(id).or_insert(Pin { key, due: Moment::PAST, running: false });
        self.pins.added.notify_one();
        Ok(())
    }

    async fn tend_pins(self: Arc<Self>, due: Vec<(K, KeyId)>) {
        let ids: Vec<_> = due.iter().map(|(_, id)| id.clone()).collect();
        let flights = ids.iter().zip(self.tend(due, Trigger::Pin));
        let core = &self;
        join_all(flights.map(|(id, outcome)| async move {
            let (outcome, now) = (outcome.await, core.hub.clock.now());
            let next = match outcome {
                Outcome::Answer(found)
                    if found.entry.life.loaded_at < found.entry.life.fresh_until =>
                {
                    // Still due, so another instance is renewing it or its loads fail. The longer
                    // that lasts, the less often Redis is asked.
                    let due = found.entry.life.pinned_renew_at();
                    due.max(now + (now.since(due) / 2).max(TICK * 2))
                }
                Outcome::Passed => now + TICK * 5,
                _ => Moment::NEVER,
            };
            core.pins.done(id, next.min(now + CHECK_EVERY));
        }))
        .await;
    }
}

pub(super) async fn run<K: Key + Clone, V: Value>(weak: Weak<Core<K, V>>, added: Arc<Notify>) {
    loop {
        let Some(core) = weak.upgrade() else { return };
        let due = match core.is_bypassed() {
            true => Some(Vec::new()),
            false => core.pins.take_due(core.hub.clock.now()),
        };
        let idle = due.is_none();
        if let Some(due) = due.filter(|due| !due.is_empty()) {
            core.hub.runtime.spawn(Arc::clone(&core).tend_pins(due));
        }
        drop(core);
        if idle { added.notified().await } else { sleep(TICK).await }
    }
}
