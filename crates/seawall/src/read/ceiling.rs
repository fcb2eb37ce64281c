//! A running loader's place under the client's ceiling.
//!
//! The loader gives it up while it waits for other loads. Those may need a place themselves, or a permit
//! whose holder is waiting for one, so keeping it could leave them all waiting for each other.

use std::sync::Arc;

use parking_lot::Mutex;
use seawall_resilience::{Guard, Permit, Priority};
use tokio::time::Instant;

pub(super) struct CeilingPlace {
    ceiling: Guard,
    state: Mutex<State>,
}

struct State {
    permit: Option<Permit>,
    /// The loader's reads that are waiting, and one more once it has ended.
    pauses: usize,
}

/// One of the loader's reads is waiting for a flight.
pub(super) struct Pause(Arc<CeilingPlace>);

impl CeilingPlace {
    pub(super) fn new(ceiling: Guard, permit: Option<Permit>) -> Arc<Self> {
        Arc::new(Self { ceiling, state: Mutex::new(State { permit, pauses: 0 }) })
    }

    pub(super) fn pause(self: &Arc<Self>) -> Pause {
        self.give_up();
        Pause(Arc::clone(self))
    }

    /// For good, unless it is a part of a [`Pause`].
    pub(super) fn give_up(&self) {
        let mut state = self.state.lock();
        (state.permit, state.pauses) = (None, state.pauses + 1);
    }
}

impl Pause {
    /// If it is the last, waits for a place again, ahead of the loads that have yet to begin.
    pub(super) async fn end(self, deadline: Instant) {
        let place = Arc::clone(&self.0);
        drop(self);
        if place.state.lock().pauses == 0 {
            let permit = place.ceiling.acquire(Priority::Urgent, deadline).await.ok();
            let mut state = place.state.lock();
            state.permit = permit.filter(|_| state.pauses == 0);
        }
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.state.lock().pauses -= 1;
    }
}
