//! What a client takes from its surroundings: time, hash keys, tasks, timers, and a place to report to.
//!
//! Everything that would make two runs differ comes through here, so the simulator can replace it.

mod activity;
mod clock;
mod runtime;
mod timers;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use seawall_l1::KeyHasher;
use seawall_policy::Moment;
use seawall_resilience::deadline_after;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::activity::Activity;
pub(crate) use self::clock::Clock;
#[cfg(feature = "test-util")]
pub use self::clock::TestClock;
use self::runtime::Runtime;
use self::timers::Timers;
pub(crate) use self::timers::{NextRun, Timer};
use crate::Error;
use crate::observe::{Recorder, Spans};

pub(crate) struct Env {
    clock: Clock,
    runtime: Runtime,
    timers: Arc<Timers>,
    activity: Activity,
    spans: Spans,
    recorder: Option<Arc<dyn Recorder>>,
    pending_tasks: TaskTracker,
    closed: AtomicBool,
    stop: CancellationToken,
}

impl Env {
    /// Tasks will run on the current runtime.
    pub(crate) fn new(clock: Clock, spans: Spans, recorder: Option<Arc<dyn Recorder>>) -> Self {
        let timers = Arc::new(Timers::new());
        Self {
            clock,
            runtime: Runtime::current(),
            activity: Activity::new(timers.timer()),
            timers,
            spans,
            recorder,
            pending_tasks: TaskTracker::new(),
            closed: AtomicBool::new(false),
            stop: CancellationToken::new(),
        }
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

    pub(crate) fn timers(&self) -> &Arc<Timers> {
        &self.timers
    }

    pub(crate) fn activity(&self) -> &Activity {
        &self.activity
    }

    /// When a job should wake to see this moment of the client's clock. One that a test advances can
    /// get there at any time, so it is looked at every 10 ms.
    pub(crate) fn instant_of(&self, moment: Moment) -> Instant {
        let longest = if self.clock.can_jump() { Duration::from_millis(10) } else { Duration::MAX };
        deadline_after(moment.since(self.now()).min(longest))
    }

    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.runtime.handle().spawn(task)
    }

    /// Runs a background task until it ends or the client stops.
    pub(crate) fn spawn_until_stopped(&self, task: impl Future<Output = ()> + Send + 'static) {
        // Unboxed, the wrapper would have room for the task twice.
        self.spawn(self.stop.clone().run_until_cancelled_owned(Box::pin(task)));
    }

    /// Runs work that keeps a thread busy. The simulator has only one thread. `None` if the work
    /// panics or the runtime is going away.
    pub(crate) async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        match self.clock.is_simulated() {
            true => Some(work()),
            false => self.runtime.handle().spawn_blocking(work).await.ok(),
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
