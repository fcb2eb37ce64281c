//! Loaders that read through the cache.
//!
//! A loader's task knows which loads are waiting for it. A read made there is refused if it would
//! wait for one of them, and otherwise borrows the permit of the one that waits, so that nested
//! loads finish under any concurrency limit.

use std::collections::HashSet;
use std::sync::Arc;

use seawall_l1::KeyId;
use seawall_resilience::{Claim, Guard, Loan};

use crate::client::Space;

tokio::task_local! {
    static CURRENT: Arc<Lineage>;
}

/// One running loader call.
pub(crate) struct Lineage {
    pub(super) parent: Option<Arc<Lineage>>,
    pub(super) space: Arc<Space>,
    pub(super) keys: HashSet<KeyId>,
    pub(super) guard: Guard,
    pub(super) loan: Loan,
}

impl Lineage {
    /// The loader call that this task is running, if any.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    pub(super) fn scope<F: Future>(self, loader: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(Arc::new(self), loader)
    }

    pub(crate) fn is_loading(&self, space: &Arc<Space>, key: &[u8]) -> bool {
        self.chain().any(|call| Arc::ptr_eq(&call.space, space) && call.keys.contains(key))
    }

    /// The standing that a read has with `guard`.
    pub(crate) fn claim(lineage: Option<&Self>, guard: &Guard) -> Claim {
        let lender = lineage.and_then(|it| it.chain().find(|call| call.guard.same_as(guard)));
        lender.map_or(Claim::Caller, |call| Claim::Nested(call.loan.clone()))
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |call| call.parent.as_deref())
    }
}
