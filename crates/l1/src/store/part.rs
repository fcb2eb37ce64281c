//! One moka map with its queues. A read takes no lock of ours, and every change takes one.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use moka::sync::Cache;
use parking_lot::Mutex;

use super::Usage;
use super::node::{Node, Place};
use super::queues::Queues;
use crate::KeyHasher;
use crate::entry::{Stored, WhenFull};

/// moka lets go of removed entries after every 64 changes, which with large values is too late. It is also made
/// to, each time that this fraction of the limit on bytes has left.
const FLUSH_DIVISOR: u64 = 64;

pub(super) struct Part {
    /// By the keys' hashes. Two keys that have the same one take each other's place.
    map: Cache<u64, Arc<Node>, KeyHasher>,
    /// To hold both the limit on entries and that on bytes, each entry weighs its bytes, and at least this.
    least_weight: u32,
    room: u64,
    /// Until its first entry, reads need not ask moka.
    is_used: AtomicBool,
    state: Mutex<State>,
}

struct State {
    queues: Queues,
    clears: u16,
    bytes: u64,
    evictions: u64,
    unflushed_bytes: u64,
}

/// Who is told what becomes of the entries.
pub(super) trait Watcher {
    /// The shortcuts to the entry with this hash must go.
    fn void_shortcuts(&self, hash: u64);

    /// An entry of this size has left.
    fn removed(&self, bytes: u32);
}

impl Part {
    pub(super) fn new(entries: u64, bytes: u64, hasher: &KeyHasher) -> Self {
        let least_weight = u32::try_from(bytes / entries).unwrap_or(u32::MAX).max(1);
        // Sums of weights must not overflow.
        let room = bytes.min(entries.saturating_mul(least_weight.into())).min(u64::MAX / 2);
        let state = State {
            queues: Queues::new(room),
            clears: 0,
            bytes: 0,
            evictions: 0,
            unflushed_bytes: 0,
        };
        let map = Cache::builder().build_with_hasher(hasher.clone());
        Self { map, least_weight, room, is_used: AtomicBool::new(false), state: Mutex::new(state) }
    }

    #[inline]
    pub(super) fn get(&self, hash: u64, key: &[u8]) -> Option<Arc<Node>> {
        let node =
            self.is_used.load(SeqCst).then(|| self.map.get(&hash))?.filter(|it| *it.key == *key)?;
        node.count_read();
        Some(node)
    }

    /// An entry that is larger than the whole part only removes the one before it.
    pub(super) fn insert(
        &self,
        (hash, key): (u64, &[u8]),
        stored: Stored,
        when_full: WhenFull,
        watcher: &dyn Watcher,
    ) {
        if !self.is_used.load(SeqCst) {
            self.is_used.store(true, SeqCst);
        }
        let (weight, watch) =
            (stored.entry.bytes.max(self.least_weight), |hash| watcher.void_shortcuts(hash));
        if u64::from(weight) > self.room {
            return self.remove(hash, watcher);
        }
        let mut state = self.state.lock();
        let node = Arc::new(Node::new((hash, key), stored, weight, state.clears));
        // The old entry stays in the map until it is replaced, so that no read finds none.
        let old = self.map.contains_key(&hash).then(|| self.map.get(&hash)).flatten();
        let is_proven = old
            .is_some_and(|old| self.forget(&mut state, &old, watcher) == Place::Main)
            || when_full == WhenFull::Keep
            || state.queues.has_returned(hash, &watch);
        while let Some(evicted) = state.queues.evict_for(node.weight(), &watch) {
            self.map.invalidate(&evicted.hash());
            watch(evicted.hash());
            state.evictions += 1;
            self.count_removal(&mut state, &evicted, watcher);
        }
        state.queues.add(&node, is_proven);
        state.bytes += u64::from(node.stored.entry.bytes);
        self.map.insert(hash, node);
    }

    pub(super) fn remove(&self, hash: u64, watcher: &dyn Watcher) {
        if self.is_used.load(SeqCst) && self.map.contains_key(&hash) {
            let mut state = self.state.lock();
            self.map
                .remove(&hash)
                .into_iter()
                .for_each(|node| _ = self.forget(&mut state, &node, watcher));
        }
    }

    /// moka frees the entries later.
    pub(super) fn clear(&self) {
        let mut state = self.state.lock();
        self.map.invalidate_all();
        (state.queues, state.clears, state.bytes) =
            (Queues::new(self.room), state.clears.wrapping_add(1), 0);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Arc<Node>> {
        self.map.iter().map(|(_, node)| node)
    }

    pub(super) fn flush(&self) {
        self.map.run_pending_tasks();
    }

    pub(super) fn usage(&self) -> Usage {
        let State { queues, bytes, evictions, .. } = &*self.state.lock();
        Usage { entries: queues.entries() as u64, bytes: *bytes, evictions: *evictions }
    }

    /// Takes an entry out of the queues, and says where it was.
    fn forget(&self, state: &mut State, node: &Node, watcher: &dyn Watcher) -> Place {
        let place =
            if node.clears == state.clears { state.queues.remove(node) } else { Place::Gone };
        if place != Place::Gone {
            self.count_removal(state, node, watcher);
        }
        place
    }

    fn count_removal(&self, state: &mut State, node: &Node, watcher: &dyn Watcher) {
        let bytes = node.stored.entry.bytes;
        watcher.removed(bytes);
        (state.bytes, state.unflushed_bytes) =
            (state.bytes - u64::from(bytes), state.unflushed_bytes + u64::from(bytes));
        if state.unflushed_bytes > self.room / FLUSH_DIVISOR {
            state.unflushed_bytes = 0;
            self.flush();
        }
    }
}
