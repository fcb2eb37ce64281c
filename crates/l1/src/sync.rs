//! What threads share the level through. `tests/interleavings` has its own module in place of this
//! one, to run the level under a scheduler that tries many orders.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

pub(crate) use parking_lot::{Mutex, MutexGuard, RwLock};
pub(crate) use thread_local::ThreadLocal;
