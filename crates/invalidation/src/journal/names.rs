//! Keys or tags in a line, each once, and what they weigh.

use std::sync::Arc;

use hashlink::LinkedHashMap;

/// What the journal's tables and the allocator take for one name, besides its text.
const OVERHEAD: usize = 128;

pub(super) fn weight(name: &str) -> usize {
    OVERHEAD + name.len()
}

pub(super) struct Names<T> {
    line: LinkedHashMap<Arc<str>, T>,
    bytes: usize,
}

impl<T> Default for Names<T> {
    fn default() -> Self {
        Self { line: LinkedHashMap::new(), bytes: 0 }
    }
}

impl<T: Copy> Names<T> {
    pub(super) fn len(&self) -> usize {
        self.line.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn get(&self, name: &str) -> Option<T> {
        self.line.get(name).copied()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &T)> {
        self.line.iter()
    }

    /// Puts the name at the back of the line, wherever it was.
    pub(super) fn push(&mut self, name: &Arc<str>, value: T) {
        if self.line.insert(Arc::clone(name), value).is_none() {
            self.bytes += weight(name);
        }
    }

    /// As [`push`](Self::push), but a name that is in the line keeps its place.
    pub(super) fn set(&mut self, name: &Arc<str>, value: T) {
        match self.line.get_mut(name) {
            Some(old) => *old = value,
            None => self.push(name, value),
        }
    }

    pub(super) fn move_to_front(&mut self, name: &str) {
        self.line.to_front(name);
    }

    pub(super) fn remove(&mut self, name: &str) {
        if self.line.remove(name).is_some() {
            self.bytes -= weight(name);
        }
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&Arc<str>, &mut T) -> bool) {
        self.line.retain_with_order(|name, value| {
            let kept = keep(name, value);
            self.bytes -= if kept { 0 } else { weight(name) };
            kept
        });
    }

    /// Gives back the memory of a line that has been much longer.
    pub(super) fn shrink(&mut self) {
        if self.line.capacity() > 4 * self.line.len() + 1024 {
            self.line.shrink_to_fit();
        }
    }
}
