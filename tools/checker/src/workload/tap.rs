//! Finds out by when notices have arrived, from the bytes that pass and the client's count of them.
//!
//! Messages come in order, so a heartbeat that comes back follows every notice that was published
//! before it was sent. Once the client has counted as many notices as came before that heartbeat,
//! it has acted on them all.

use std::collections::VecDeque;

use parking_lot::Mutex;
use seawall::Client;

use crate::time::Time;

/// Watches the messages of one instance's bus.
#[derive(Default)]
pub struct Tap {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    client: Option<Client>,
    /// The instance's name as a sender.
    own: String,
    /// The latest heartbeat, and when it set out.
    beat: Option<(String, Time)>,
    /// Counts the subscriptions. Only the latest has a listener.
    subscription: u64,
    /// What the client's count will be when it has acted on all that has passed.
    passed: u64,
    /// For each heartbeat that is back, `passed` at that moment and when it set out.
    returned: VecDeque<(u64, Time)>,
    heard: Time,
}

impl Tap {
    pub(super) fn attach(&self, client: Option<Client>) {
        // Dropped outside the lock: the last handle closes connections, which have taps.
        let _replaced = std::mem::replace(&mut self.state.lock().client, client);
    }

    /// The client sends these lines. A heartbeat that comes in two pieces is missed, and the next
    /// one makes up for it.
    pub fn sending(&self, text: &str, now: impl FnOnce() -> Time) {
        if let Some((message, sender, "beat")) = text.lines().rev().find_map(parse) {
            let mut state = self.state.lock();
            state.own = sender.to_owned();
            state.beat = Some((message.to_owned(), now()));
        }
    }

    /// The client is about to learn that it has a new subscription, whose number this returns.
    pub fn subscribed(&self) -> u64 {
        let mut state = self.state.lock();
        // Until the client is built there is no count to read, and too high a one is safe.
        let counted = state.client.as_ref().map(|client| client.health().notices);
        state.passed = counted.unwrap_or(state.passed);
        state.returned.clear();
        state.subscription += 1;
        state.subscription
    }

    /// The client is about to get these lines, which hold one message, through a subscription.
    pub fn receiving(&self, subscription: u64, text: &str) {
        let mut state = self.state.lock();
        if subscription != state.subscription {
            return;
        }
        match text.lines().find_map(parse) {
            Some((message, _, "beat")) => {
                let beat = state.beat.take_if(|(latest, _)| latest == message);
                let returned = beat.map(|(_, sent)| (state.passed, sent));
                state.returned.extend(returned);
            }
            Some((_, sender, _)) if sender != state.own => state.passed += 1,
            _ => {}
        }
    }

    /// The time up to which all that was published is among the client's `notices`, or in a gap.
    pub(super) fn heard(&self, notices: u64) -> Time {
        let mut state = self.state.lock();
        while let Some((_, sent)) = state.returned.pop_front_if(|(passed, _)| *passed <= notices) {
            state.heard = sent;
        }
        state.heard
    }
}

/// A message of the bus, its sender and its kind.
fn parse(line: &str) -> Option<(&str, &str, &str)> {
    let mut words = line.strip_prefix("sw1 ")?.split(' ');
    Some((line, words.next()?, words.next()?))
}
