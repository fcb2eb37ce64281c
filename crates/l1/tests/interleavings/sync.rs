//! In place of the library's `sync`: shuttle's types, with the methods that the library calls.

use std::sync::OnceLock;

pub(crate) use shuttle::sync::MutexGuard;
pub(crate) use shuttle::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use shuttle::sync::{RwLockReadGuard, RwLockWriteGuard};

pub(crate) type OwnMutex<T> = Mutex<T>;
pub(crate) type OwnGuard<'a, T> = MutexGuard<'a, T>;

const MAX_THREADS: usize = 3;

pub(crate) struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

pub(crate) struct RwLock<T>(shuttle::sync::RwLock<T>);

impl<T> RwLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(shuttle::sync::RwLock::new(value))
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap()
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap()
    }
}

/// shuttle runs all its threads on one of the system's, so the real type would give them one value.
pub(crate) struct ThreadLocal<T>([OnceLock<T>; MAX_THREADS]);

impl<T> ThreadLocal<T> {
    pub(crate) fn new() -> Self {
        Self(Default::default())
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.own().get()
    }

    pub(crate) fn get_or(&self, make: impl FnOnce() -> T) -> &T {
        self.own().get_or_init(make)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(OnceLock::get)
    }

    fn own(&self) -> &OnceLock<T> {
        &self.0[usize::from(shuttle::current::me())]
    }
}
