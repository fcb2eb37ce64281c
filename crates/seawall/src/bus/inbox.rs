//! What an instance makes of the messages that it hears.

use std::time::Duration;

use parking_lot::Mutex;
use seawall_invalidation::{BusMessage, Event, Heard, Peers, Unreadable};
use tokio::time::Instant;

/// The rest of the client, as far as its bus needs it.
pub(crate) trait BusListener: Send + Sync {
    /// Another instance has logged this.
    fn event(&self, sender: u64, event: Event);

    /// Events may have been missed, so nothing that is cached can be trusted.
    fn gap(&self);

    /// A message was none that this release can read.
    fn unreadable(&self, why: Unreadable);

    /// Called with each heartbeat. Returns whether writes are queued, and the longest replica lag of the keyspaces.
    fn beat(&self) -> (bool, Duration);

    /// Whether a write or its repeat is yet to be made.
    fn has_unfinished_writes(&self) -> bool;
}

pub(super) struct Inbox(Mutex<State>);

struct State {
    peers: Peers,
    /// When the latest of its own messages to come back was sent.
    own_heard: Instant,
    /// The two things that are asked of `peers` all the time, as they were at the last look.
    heard_until: Instant,
    replica_lag: Duration,
}

impl Inbox {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self(Mutex::new(State {
            peers: Peers::new(now),
            own_heard: now,
            heard_until: now,
            replica_lag: Duration::ZERO,
        }))
    }

    /// Applies another instance's message. False if it is to be ignored.
    pub(super) fn take(&self, message: &BusMessage<'_>, listener: &dyn BusListener) -> bool {
        let heard = {
            let mut state = self.0.lock();
            state.replica_lag = state.replica_lag.max(message.replica_lag);
            state.peers.hear(message, Instant::now())
        };
        match heard {
            Heard::Late => return false,
            Heard::AfterGap => listener.gap(),
            Heard::InOrder => {}
        }
        message.events().for_each(|event| listener.event(message.sender, event));
        true
    }

    /// Whether an instance that it knows has fallen silent.
    pub(super) fn has_silent_peer(&self) -> bool {
        self.0.lock().peers.has_silent(Instant::now())
    }

    /// Forgets the instances that have long been silent. True if that is a gap.
    pub(super) fn forget_silent(&self) -> bool {
        self.0.lock().peers.forget_silent(Instant::now())
    }

    /// One of the instance's own heartbeats, which was sent then, has come back.
    pub(super) fn note_own(&self, sent: Instant) {
        let mut state = self.0.lock();
        state.own_heard = state.own_heard.max(sent);
        let others = state.peers.heard_until();
        state.heard_until = others.map_or(state.own_heard, |others| others.min(state.own_heard));
        state.replica_lag = state.peers.replica_lag();
    }

    /// Every write before this moment has been applied, or made up for by a gap.
    pub(super) fn heard_until(&self) -> Instant {
        self.0.lock().heard_until
    }

    /// The longest replica lag of any other instance.
    pub(super) fn replica_lag(&self) -> Duration {
        self.0.lock().replica_lag
    }
}
