//! The tokio runtime that a client's tasks run on.
//!
//! A client may be called from any thread, with another runtime or with none. So all I/O and every
//! timer belongs to this runtime, and a caller's own task only waits to be woken. When the runtime
//! ends it drops the client's tasks, which wakes whoever waits for them.

use std::panic::resume_unwind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, ErrorKind};

pub(crate) struct Runtime {
    handle: Handle,
    is_gone: AtomicBool,
}

impl Runtime {
    pub(super) fn current() -> Self {
        Self { handle: Handle::current(), is_gone: AtomicBool::new(false) }
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.handle
    }

    /// The runtime has dropped the client's tasks.
    pub(crate) fn mark_gone(&self) {
        self.is_gone.store(true, SeqCst);
    }

    /// Fails once the runtime is gone.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.is_gone.load(SeqCst) { Err(gone()) } else { Ok(()) }
    }

    /// Runs the work in a task of the client's, and waits for it. The task goes on if the caller is
    /// dropped, and its panic becomes the caller's.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Error> {
        match self.handle.spawn(work).await {
            Ok(output) => Ok(output),
            Err(error) => error.try_into_panic().map_or(Err(gone()), |panic| resume_unwind(panic)),
        }
    }

    /// `None` at the deadline, or if the runtime ends. The timer is always the client's runtime's.
    pub(crate) async fn timeout_at<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        if Handle::try_current().is_ok_and(|current| current.id() == self.handle.id()) {
            return timeout_at(deadline, work).await.ok();
        }
        let timer = async move { sleep_until(deadline).await };
        let from_elsewhere = async {
            tokio::select! {
                biased;
                output = work => Some(output),
                _ = AbortOnDropHandle::new(self.handle.spawn(timer)) => None,
            }
        };
        Box::pin(from_elsewhere).await
    }
}

fn gone() -> Error {
    Error::new(ErrorKind::Closed, "the tokio runtime that built the client is not running any more")
}
