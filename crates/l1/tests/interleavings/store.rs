//! In place of the library's `store`: a map in which each operation is one step, as it is in moka.

use std::collections::HashMap;
use std::sync::Arc;

use crate::KeyHasher;
use crate::entry::{Stored, WhenFull};
use crate::sync::Mutex;
use crate::versions::Versions;

#[derive(Default)]
pub struct Usage;

pub(crate) struct Node {
    pub(crate) stored: Stored,
}

pub(crate) struct Store(Mutex<HashMap<u64, Arc<Node>>>);

impl Store {
    pub(crate) fn new(_entries: u64, _bytes: u64, _: Arc<Versions>, _: &KeyHasher) -> Option<Self> {
        Some(Self(Mutex::new(HashMap::new())))
    }

    pub(crate) fn get(&self, hash: u64, _key: &[u8]) -> Option<Arc<Node>> {
        self.0.lock().get(&hash).cloned()
    }

    pub(crate) fn insert(&self, hash: u64, _key: &[u8], stored: Stored, _: WhenFull) {
        self.0.lock().insert(hash, Arc::new(Node { stored }));
    }

    pub(crate) fn remove(&self, hash: u64) {
        self.0.lock().remove(&hash);
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(crate) fn sweep(&self, mut useless: impl FnMut(&Stored) -> bool) {
        self.0.lock().retain(|_, node| !useless(&node.stored));
    }

    pub(crate) fn flush(&self) {}

    pub(crate) fn allows_shortcut(&self, _bytes: u32) -> bool {
        true
    }

    pub(crate) fn take_has_removed_much(&self) -> bool {
        false
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage
    }
}
