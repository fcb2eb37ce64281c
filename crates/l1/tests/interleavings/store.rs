//! In place of the library's `store`: a map in which each operation is one step, as it is in moka.

use std::collections::HashMap;

use crate::KeyHasher;
use crate::entry::{Stored, WhenFull};
use crate::sync::Mutex;

#[derive(Default)]
pub struct Usage;

pub(crate) struct Store(Mutex<HashMap<Vec<u8>, Stored>>);

impl Store {
    pub(crate) fn new(_entries: u64, _bytes: u64, _hasher: KeyHasher) -> Option<Self> {
        Some(Self(Mutex::new(HashMap::new())))
    }

    pub(crate) fn get(&self, key: &[u8]) -> Option<Stored> {
        self.0.lock().get(key).cloned()
    }

    pub(crate) fn insert(&self, key: &[u8], stored: Stored, _: WhenFull) -> bool {
        self.0.lock().insert(key.to_vec(), stored);
        true
    }

    pub(crate) fn remove(&self, key: &[u8]) {
        self.0.lock().remove(key);
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(crate) fn sweep(&self, mut useless: impl FnMut(&Stored) -> bool) {
        self.0.lock().retain(|_, stored| !useless(stored));
    }

    pub(crate) fn flush(&self) {}

    pub(crate) fn allows_shortcut(&self, _bytes: u32) -> bool {
        true
    }

    pub(crate) fn take_has_evicted(&self) -> bool {
        false
    }

    pub(crate) fn take_has_removed_much(&self) -> bool {
        false
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage
    }
}
