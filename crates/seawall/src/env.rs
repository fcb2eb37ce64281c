//! What a client takes from its surroundings: time, hash keys, tasks, and a place to report to.
//!
//! Everything that would make two runs differ comes through here, so the simulator can replace it.

mod clock;
mod runtime;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use seawall_l1::KeyHasher;
use seawall_policy::Moment;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::clock::Clock;
#[cfg(feature = "test-util")]
pub use self::clock::TestClock;
use self::runtime::Runtime;
use crate::Error;
use crate::observe::{Recorder, Spans};

pub(crate) struct Env {
    clock: Clock,
    runtime: Runtime,
    spans: Spans,
    recorder: Option<Arc<dyn Recorder>>,
    pending_tasks: TaskTracker,
    closed: AtomicBool,
    stop: CancellationToken,
}

impl Env {
    /// Tasks will run on the current runtime.
    pub(crate) fn new(clock: Clock, spans: Spans, recorder: Option<Arc<dyn Recorder>>) -> Self {
        let (pending_tasks, closed, stop) = Default::default();
        Self { clock, runtime: Runtime::current(), spans, recorder, pending_tasks, closed, stop }
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
    }

    pub(crate) fn now(&self) -> Moment {
        self.clock.now()
    }

    /// Keyed at random, so that nobody can choose keys that collide.
    pub(crate) fn hasher(&self) -> KeyHasher {
        if self.clock.is_simulated() { KeyHasher::fixed() } else { KeyHasher::random() }
    }

    pub(crate) fn spans(&self) -> &Spans {
        &self.spans
    }

    pub(crate) fn recorder(&self) -> Option<&dyn Recorder> {
        self.recorder.as_deref()
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.runtime.handle().spawn(task)
    }

    /// Runs a background task until it ends or `stop` is cancelled.
    pub(crate) fn spawn_until(
        &self,
        stop: &CancellationToken,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        // Unboxed, the wrapper would have room for the task twice.
        self.spawn(stop.clone().run_until_cancelled_owned(Box::pin(task)));
    }

    /// Runs work that keeps a thread busy. The simulator has only one thread.
    pub(crate) async fn run_blocking(&self, work: impl FnOnce() + Send + 'static) {
        match self.clock.is_simulated() {
            true => work(),
            // It fails only if the work panics or the runtime is going away.
            false => drop(self.runtime.handle().spawn_blocking(work).await),
        }
    }

    /// Commits and releases of leases: the short tasks that a shutdown waits for.
    pub(crate) fn pending_tasks(&self) -> &TaskTracker {
        &self.pending_tasks
    }

    /// From here on, reads and writes fail.
    pub(crate) fn close(&self) {
        self.closed.store(true, SeqCst);
    }

    pub(crate) fn check_open(&self) -> Result<(), Error> {
        self.runtime.check()?;
        if self.closed.load(SeqCst) { Err(Error::closed()) } else { Ok(()) }
    }

    /// Cancelled when the client has shut down or is dropped.
    pub(crate) fn stop(&self) -> &CancellationToken {
        &self.stop
    }
}

/// Makes the ids and the random choices of this thread's clients follow from `seed`.
#[cfg(feature = "__simulation")]
pub fn seed_thread(seed: u64) {
    fastrand::seed(seed);
    seawall_invalidation::seed_ids(fastrand::u64(..));
}
