//! A few keys that have loaded before, with which a breaker in doubt can test the origin.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::key::AnyKey;

const MOST_KEPT: usize = 4;

#[derive(Clone)]
pub(in crate::read) struct GoodKey {
    pub(in crate::read) key: AnyKey,
    /// Its loader read other keys through the cache.
    pub(in crate::read) is_derived: bool,
}

/// The one whose turn is next comes first.
#[derive(Default)]
pub(in crate::read) struct GoodKeys {
    keys: Mutex<VecDeque<GoodKey>>,
    is_full: AtomicBool,
}

impl GoodKeys {
    /// The key has just loaded.
    pub(super) fn add(&self, key: &AnyKey, is_derived: bool) {
        // One key is as good as another, so it is not worth a wait.
        let Some(mut keys) = self.keys.try_lock() else { return };
        keys.truncate(MOST_KEPT - 1);
        keys.push_front(GoodKey { key: key.clone(), is_derived });
        self.is_full.store(keys.len() == MOST_KEPT, Relaxed);
    }

    /// The key has loaded on another instance.
    pub(in crate::read) fn add_if_room(&self, key: &AnyKey, is_derived: bool) {
        if !self.is_full.load(Relaxed) {
            self.add(key, is_derived);
        }
    }

    pub(in crate::read) fn peek(&self) -> Option<GoodKey> {
        self.keys.lock().front().cloned()
    }

    /// Takes them in turn.
    pub(in crate::read) fn next(&self) -> Option<GoodKey> {
        let mut keys = self.keys.lock();
        let next = keys.pop_front()?;
        keys.push_back(next.clone());
        Some(next)
    }
}
