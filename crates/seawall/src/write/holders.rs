//! Who in this process holds an intent, and so may be inside a transaction that is yet to commit.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use seawall_l1::Name;
use tokio::task;

/// What an intent is held by, or holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Held {
    /// `None` is any future that is not in a task, such as `main`'s.
    ByTask(Option<task::Id>),
    Name(Name),
}

/// The client's bound on its intents bounds it.
#[derive(Default)]
pub(crate) struct Holders(Mutex<HashMap<Held, usize>>);

/// Counts until it is dropped.
pub(super) struct Holding(Arc<Holders>, Vec<Held>);

impl Holders {
    /// The current task holds these names open.
    pub(super) fn hold(self: &Arc<Self>, names: impl Iterator<Item = Name>) -> Holding {
        let held = Vec::from_iter(names.map(Held::Name).chain([Held::ByTask(task::try_id())]));
        let mut counts = self.0.lock();
        held.iter().for_each(|held| *counts.entry(*held).or_default() += 1);
        Holding(Arc::clone(self), held)
    }

    /// Whether the current task has begun an intent that is still open.
    pub(crate) fn has_current_task(&self) -> bool {
        self.0.lock().contains_key(&Held::ByTask(task::try_id()))
    }

    pub(crate) fn has_any(&self, names: &[Name]) -> bool {
        names.iter().any(|name| self.0.lock().contains_key(&Held::Name(*name)))
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        for held in &self.1 {
            match counts.entry(*held) {
                Entry::Occupied(count) if *count.get() == 1 => _ = count.remove(),
                count => _ = count.and_modify(|count| *count -= 1),
            }
        }
    }
}
