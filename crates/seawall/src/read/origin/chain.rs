//! Loaders that read through the cache.
//!
//! A loader's task knows which loads are waiting for it. A read made there is refused if it would
//! wait for one of them, and otherwise borrows the permit of the one that waits, so that nested
//! loads finish under any concurrency limit.

use std::collections::HashSet;
use std::sync::Arc;

use seawall_l1::KeyId;
use seawall_resilience::{Guard, ParentPermit};

tokio::task_local! {
    static CURRENT: Arc<LoadChain>;
}

/// One running loader call, and the calls that wait for it.
pub(in crate::read) struct LoadChain {
    parent: Option<Arc<LoadChain>>,
    keyspace: u64,
    keys: HashSet<KeyId>,
    permit: ParentPermit,
}

impl LoadChain {
    pub(super) fn new(
        parent: Option<Arc<Self>>,
        keyspace: u64,
        keys: HashSet<KeyId>,
        permit: ParentPermit,
    ) -> Self {
        Self { parent, keyspace, keys, permit }
    }

    /// The loader call that this task is running, if any.
    pub(in crate::read) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    pub(super) fn scope<F: Future>(self, loader: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(Arc::new(self), loader)
    }

    pub(super) fn is_loading(&self, keyspace: u64, key: &[u8]) -> bool {
        self.calls().any(|call| call.keyspace == keyspace && call.keys.contains(key))
    }

    /// The permit of the innermost call that runs under `guard`.
    pub(super) fn permit_of(&self, guard: &Guard) -> Option<ParentPermit> {
        self.calls().map(|call| &call.permit).find(|permit| permit.is_from(guard)).cloned()
    }

    fn calls(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |call| call.parent.as_deref())
    }
}
