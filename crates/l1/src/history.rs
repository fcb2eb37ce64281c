//! The latest change of each name in one scope.
//!
//! Names are kept in two generations. When the young one is full, the old one is forgotten as a
//! whole, and only its latest change is remembered.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use crate::names::Name;

/// A scope remembers between this many names and twice as many, and any that the log has yet to
/// sweep.
pub(crate) const NAMES_PER_GENERATION: usize = 32_768;
/// A generation is forgotten even before it is swept once the next has this many names.
const MOST_PER_GENERATION: usize = 2 << 20;

/// When something was last changed. Zero means never.
#[derive(Clone, Copy, Default)]
pub(crate) struct Changed {
    /// By the process's own count of the changes that it has applied.
    pub(crate) serial: u64,
    /// By the log's numbers.
    pub(crate) number: u64,
    /// The log's number of the change before that.
    pub(crate) number_before: u64,
    /// The number from which every instance knew of it. That is later than `number` if the log lost its
    /// line and had it put back, and a value that was made in between may be made from the old one.
    pub(crate) known_from: u64,
}

impl Changed {
    /// Both together. Changes can arrive in any order, and more than once.
    pub(crate) fn and(self, other: Self) -> Self {
        let lower = if self.number == other.number { 0 } else { self.number.min(other.number) };
        Self {
            serial: self.serial.max(other.serial),
            number: self.number.max(other.number),
            number_before: lower.max(self.number_before).max(other.number_before),
            known_from: self.known_from.max(other.known_from),
        }
    }
}

#[derive(Default)]
struct Generation {
    names: HashMap<u64, Changed, RandomState>,
    latest: Changed,
}

#[derive(Default)]
pub(crate) struct History {
    young: Generation,
    old: Generation,
    /// The latest change of the whole scope.
    cleared: Changed,
    forgotten: Changed,
    /// How many intents hold each name open, or under [`Name::ANY`] the whole scope. The log's open intents
    /// bound it.
    open: HashMap<u64, usize, RandomState>,
}

impl History {
    /// A history that knows nothing of the changes up to this one.
    pub(crate) fn after(forgotten: Changed) -> Self {
        Self { forgotten, ..Self::default() }
    }

    /// The latest change of the name or of the whole scope, of those that are remembered.
    #[inline]
    pub(crate) fn of(&self, name: u64) -> Changed {
        if name == Name::ANY { self.latest() } else { self.of_name_alone(name).and(self.cleared) }
    }

    #[inline]
    pub(crate) fn of_name_alone(&self, name: u64) -> Changed {
        let found = self.young.names.get(&name).or_else(|| self.old.names.get(&name));
        found.copied().unwrap_or_default()
    }

    /// Any name may have changed up to here.
    pub(crate) fn forgotten(&self) -> Changed {
        self.forgotten
    }

    /// What will have been forgotten next.
    pub(crate) fn forgotten_next(&self) -> Changed {
        self.forgotten.and(self.old.latest)
    }

    pub(crate) fn latest(&self) -> Changed {
        self.forgotten_next().and(self.young.latest).and(self.cleared)
    }

    #[inline]
    pub(crate) fn is_open(&self, name: u64) -> bool {
        self.has_open_names()
            && (name == Name::ANY || [name, Name::ANY].iter().any(|it| self.open.contains_key(it)))
    }

    pub(crate) fn has_open_names(&self) -> bool {
        !self.open.is_empty()
    }

    /// Changes up to the number `may_forget` can go to make room.
    pub(crate) fn change(&mut self, name: u64, changed: Changed, may_forget: u64) {
        self.make_room(may_forget);
        self.young.names.insert(name, self.of_name_alone(name).and(changed));
        self.young.latest = self.young.latest.and(changed);
    }

    pub(crate) fn last_clear(&self) -> Changed {
        self.cleared
    }

    pub(crate) fn clear(&mut self, changed: Changed) {
        self.cleared = self.cleared.and(changed);
    }

    pub(crate) fn open(&mut self, name: u64) {
        *self.open.entry(name).or_default() += 1;
    }

    pub(crate) fn close(&mut self, name: u64) {
        match self.open.get_mut(&name) {
            Some(intents) if *intents > 1 => *intents -= 1,
            _ => _ = self.open.remove(&name),
        }
    }

    /// Also gives back the memory of a generation that a burst has made large.
    pub(crate) fn make_room(&mut self, may_forget: u64) {
        let (young, old) = (self.young.names.len(), self.old.names.len());
        let is_wanted = young >= NAMES_PER_GENERATION || old > 4 * NAMES_PER_GENERATION;
        if is_wanted && self.old.latest.known_from <= may_forget || young >= MOST_PER_GENERATION {
            self.forgotten = self.forgotten_next();
            self.old = std::mem::take(&mut self.young);
        }
    }
}
