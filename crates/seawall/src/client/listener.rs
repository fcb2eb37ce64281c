//! What the subscription's news means for the process.

use std::sync::Weak;
use std::time::Instant;

use seawall_invalidation::{BusError, Change, Listener};
use seawall_policy::Moment;
use tokio::sync::watch;

use super::Hub;
use crate::stats::Count;

#[derive(Default)]
pub(super) struct Subscription {
    /// `None` until the first attempt has an outcome.
    state: watch::Sender<Option<Result<(), BusError>>>,
    pub(super) notices: Count,
    pub(super) unreadable: Count,
    pub(super) gaps: Count,
}

impl Subscription {
    pub(super) async fn first_result(&self) {
        // The sender is `self`, so it cannot be dropped meanwhile.
        let _ = self.state.subscribe().wait_for(Option::is_some).await;
    }

    pub(super) fn problem(&self) -> String {
        match &*self.state.borrow() {
            Some(Err(BusError::Outage(cause) | BusError::Refused(cause))) => cause.clone(),
            _ => "no heartbeat has come back lately".into(),
        }
    }

    fn is_live(&self) -> bool {
        matches!(*self.state.borrow(), Some(Ok(())))
    }
}

pub(super) struct Hearing(pub(super) Weak<Hub>);

impl Listener for Hearing {
    fn heard(&self, change: &Change) {
        let Some(hub) = self.0.upgrade() else { return };
        hub.forget(change);
        hub.subscription.notices.add();
    }

    fn unreadable(&self) {
        let Some(hub) = self.0.upgrade() else { return };
        hub.subscription.unreadable.add();
    }

    /// Rule 7: nothing stays verified, and each record is read again before anything is.
    fn gap(&self) {
        let Some(hub) = self.0.upgrade() else { return };
        hub.spaces().iter().for_each(|space| space.doubt());
        if hub.subscription.is_live() {
            hub.subscription.gaps.add();
        }
    }

    fn live(&self, until: Instant) {
        let Some(hub) = self.0.upgrade() else { return };
        hub.trust.set_live_until(hub.clock.moment_of(until));
        if let Some(Err(_)) = hub.subscription.state.send_replace(Some(Ok(()))) {
            tracing::info!(namespace = &*hub.namespace, "the subscription is live");
        }
    }

    fn lost(&self, cause: &BusError) {
        let Some(hub) = self.0.upgrade() else { return };
        hub.trust.set_live_until(Moment::PAST);
        if hub.subscription.is_live() {
            self.gap();
        }
        if let None | Some(Ok(())) = hub.subscription.state.send_replace(Some(Err(cause.clone()))) {
            let (namespace, cause) = (&*hub.namespace, hub.subscription.problem());
            tracing::warn!(namespace, cause, "the subscription is down: L1 is unverified");
        }
    }
}
