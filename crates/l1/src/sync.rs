//! What threads share the level through. `tests/interleavings` has its own module in place of this
//! one, to run the level under a scheduler that tries many orders.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

pub(crate) use parking_lot::{Mutex, MutexGuard, RwLock};
pub(crate) use thread_local::ThreadLocal;

/// A lock that one thread takes all the time, and others a few times a second. It keeps no list of
/// waiters, so letting go of it is a plain store, where a `Mutex` would add an eighth to a hit.
pub(crate) type OwnMutex<T> = spin::mutex::SpinMutex<T, Nap>;
pub(crate) type OwnGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;

/// Whoever finds an [`OwnMutex`] taken sleeps, because its holder may need the core.
pub(crate) struct Nap;

impl spin::RelaxStrategy for Nap {
    #[cold]
    fn relax() {
        std::thread::sleep(Duration::from_micros(10));
    }
}
