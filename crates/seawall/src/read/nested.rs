//! Loaders that read through the cache.
//!
//! A loader's task knows which loads are waiting for it. A read made there is refused if it would
//! wait for one of them, and otherwise borrows the permit of the one that waits, so that nested
//! loads finish under any concurrency limit.
//!
//! What a loader reads is stored again in its result, for a whole `ttl`. Say that a writer
//! invalidates a row and then the page that shows it, and the page is loaded on an instance that has
//! not had the lines yet. The page's lease is from after both deletes, so it stands, and the old
//! row in L1 would go to the whole fleet. A load that has a lease therefore sets a *fence*: its reads
//! wait until this instance has applied every line that was logged before the load began.

use std::cell::Cell;
use std::error::Error as StdError;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use seawall_l1::KeyId;
use seawall_resilience::{Guard, ParentPermit};

use crate::answer::{Answer, InputTrust};
use crate::log::BeatCount;
use crate::{Error, Source};

const ERRORS_KEPT: usize = 16;

tokio::task_local! {
    static CURRENT: Arc<LoadChain>;
}

thread_local! {
    /// False shows that [`CURRENT`] is not set, and is cheaper to ask. A panic may leave it true.
    static MAY_BE_IN_LOADER: Cell<bool> = const { Cell::new(false) };
}

/// One running loader call, and the calls that wait for it.
pub(super) struct LoadChain {
    parent: Option<Arc<LoadChain>>,
    keyspace: u64,
    /// Sorted.
    keys: Vec<KeyId>,
    permit: ParentPermit,
    fence: Option<BeatCount>,
    inputs: Mutex<InputTrust>,
    /// The latest errors that its reads have returned.
    errors: Mutex<Vec<Error>>,
    has_failed_partition: AtomicBool,
}

impl LoadChain {
    pub(super) fn new(
        parent: Option<Arc<Self>>,
        keyspace: u64,
        mut keys: Vec<KeyId>,
        permit: ParentPermit,
        fence: Option<BeatCount>,
    ) -> Arc<Self> {
        keys.sort_unstable();
        let fence = fence.or_else(|| parent.as_ref()?.fence);

        Arc::new(Self {
            parent,
            keyspace,
            keys,
            permit,
            fence,
            inputs: Mutex::default(),
            errors: Mutex::default(),
            has_failed_partition: AtomicBool::new(false),
        })
    }

    /// The loader call that this task is running, if any.
    pub(super) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// Whether this task is running a loader call. Every hit asks.
    #[inline(always)]
    pub(super) fn is_running() -> bool {
        MAY_BE_IN_LOADER.get() && CURRENT.try_with(|_| ()).is_ok()
    }

    pub(super) fn scope<F: Future + Unpin>(
        self: Arc<Self>,
        mut loader: F,
    ) -> impl Future<Output = F::Output> {
        let flagged = poll_fn(move |context| {
            let before = MAY_BE_IN_LOADER.replace(true);
            let poll = Pin::new(&mut loader).poll(context);
            MAY_BE_IN_LOADER.set(before);
            poll
        });
        CURRENT.scope(self, flagged)
    }

    pub(super) fn fence(&self) -> Option<BeatCount> {
        self.fence
    }

    pub(super) fn inputs(&self) -> InputTrust {
        *self.inputs.lock()
    }

    pub(super) fn downgrade(&self, to: InputTrust) {
        let mut inputs = self.inputs.lock();
        *inputs = to.max(*inputs);
    }

    /// One of the loader's reads has ended.
    pub(super) fn note(&self, result: &Result<Answer, Error>) {
        match result {
            Ok(it) if it.stale || it.source == Source::Fallback => {
                self.downgrade(InputTrust::Degraded)
            }
            Ok(it) if it.is_unchecked => self.downgrade(it.inputs.max(InputTrust::Unchecked)),
            Ok(it) => self.downgrade(it.inputs),
            Err(error) => {
                let mut errors = self.errors.lock();
                errors.truncate(ERRORS_KEPT - 1);
                errors.insert(0, error.clone());
            }
        }
    }

    /// One of its reads, of a keyspace with partitions, has failed.
    pub(super) fn note_failed_partition(&self) {
        self.calls().for_each(|call| call.has_failed_partition.store(true, SeqCst));
    }

    pub(super) fn has_failed_partition(&self) -> bool {
        self.has_failed_partition.load(SeqCst)
    }

    /// The error of one of its reads that the loader has passed on. Wrappers such as `anyhow` hide
    /// the type of what they hold, and show only its text and its source.
    pub(super) fn read_behind(&self, error: &(dyn StdError + 'static)) -> Option<Error> {
        let errors = self.errors.lock();
        // Errors of no size share one address, so the source's text counts too.
        let signs = |error: &dyn StdError| {
            let source = error.source().map(|it| (std::ptr::from_ref(it).addr(), it.to_string()));
            (error.to_string(), source)
        };
        std::iter::successors(Some(error), |it| (*it).source()).find_map(|cause| {
            let by_signs = || errors.iter().find(|it| signs(it) == signs(cause));
            cause.downcast_ref().or_else(by_signs).cloned()
        })
    }

    pub(super) fn is_loading(&self, keyspace: u64, key: &[u8]) -> bool {
        self.calls().any(|call| {
            call.keyspace == keyspace && call.keys.binary_search_by(|it| it[..].cmp(key)).is_ok()
        })
    }

    /// The permit of the innermost call that runs under `guard`.
    pub(super) fn permit_of(&self, guard: &Guard) -> Option<ParentPermit> {
        self.calls().map(|call| &call.permit).find(|permit| permit.is_from(guard)).cloned()
    }

    fn calls(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |call| call.parent.as_deref())
    }
}
