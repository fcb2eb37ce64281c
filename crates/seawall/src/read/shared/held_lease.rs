//! A lease that cannot be forgotten.

use std::sync::Arc;

use seawall_l2_redis::{Lease, LeaseUpdate};

use crate::write::Writer;

/// Dropping it releases the lease, so that other instances need not wait for it to lapse.
pub(in crate::read) struct HeldLease {
    lease: Lease,
    /// `None` once somebody else has undertaken to end the lease.
    writer: Option<Arc<Writer>>,
}

impl HeldLease {
    pub(super) fn new(lease: Lease, writer: Arc<Writer>) -> Self {
        Self { lease, writer: Some(writer) }
    }

    pub(in crate::read) fn lease(&self) -> &Lease {
        &self.lease
    }

    /// For a caller that is about to end the lease.
    pub(in crate::read) fn into_lease(mut self) -> Lease {
        self.writer = None;
        self.lease.clone()
    }

    /// Ends the lease in a task of its own, which a shutdown waits for.
    pub(super) fn end_in_background(&mut self, update: impl FnOnce(&Lease) -> LeaseUpdate) {
        let Some(writer) = self.writer.take() else { return };
        let (env, update) = (Arc::clone(writer.env()), update(&self.lease));
        env.spawn(env.pending_tasks().track_future(async move {
            Some(writer.l2()?.entries().update_leases(vec![update]).await)
        }));
    }
}

impl Drop for HeldLease {
    fn drop(&mut self) {
        self.end_in_background(Lease::release);
    }
}
