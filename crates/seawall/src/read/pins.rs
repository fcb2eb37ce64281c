//! The pinned keys, and when each is next looked after.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use seawall_l1::KeyId;
use seawall_policy::Moment;
use tokio::sync::Notify;

use crate::Error;
use crate::error::require;

const MAX_PINS: usize = 10_000;

struct Pin<K> {
    key: K,
    due: Moment,
    running: bool,
}

pub(crate) struct Pins<K> {
    pins: Mutex<BTreeMap<KeyId, Pin<K>>>,
    added: Notify,
}

impl<K: Clone> Pins<K> {
    pub(crate) fn new() -> Self {
        Self { pins: Mutex::default(), added: Notify::new() }
    }

    pub(crate) fn add(&self, key: K, id: KeyId) -> Result<(), Error> {
        let mut pins = self.pins.lock();
        require(pins.len() < MAX_PINS || pins.contains_key(&id), "pin", "allows 10,000 keys")?;
        pins.entry(id).or_insert(Pin { key, due: Moment::PAST, running: false });
        self.added.notify_one();
        Ok(())
    }

    pub(crate) fn remove(&self, id: &[u8]) {
        self.pins.lock().remove(id);
    }

    pub(super) fn contains(&self, id: &[u8]) -> bool {
        self.pins.lock().contains_key(id)
    }

    pub(crate) fn invalidated(&self, keys: &[Arc<str>]) {
        let mut pins = self.pins.lock();
        for key in keys {
            pins.get_mut(key.as_bytes()).into_iter().for_each(|pin| pin.due = Moment::PAST);
        }
    }

    pub(crate) fn all_invalidated(&self) {
        self.pins.lock().values_mut().for_each(|pin| pin.due = Moment::PAST);
    }

    pub(crate) async fn wait_for_any(&self) {
        while self.pins.lock().is_empty() {
            self.added.notified().await;
        }
    }

    /// The pins that are due. Each is then running until it is [`done`](Self::done).
    pub(crate) fn take_due(&self, now: Moment) -> Vec<(K, KeyId)> {
        let start = |(id, pin): (&KeyId, &mut Pin<K>)| {
            (pin.due, pin.running) = (Moment::NEVER, true);
            (pin.key.clone(), id.clone())
        };
        self.pins
            .lock()
            .iter_mut()
            .filter(|(_, pin)| !pin.running && pin.due <= now)
            .map(start)
            .collect()
    }

    /// An invalidation meanwhile has made the pin due already, and that stands.
    pub(crate) fn done(&self, id: &[u8], next: Moment) {
        if let Some(pin) = self.pins.lock().get_mut(id) {
            (pin.due, pin.running) = (pin.due.min(next), false);
        }
    }
}
