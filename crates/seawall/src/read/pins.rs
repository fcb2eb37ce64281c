//! The pinned keys, and when each is next looked after.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use seawall_l1::KeyId;
use seawall_policy::Moment;

use crate::Error;
use crate::env::{Env, Timer};
use crate::error::require;
use crate::key::AnyKey;

const MAX_PINS: usize = 10_000;

pub(crate) struct Pins {
    env: Arc<Env>,
    state: Mutex<State>,
    /// That of the job which loads them.
    timer: Timer,
}

#[derive(Default)]
struct State {
    pins: BTreeMap<KeyId, Pin>,
    /// The pins that are not running, by when they are due.
    queue: BTreeSet<(Moment, KeyId)>,
}

struct Pin {
    key: AnyKey,
    due: Moment,
    is_running: bool,
}

impl Pins {
    pub(crate) fn new(env: Arc<Env>) -> Self {
        Self { timer: env.timers().timer(), env, state: Mutex::default() }
    }

    pub(crate) fn timer(&self) -> &Timer {
        &self.timer
    }

    pub(crate) fn add(&self, key: AnyKey, id: KeyId) -> Result<(), Error> {
        let mut state = self.state.lock();
        if !state.pins.contains_key(&id) {
            require(state.pins.len() < MAX_PINS, "pin", "allows 10,000 keys")?;
            state.pins.insert(id.clone(), Pin { key, due: Moment::NEVER, is_running: false });
            self.bring_forward(&mut state, &id, Moment::PAST);
        }
        Ok(())
    }

    pub(crate) fn remove(&self, id: &[u8]) {
        let mut state = self.state.lock();
        if let Some((id, pin)) = state.pins.remove_entry(id) {
            state.queue.remove(&(pin.due, id));
        }
    }

    pub(super) fn contains(&self, id: &[u8]) -> bool {
        self.state.lock().pins.contains_key(id)
    }

    pub(crate) fn invalidated(&self, keys: &[Arc<str>]) {
        let mut state = self.state.lock();
        for key in keys {
            self.bring_forward(&mut state, key.as_bytes(), Moment::PAST);
        }
    }

    pub(crate) fn all_invalidated(&self) {
        let mut state = self.state.lock();
        for id in Vec::from_iter(state.pins.keys().cloned()) {
            self.bring_forward(&mut state, &id, Moment::PAST);
        }
    }

    /// The pins that are due. Each is then running until it is [`done`](Self::done).
    pub(crate) fn take_due(&self, now: Moment) -> Vec<(AnyKey, KeyId)> {
        let (State { pins, queue }, mut taken) = (&mut *self.state.lock(), Vec::new());
        while queue.first().is_some_and(|(due, _)| *due <= now)
            && let Some((_, id)) = queue.pop_first()
            && let Some(pin) = pins.get_mut(&id)
        {
            (pin.due, pin.is_running) = (Moment::NEVER, true);
            taken.push((pin.key.clone(), id));
        }
        taken
    }

    pub(crate) fn next_due(&self) -> Option<Moment> {
        self.state.lock().queue.first().map(|(due, _)| *due)
    }

    /// An invalidation meanwhile has made the pin due already, and that stands.
    pub(crate) fn done(&self, id: &[u8], next: Moment) {
        let mut state = self.state.lock();
        if let Some(pin) = state.pins.get_mut(id) {
            pin.is_running = false;
            self.bring_forward(&mut state, id, next);
        }
    }

    /// Makes the key due by then, if it is pinned.
    fn bring_forward(&self, State { pins, queue }: &mut State, id: &[u8], due: Moment) {
        let Some(pin) = pins.get_mut(id) else { return };
        queue.remove(&(pin.due, id.into()));
        pin.due = due.min(pin.due);
        if !pin.is_running {
            queue.insert((pin.due, id.into()));
            self.timer.wake_at(self.env.instant_of(pin.due));
        }
    }
}
