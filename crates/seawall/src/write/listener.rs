//! The state of the subscription, and what its news means for the process.

use std::sync::Arc;

use parking_lot::Mutex;
use seawall_invalidation::{BusError, CatchUp, Change, Listener};
use seawall_policy::Moment;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Registry;
use crate::env::Env;
use crate::observe::Count;

#[derive(Clone, Default, PartialEq)]
enum State {
    #[default]
    Starting,
    Live,
    Lost(String),
}

pub(crate) struct Subscription {
    env: Arc<Env>,
    registry: Arc<Registry>,
    state: Mutex<State>,
    changed: Notify,
    notices: Count,
    unreadable: Count,
    gaps: Count,
}

impl Subscription {
    pub(crate) fn new(env: Arc<Env>, registry: Arc<Registry>) -> Self {
        Self {
            env,
            registry,
            state: Mutex::default(),
            changed: Notify::new(),
            notices: Count::default(),
            unreadable: Count::default(),
            gaps: Count::default(),
        }
    }

    /// Waits until the first attempt to subscribe has succeeded or failed.
    pub(crate) async fn first_result(&self) {
        self.changed.notified().await;
    }

    pub(crate) fn catch_up(&self) -> &CatchUp {
        self.registry.catch_up()
    }

    /// Why notices may be going unheard, if they may.
    pub(crate) fn problem(&self) -> Option<String> {
        (self.env.now() >= self.registry.trust().live_until()).then(|| match &*self.state.lock() {
            State::Lost(cause) => cause.clone(),
            State::Starting | State::Live => "no heartbeat has come back lately".into(),
        })
    }

    /// The notices, the unreadable messages and the gaps so far.
    pub(crate) fn counts(&self) -> [u64; 3] {
        [&self.notices, &self.unreadable, &self.gaps].map(Count::get)
    }

    /// Returns the state before.
    fn enter(&self, state: State) -> State {
        let before = std::mem::replace(&mut *self.state.lock(), state);
        self.changed.notify_one();
        before
    }
}

impl Listener for Subscription {
    fn heard(&self, change: &Change) {
        self.registry.apply(change);
        self.notices.add();
    }

    fn unreadable(&self) {
        self.unreadable.add();
    }

    /// Rule 7: nothing stays verified, and each record is read again before anything is.
    fn gap(&self) {
        self.registry.records().iter().for_each(|record| record.missed_notices());
        if *self.state.lock() == State::Live {
            self.gaps.add();
        }
    }

    fn live(&self, until: Instant) {
        self.registry.trust().set_live_until(self.env.clock().moment_of(until));
        if let State::Lost(_) = self.enter(State::Live) {
            tracing::info!(namespace = self.registry.namespace(), "the subscription is live");
        }
    }

    fn lost(&self, cause: &BusError) {
        self.registry.trust().set_live_until(Moment::PAST);
        if *self.state.lock() == State::Live {
            self.gap();
        }
        let (BusError::Outage(cause) | BusError::Refused(cause)) = cause;
        if let State::Starting | State::Live = self.enter(State::Lost(cause.clone()))
            && !self.env.stop().is_cancelled()
        {
            let namespace = self.registry.namespace();
            tracing::warn!(namespace, cause, "the subscription is down: L1 is unverified");
        }
    }
}
