//! What threads share the level through. `tests/interleavings` has its own module in place of this
//! one, to run the level under a scheduler that tries many orders.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

pub(crate) use parking_lot::{Mutex, MutexGuard, RwLock};
use spin::mutex::SpinMutex;
pub(crate) use spin::mutex::SpinMutexGuard as OwnGuard;
pub(crate) use thread_local::ThreadLocal;

/// How often a thread tries for an [`OwnMutex`] before it lets the holder have its core.
const TRIES: usize = 1000;
const NAP: Duration = Duration::from_micros(10);

/// A lock that one thread takes all the time, and others a few times a second. It keeps no list of
/// waiters, so letting go of it is a plain store, where a `Mutex` would add a tenth to a hit.
pub(crate) struct OwnMutex<T>(SpinMutex<T>);

impl<T> OwnMutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> OwnGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.wait())
    }

    /// It tries many times in a row, because a busy owner lets go only for a few nanoseconds.
    #[cold]
    fn wait(&self) -> OwnGuard<'_, T> {
        loop {
            if let Some(guard) = (0..TRIES).find_map(|_| self.0.try_lock()) {
                return guard;
            }
            std::thread::sleep(NAP);
        }
    }
}
