//! What a flight is to get, for whom and by when.

use std::sync::Arc;

use seawall_policy::{Moment, Purpose};
use seawall_resilience::QuotaPermit;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::functions::OwnLoader;
use super::nested::LoadChain;
use super::shared::{EntryKey, L2Read, LookupError};
use crate::key::AnyKey;

/// What a read's first lookup has had from Redis.
pub(super) struct Finding {
    pub(super) read: Result<(EntryKey, L2Read), LookupError>,
    pub(super) asked_at: Moment,
}

pub(super) struct Request {
    pub(super) key: AnyKey,
    pub(super) purpose: Purpose,
    /// The end of `max_wait`.
    pub(super) deadline: Instant,
    pub(super) loader: Option<OwnLoader>,
    /// Whose `caller_rate` pays for a load.
    pub(super) caller: Option<u64>,
    /// The loads that wait for this one, if a loader has asked for it.
    pub(super) chain: Option<Arc<LoadChain>>,
    /// Its place among the refreshes.
    pub(super) refresh_permit: Option<OwnedSemaphorePermit>,
    /// Its place among the loads that the Bloom filter could not check.
    pub(super) unchecked_permit: Option<QuotaPermit>,
    /// It is a `set` whose value is stored even if another `set` has taken its lease.
    pub(super) replaces_older: bool,
    /// It takes the place of the flight's own first `GET`.
    pub(super) finding: Option<Box<Finding>>,
}

impl Request {
    pub(super) fn new(key: AnyKey, purpose: Purpose, deadline: Instant) -> Self {
        Self {
            key,
            purpose,
            deadline,
            loader: None,
            caller: None,
            chain: None,
            refresh_permit: None,
            unchecked_permit: None,
            replaces_older: false,
            finding: None,
        }
    }

    /// Whether a caller waits for it, as opposed to its being background work or an audit.
    pub(super) fn is_awaited(&self) -> bool {
        self.purpose == Purpose::Read
    }

    /// Whether it only tests the cache or the origin, so that no read is the worse for its refusal.
    pub(super) fn is_optional(&self) -> bool {
        matches!(self.purpose, Purpose::Audit | Purpose::Verify | Purpose::Canary)
    }

    /// Whether it may wait for the origin guard.
    pub(super) fn may_queue(&self) -> bool {
        // The caller of `get_scoped` has its answer by now, and waits only to run the refresh.
        let holds_up_caller =
            !self.is_awaited() && self.loader.as_ref().is_some_and(OwnLoader::is_scoped);
        (!self.is_optional() || self.purpose == Purpose::Canary)
            && !holds_up_caller
            && self.unchecked_permit.is_none()
    }

    /// Its readers are served the old value, and the load is background work.
    pub(super) fn become_refresh(&mut self, permit: OwnedSemaphorePermit) {
        (self.purpose, self.chain, self.refresh_permit) = (Purpose::Refresh, None, Some(permit));
        if let Some(loader) = &self.loader {
            loader.note_refresh();
        }
    }
}
