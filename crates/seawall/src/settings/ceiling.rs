//! The limit on all of a client's loads together, above that of each guard.

use std::num::NonZeroUsize;

use seawall_resilience::{Guard, GuardSettings};

const DEFAULT: NonZeroUsize = NonZeroUsize::new(512).unwrap();
/// Each of them holds a permit of its own guard.
const MAX_WAITERS: usize = 100_000;

pub(super) struct Ceiling {
    guard: Guard,
    /// `max_total_loads`.
    chosen: Option<NonZeroUsize>,
    /// It leaves one guard, however large, at most half.
    default: NonZeroUsize,
}

impl Ceiling {
    pub(super) fn new() -> Self {
        let guard = Guard::new(GuardSettings::only_limit(DEFAULT, MAX_WAITERS));
        Self { guard, chosen: None, default: DEFAULT }
    }

    pub(super) fn guard(&self) -> &Guard {
        &self.guard
    }

    pub(super) fn choose(&mut self, loads: Option<usize>) {
        self.chosen = loads.and_then(NonZeroUsize::new);
        self.update();
    }

    /// The client uses this guard.
    pub(super) fn make_room_for(&mut self, guard: &Guard) {
        let limit = guard.settings().max_concurrent;
        self.default = self.default.max(limit.saturating_add(limit.get()));
        self.update();
    }

    fn update(&self) {
        self.guard.reconfigure(GuardSettings::only_limit(
            self.chosen.unwrap_or(self.default),
            MAX_WAITERS,
        ));
    }
}
