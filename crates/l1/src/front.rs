//! A small table of hot entries per thread, in front of moka.
//!
//! Most of a moka hit is bookkeeping that threads share. A hit here touches only the thread's own
//! table, whose lock nobody else wants but the sweeper. A slot is a shortcut and never a second
//! source of truth: it names the version of the level that it was read at and the moment that it
//! is good until, and the level checks both on every hit.
//!
//! About one read in [`READS_PER_SAMPLE`] skips the table. That keeps moka's idea of what is
//! popular true, and it is the sample from which hot keys are found.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use seawall_policy::Moment;
use thread_local::ThreadLocal;

use crate::KeyId;

/// On average, one in this many reads is a sample.
pub const READS_PER_SAMPLE: u32 = 64;
const SLOTS: usize = 2048;
/// How many conflicting keys a much-read slot outlasts.
const MAX_CREDIT: u8 = 4;

pub(crate) struct Slot<V> {
    pub(crate) key: KeyId,
    pub(crate) value: Option<Arc<V>>,
    pub(crate) until: Moment,
    pub(crate) version: u64,
    /// The latest tag invalidation when it was read, if the entry has tags.
    pub(crate) latest_tag: Option<u64>,
}

pub(crate) struct Table<V> {
    /// Empty until the thread has its first hit, and again when it has gone idle.
    slots: Vec<(Option<Slot<V>>, u8)>,
    until_sample: u32,
    hits: Hits,
    hits_at_sweep: Hits,
}

/// The reads that were hits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hits {
    /// Those that found a value.
    pub values: u64,
    /// Those that found an absence.
    pub absences: u64,
}

impl<V> Table<V> {
    /// Counts a read, and says whether it is a sample. The gaps are random so that no pattern of
    /// reads can fall between them.
    #[inline]
    pub(crate) fn sample(&mut self) -> bool {
        self.until_sample -= 1;
        let due = self.until_sample == 0;
        if due {
            self.until_sample = sample_gap();
        }
        due
    }

    #[inline]
    pub(crate) fn count(&mut self, value: &Option<Arc<V>>) {
        match value {
            Some(_) => self.hits.values += 1,
            None => self.hits.absences += 1,
        }
    }

    #[inline]
    pub(crate) fn find(&mut self, hash: u64, key: &[u8]) -> Option<&Slot<V>> {
        let (slot, credit) = self.slots.get_mut(hash as usize % SLOTS)?;
        let slot = slot.as_ref().filter(|slot| slot.key.as_slice() == key)?;
        *credit = MAX_CREDIT.min(*credit + 1);
        Some(slot)
    }

    /// Gives `key` its slot, unless another key there has been read more of late.
    #[inline]
    pub(crate) fn offer(&mut self, hash: u64, key: &[u8], make: impl FnOnce() -> Slot<V>) {
        if self.slots.is_empty() {
            self.slots.resize_with(SLOTS, Default::default);
        }
        let (slot, credit) = &mut self.slots[hash as usize % SLOTS];
        if *credit == 0 || slot.as_ref().is_none_or(|slot| slot.key.as_slice() == key) {
            *slot = Some(make());
            *credit = 1.max(*credit);
        } else {
            *credit -= 1;
        }
    }
}

fn sample_gap() -> u32 {
    fastrand::u32(1..2 * READS_PER_SAMPLE)
}

pub(crate) struct Front<V: Send + Sync>(ThreadLocal<Mutex<Table<V>>>);

impl<V: Send + Sync> Front<V> {
    pub(crate) fn new() -> Self {
        Self(ThreadLocal::new())
    }

    #[inline]
    pub(crate) fn own(&self) -> MutexGuard<'_, Table<V>> {
        let hits = Hits::default();
        let new = || Table { slots: vec![], until_sample: sample_gap(), hits, hits_at_sweep: hits };
        self.0.get_or(|| Mutex::new(new())).lock()
    }

    pub(crate) fn hits(&self) -> Hits {
        self.0.iter().map(|table| table.lock().hits).fold(Hits::default(), |sum, hits| Hits {
            values: sum.values + hits.values,
            absences: sum.absences + hits.absences,
        })
    }

    /// Lets go of every value, so that none outlives its eviction for long, and of idle tables.
    pub(crate) fn sweep(&self) {
        for table in self.0.iter() {
            let mut table = table.lock();
            if table.hits == table.hits_at_sweep {
                table.slots = Vec::new();
            }
            table.hits_at_sweep = table.hits;
            table.slots.iter_mut().for_each(|(slot, _)| *slot = None);
        }
    }
}
