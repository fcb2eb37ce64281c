//! The tokio runtime that a client's tasks run on, and noticing that it no longer does.
//!
//! A client in a `static` can outlive its runtime, or be called from elsewhere while nothing drives
//! that runtime. Such a caller may have no timers of its own, so a thread watches in its place. The
//! thread is started by the first call from elsewhere, and ends with the client.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Once, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, ErrorKind};

const PULSE_EVERY: Duration = Duration::from_millis(500);
const STALLED_AFTER: Duration = Duration::from_secs(3);

pub(crate) struct Runtime {
    handle: Handle,
    pulse: Arc<Pulse>,
    watchdog: Once,
}

struct Pulse {
    /// By the system's clock, because tokio's can be paused.
    last: Mutex<std::time::Instant>,
    /// The watchdog has found the pulse missing.
    stalled: AtomicBool,
    gone: AtomicBool,
    stopped: Notify,
}

impl Pulse {
    fn is_missing(&self) -> bool {
        self.last.lock().elapsed() > STALLED_AFTER
    }
}

impl Runtime {
    pub(super) fn current() -> Self {
        let (last, (stalled, gone, stopped)) =
            (std::time::Instant::now().into(), Default::default());
        let pulse = Arc::new(Pulse { last, stalled, gone, stopped });
        Self { handle: Handle::current(), pulse, watchdog: Once::new() }
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Shows that the runtime runs, for as long as this is polled.
    pub(crate) async fn keep_pulse(&self) {
        loop {
            *self.pulse.last.lock() = std::time::Instant::now();
            self.pulse.stalled.store(false, SeqCst);
            sleep(PULSE_EVERY).await;
        }
    }

    /// The runtime has dropped the client's tasks.
    pub(crate) fn mark_gone(&self) {
        self.pulse.gone.store(true, SeqCst);
        self.pulse.stopped.notify_waiters();
    }

    /// Whether the runtime is gone, or has run nothing for a while and is not running this either.
    pub(crate) fn has_stopped(&self) -> bool {
        self.pulse.gone.load(SeqCst) || self.pulse.is_missing() && !self.is_current()
    }

    /// As [`has_stopped`](Self::has_stopped), from what is known already.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.pulse.gone.load(SeqCst) || self.pulse.stalled.load(SeqCst) && !self.is_current() {
            let message = "the tokio runtime that built the client is not running any more";
            return Err(Error::new(ErrorKind::Closed, message));
        }
        Ok(())
    }

    /// Awaits what depends on the client's tasks, unless the runtime stops first.
    pub(crate) async fn watch<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        tokio::select! {
            biased;
            output = work => Ok(output),
            error = self.stopped(), if !self.is_current() => Err(error),
        }
    }

    /// `None` at the deadline, or if the runtime stops. The timer is always the client's runtime's.
    pub(crate) async fn timeout_at<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        if self.is_current() {
            return timeout_at(deadline, work).await.ok();
        }
        let timer = async move { sleep_until(deadline).await };
        let from_elsewhere = async {
            tokio::select! {
                biased;
                output = work => Some(output),
                _ = AbortOnDropHandle::new(self.handle.spawn(timer)) => None,
                _ = self.stopped() => None,
            }
        };
        Box::pin(from_elsewhere).await
    }

    async fn stopped(&self) -> Error {
        self.watchdog.call_once(|| {
            let (pulse, name) = (Arc::downgrade(&self.pulse), "seawall-watchdog".into());
            // Without the thread, only a runtime that is gone is noticed.
            let _ = thread::Builder::new().name(name).spawn(move || watch_over(&pulse));
        });
        loop {
            let stopped = self.pulse.stopped.notified();
            if let Err(error) = self.check() {
                return error;
            }
            stopped.await;
        }
    }

    fn is_current(&self) -> bool {
        Handle::try_current().is_ok_and(|current| current.id() == self.handle.id())
    }
}

fn watch_over(pulse: &Weak<Pulse>) {
    // A whole process that was stopped has no pulse either, so it is missed twice before it counts.
    let mut was_missing = false;
    while let Some(pulse) = pulse.upgrade().filter(|pulse| !pulse.gone.load(SeqCst)) {
        if std::mem::replace(&mut was_missing, pulse.is_missing()) && was_missing {
            pulse.stalled.store(true, SeqCst);
            pulse.stopped.notify_waiters();
        }
        drop(pulse);
        thread::sleep(PULSE_EVERY);
    }
}
