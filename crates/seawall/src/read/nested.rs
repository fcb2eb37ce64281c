//! Loaders that read through the cache.
//!
//! A loader's task knows which loads are waiting for it. A read made there is refused if it would
//! wait for one of them, and otherwise borrows the permit of the one that waits, so that nested
//! loads finish under any concurrency limit.
//! What the reads mean for the loader's value is in [`super::tracker`].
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

use super::ceiling::{CeilingPlace, Pause};
use super::tracker::Tracker;
use crate::Error;

const ERRORS_KEPT: usize = 16;

tokio::task_local! {
    static CURRENT: Nesting;
}

thread_local! {
    /// False shows that [`CURRENT`] is not set, and is cheaper to ask. A panic may leave it true.
    static MAY_BE_IN_LOADER: Cell<bool> = const { Cell::new(false) };
}

/// The loader call that a read is a part of.
#[derive(Clone)]
pub(crate) struct Nesting {
    chain: Arc<LoadChain>,
    /// `None` inside `untracked`.
    tracker: Option<Arc<Tracker>>,
}

impl Nesting {
    pub(super) fn new(chain: Arc<LoadChain>, tracker: Arc<Tracker>) -> Self {
        Self { chain, tracker: Some(tracker) }
    }

    /// The loader call that this task is running, or working for.
    pub(crate) fn current() -> Option<Self> {
        CURRENT.try_with(|it| it.chain.is_running().then(|| it.clone())).ok().flatten()
    }

    /// Whether there is one. Every hit asks.
    #[inline(always)]
    pub(super) fn exists() -> bool {
        MAY_BE_IN_LOADER.get() && CURRENT.try_with(|it| it.chain.is_running()).unwrap_or(false)
    }

    /// Makes the future's reads a part of this call.
    pub(crate) fn scope<F: Future + Unpin>(self, mut reads: F) -> impl Future<Output = F::Output> {
        let flagged = poll_fn(move |context| {
            let before = MAY_BE_IN_LOADER.replace(true);
            let poll = Pin::new(&mut reads).poll(context);
            MAY_BE_IN_LOADER.set(before);
            poll
        });
        CURRENT.scope(self, flagged)
    }

    /// The same call, for reads that its values are not to depend on.
    pub(crate) fn untracked(self) -> Self {
        Self { tracker: None, ..self }
    }

    pub(super) fn chain(&self) -> &Arc<LoadChain> {
        &self.chain
    }

    pub(crate) fn tracker(&self) -> Option<&Tracker> {
        self.tracker.as_deref()
    }
}

/// One running loader call, and the calls that wait for it.
pub(super) struct LoadChain {
    parent: Option<Arc<LoadChain>>,
    keyspace: u64,
    /// Sorted.
    keys: Vec<KeyId>,
    permit: ParentPermit,
    ceiling: Arc<CeilingPlace>,
    has_read: AtomicBool,
    /// The latest errors that its reads have returned.
    errors: Mutex<Vec<Error>>,
    has_failed_partition: AtomicBool,
    has_ended: AtomicBool,
}

impl LoadChain {
    pub(super) fn new(
        parent: Option<Arc<Self>>,
        keyspace: u64,
        mut keys: Vec<KeyId>,
        permit: ParentPermit,
        ceiling: Arc<CeilingPlace>,
    ) -> Arc<Self> {
        keys.sort_unstable();
        Arc::new(Self {
            parent,
            keyspace,
            keys,
            permit,
            ceiling,
            has_read: AtomicBool::new(false),
            errors: Mutex::default(),
            has_failed_partition: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
        })
    }

    /// From now on, a task that the loader has left running reads like any other.
    pub(super) fn end(&self) {
        self.has_ended.store(true, SeqCst);
        self.ceiling.give_up();
    }

    /// The loader is about to wait for another load.
    pub(super) fn pause(&self) -> Pause {
        self.ceiling.pause()
    }

    pub(super) fn note_read(&self) {
        self.has_read.store(true, SeqCst);
    }

    /// Whether the loader has read through the cache.
    pub(super) fn has_read(&self) -> bool {
        self.has_read.load(SeqCst)
    }

    fn is_running(&self) -> bool {
        !self.has_ended.load(SeqCst)
    }

    /// One of the loader's reads has failed.
    pub(super) fn note_error(&self, error: &Error) {
        let mut errors = self.errors.lock();
        errors.truncate(ERRORS_KEPT - 1);
        errors.insert(0, error.clone());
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
