//! The partitions that were lately slow or failing, and the one cap that they share.
//!
//! A cap for each does not help against many small ones: each has a single call hanging, and together
//! they hold every slot of the guard.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Guard, GuardSettings, Verdict};

/// Together they may have this fraction of the guard's slots.
const DIVISOR: usize = 4;
/// The one whose trouble was longest ago is forgotten first.
const MOST_REMEMBERED: usize = 16_384;
/// A small tenant may make a call only now and then.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);
/// A call is slow if it takes so many times as long as is usual, and this long at least.
const SLOW_FACTOR: u32 = 8;
const NEVER_SLOW_BELOW: Duration = Duration::from_millis(500);

/// The cap that the troubled partitions of all of a guard's keyspaces share. Clones share it.
#[derive(Clone, Debug)]
pub struct TroubledCap {
    guard: Guard,
    places: Guard,
    /// The cap is never below that of any one partition.
    fewest_places: Arc<AtomicUsize>,
}

impl TroubledCap {
    /// For the partitions under this guard.
    pub fn new(guard: Guard) -> Self {
        let settings = GuardSettings::only_limit(NonZeroUsize::MIN, guard.settings().max_waiters);
        Self { guard, places: Guard::new(settings), fewest_places: Arc::default() }
    }

    pub(super) fn guard(&self) -> &Guard {
        &self.guard
    }

    pub(super) fn leave_room_for(&self, places: NonZeroUsize) {
        self.fewest_places.fetch_max(places.get(), Relaxed);
    }

    /// As many as suit the guard's present limit.
    pub(super) fn places(&self) -> &Guard {
        let part = self.guard.snapshot().limit_on_demand / DIVISOR;
        let part = NonZeroUsize::new(part.max(self.fewest_places.load(Relaxed)));
        let (max_concurrent, settings) =
            (part.unwrap_or(NonZeroUsize::MIN), self.places.settings());
        if max_concurrent != settings.max_concurrent {
            self.places.reconfigure(GuardSettings { max_concurrent, ..settings });
        }
        &self.places
    }
}

/// Which of one keyspace's partitions are troubled.
#[derive(Default)]
pub(super) struct Troubled {
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    /// The latest trouble of each partition whose last call had some.
    troubles: LinkedHashMap<u64, Trouble>,
    /// About the median time of a call that succeeds.
    usual: Option<Duration>,
}

struct Trouble {
    at: Instant,
    /// False after a single quick failure, which any partition may have.
    is_capped: bool,
}

impl Troubled {
    pub(super) fn has(&self, id: u64) -> bool {
        let troubles = &mut self.history.lock().troubles;
        while troubles.front().is_some_and(|(_, oldest)| oldest.at.elapsed() > REMEMBERED_FOR) {
            troubles.pop_front();
        }
        troubles.get(&id).is_some_and(|trouble| trouble.is_capped)
    }

    pub(super) fn note(&self, id: u64, verdict: Verdict, took: Duration) {
        let History { troubles, usual } = &mut *self.history.lock();
        let is_slow = verdict == Verdict::TimedOut
            || took >= NEVER_SLOW_BELOW.max(usual.unwrap_or(took).saturating_mul(SLOW_FACTOR));
        if verdict == Verdict::Succeeded {
            // Steps of one size in either direction settle where half of the calls are quicker.
            let before = usual.unwrap_or(took).max(NEVER_SLOW_BELOW / SLOW_FACTOR);
            *usual = Some(if took > before { before.mul_f64(1.05) } else { before.div_f64(1.05) });
        }
        let had_trouble = troubles.remove(&id).is_some();
        if is_slow || verdict != Verdict::Succeeded {
            troubles.insert(id, Trouble { at: Instant::now(), is_capped: is_slow || had_trouble });
        }
        if troubles.len() > MOST_REMEMBERED {
            troubles.pop_front();
        }
    }

    pub(super) fn forget_all(&self) {
        self.history.lock().troubles.clear();
    }
}
