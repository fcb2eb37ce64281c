//! A small table of hot entries per thread, in front of moka.
//!
//! Most of a moka hit is bookkeeping that threads share. A hit here touches only the thread's own
//! table, whose lock nobody else wants but the sweeper. A slot is a shortcut and never a second
//! source of truth: it names the version of the level that it was read at and the moment that it
//! is good until, and the level checks both on every hit.
//!
//! About one read in [`READS_PER_SAMPLE`] is a sample. Hot keys are found from the samples, and a
//! sample skips the table, which tells moka that the entry is in use.

use std::sync::Arc;

use seawall_policy::Moment;

use crate::KeyId;
use crate::sync::{OwnGuard, OwnMutex, ThreadLocal};

/// On average, one in this many reads is a sample.
pub const READS_PER_SAMPLE: u32 = 64;
/// A table grows between these sizes, 16 KiB and 4 MiB, while keys compete for its slots.
const FEWEST_SLOTS: usize = 256;
const MOST_SLOTS: usize = 65_536;
/// Above the smallest size, a table takes at most this fraction of the level's limit on bytes.
const BYTES_DIVISOR: u64 = 32;
/// A table is freed when, for so many sweeps in a row, it has had so many slots for each hit. What a
/// thread keeps thus follows the rate at which it reads.
const IDLE_SWEEPS: u8 = 10;
const IDLE_SLOTS_PER_HIT: u64 = 64;
/// How many conflicting keys a much-read slot outlasts.
const MAX_CREDIT: u8 = 4;
/// After this many samples of a key since the last sweep, only ever rarer ones go on to moka. They
/// keep the entry recent, but moka's bookkeeping allocates.
const SAMPLES_THAT_COUNT: u32 = 15;

/// A value that was a hit, and the terms on which it still is.
pub(crate) struct Shortcut<V> {
    pub(crate) value: Option<Arc<V>>,
    pub(crate) loaded_at: Moment,
    pub(crate) until: Moment,
    pub(crate) version: Version,
}

impl<V> Shortcut<V> {
    const VOID: Self =
        Self { value: None, loaded_at: Moment::PAST, until: Moment::PAST, version: Version(0) };
}

/// The version of the level for one key. It is one number, so that a slot fits in a cache line.
#[derive(Clone, Copy)]
pub(crate) struct Version(u64);

impl Version {
    /// Marks the version of a tagged entry, to which the latest tag invalidation is added. Both
    /// numbers only grow, so the sum is unchanged only if each is.
    const TAGGED: u64 = 1 << 63;

    #[inline]
    pub(crate) fn new(of_key: u64, latest_tag: Option<u64>) -> Self {
        Self(latest_tag.map_or(of_key, |latest_tag| (of_key + latest_tag) | Self::TAGGED))
    }

    #[inline]
    pub(crate) fn is_current(self, of_key: u64, latest_tag: impl FnOnce() -> u64) -> bool {
        self.0 == of_key || self.0 == Self::new(of_key, Some(latest_tag())).0
    }
}

#[repr(align(64))]
struct Slot<V> {
    /// It outlasts its shortcuts, so that renewing one for a long key allocates nothing.
    key: KeyId,
    shortcut: Shortcut<V>,
    credit: u8,
    /// The key's reads since its last sample.
    unreported: u16,
    /// Since the last sweep.
    samples: u32,
}

impl<V> Slot<V> {
    fn retain(&mut self, keep: impl Fn(&[u8], &Shortcut<V>) -> bool) {
        if self.shortcut.until > Moment::PAST && !keep(&self.key, &self.shortcut) {
            self.shortcut = Shortcut::VOID;
        }
    }
}

/// The threads' tables lie side by side, and every hit writes to its own. The alignment keeps
/// them out of each other's cache lines, which processors fetch in pairs.
#[repr(align(128))]
pub(crate) struct Table<V> {
    /// Empty until the thread has its first hit, and again when it has gone idle.
    slots: Vec<Slot<V>>,
    most_slots: usize,
    /// How often a key has found its slot taken, since the last sweep or growth.
    conflicts: usize,
    until_sample: u32,
    hits: Hits,
    hits_at_sweep: Hits,
    idle_sweeps: u8,
}

/// The reads that were hits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hits {
    /// Those that found a value.
    pub values: u64,
    /// Those that found an absence.
    pub absences: u64,
}

impl Hits {
    fn total(self) -> u64 {
        self.values + self.absences
    }
}

impl<V> Table<V> {
    /// Counts a read, and says whether it is a sample. The caller must then [take](Self::sample) it.
    #[inline]
    pub(crate) fn is_sample_due(&mut self) -> bool {
        self.until_sample -= 1;
        self.until_sample == 0
    }

    /// Plans the next sample, so that one read in `reads_per_sample` is one, and returns how many
    /// reads of its key this one stands for. A key that has a slot is counted exactly, which tells
    /// hot keys apart far sooner than their samples would.
    pub(crate) fn sample(&mut self, hash: u64, key: &[u8], reads_per_sample: u32) -> u32 {
        self.until_sample = sample_gap(reads_per_sample);
        let slot = self.slot_of(hash, key);
        slot.map_or(reads_per_sample, |slot| std::mem::take(&mut slot.unreported).into())
    }

    #[inline]
    pub(crate) fn count(&mut self, value: &Option<Arc<V>>) {
        match value {
            Some(_) => self.hits.values += 1,
            None => self.hits.absences += 1,
        }
    }

    /// The key's shortcut, unless moka should see this read.
    #[inline]
    pub(crate) fn find(&mut self, hash: u64, key: &[u8], is_sample: bool) -> Option<&Shortcut<V>> {
        let slot = self.slot_of(hash, key)?;
        slot.credit = MAX_CREDIT.min(slot.credit + 1);
        slot.unreported = slot.unreported.wrapping_add(1);
        if is_sample {
            slot.samples = slot.samples.wrapping_add(1);
            if slot.samples <= SAMPLES_THAT_COUNT || slot.samples.is_power_of_two() {
                return None;
            }
        }
        Some(&slot.shortcut)
    }

    /// Gives `key` its slot, unless another key there has been read more of late.
    #[inline]
    pub(crate) fn offer(&mut self, hash: u64, key: &[u8], make: impl FnOnce() -> Shortcut<V>) {
        if self.conflicts >= self.slots.len() / 2 && self.slots.len() < self.most_slots {
            self.grow();
        }
        let place = self.place(hash);
        let slot = &mut self.slots[place];
        if *slot.key != *key {
            self.conflicts += usize::from(slot.credit > 0);
            if slot.credit > 0 {
                slot.credit -= 1;
                return;
            }
            (slot.unreported, slot.samples) = (0, 0);
            slot.key.clear();
            slot.key.extend_from_slice(key);
        }
        slot.shortcut = make();
        slot.credit = slot.credit.max(1);
    }

    #[inline]
    fn slot_of(&mut self, hash: u64, key: &[u8]) -> Option<&mut Slot<V>> {
        let place = self.place(hash);
        self.slots.get_mut(place).filter(|slot| are_equal(&slot.key, key))
    }

    /// The number of slots is a power of two, or zero.
    #[inline]
    fn place(&self, hash: u64) -> usize {
        hash as usize & self.slots.len().wrapping_sub(1)
    }

    /// Starts afresh: the hot keys are back within a few reads.
    #[cold]
    fn grow(&mut self) {
        let slots = (self.slots.len() * 4).clamp(FEWEST_SLOTS, self.most_slots);
        let vacant = |_| Slot {
            key: KeyId::new(),
            shortcut: Shortcut::VOID,
            credit: 0,
            unreported: 0,
            samples: 0,
        };
        (self.slots, self.conflicts) = ((0..slots).map(vacant).collect(), 0);
    }
}

/// For a short key, the call of `memcmp` would be a tenth of a hit.
#[inline(always)]
fn are_equal(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends_match<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            4..8 => ends_match::<4>(a, b),
            8..16 => ends_match::<8>(a, b),
            16..=32 => ends_match::<16>(a, b),
            _ => a == b,
        }
}

/// The gaps are random so that no pattern of reads can fall between them.
fn sample_gap(mean: u32) -> u32 {
    fastrand::u32(1..2 * mean)
}

pub(crate) struct Front<V: Send + Sync> {
    tables: ThreadLocal<OwnMutex<Table<V>>>,
    most_slots: usize,
}

impl<V: Send + Sync> Front<V> {
    /// For a level with these limits.
    pub(crate) fn new(entries: u64, bytes: u64) -> Self {
        let affordable = bytes / BYTES_DIVISOR / size_of::<Slot<V>>() as u64;
        let slots = entries.saturating_mul(4).min(affordable);
        let slots = slots.clamp(FEWEST_SLOTS as u64, MOST_SLOTS as u64);
        Self { tables: ThreadLocal::new(), most_slots: 1 << slots.ilog2() }
    }

    #[inline]
    pub(crate) fn own(&self, reads_per_sample: impl FnOnce() -> u32) -> OwnGuard<'_, Table<V>> {
        self.tables.get().unwrap_or_else(|| self.first_own(reads_per_sample())).lock()
    }

    #[cold]
    fn first_own(&self, reads_per_sample: u32) -> &OwnMutex<Table<V>> {
        let hits = Hits::default();
        let new = || Table {
            slots: vec![],
            most_slots: self.most_slots,
            conflicts: 0,
            until_sample: sample_gap(reads_per_sample),
            hits,
            hits_at_sweep: hits,
            idle_sweeps: 0,
        };
        self.tables.get_or(|| OwnMutex::new(new()))
    }

    pub(crate) fn restart_sampling(&self, reads_per_sample: u32) {
        self.tables
            .iter()
            .for_each(|table| table.lock().until_sample = sample_gap(reads_per_sample));
    }

    pub(crate) fn hits(&self) -> Hits {
        self.tables.iter().map(|table| table.lock().hits).fold(Hits::default(), |sum, hits| Hits {
            values: sum.values + hits.values,
            absences: sum.absences + hits.absences,
        })
    }

    /// Frees the idle tables, and otherwise does as [`retain`](Self::retain).
    pub(crate) fn sweep(&self, keep: impl Fn(&[u8], &Shortcut<V>) -> bool) {
        for table in self.tables.iter() {
            let mut table = table.lock();
            let hits = table.hits.total() - table.hits_at_sweep.total();
            let is_idle = hits * IDLE_SLOTS_PER_HIT <= table.slots.len() as u64;
            table.idle_sweeps = if is_idle { table.idle_sweeps + 1 } else { 0 };
            if table.idle_sweeps == IDLE_SWEEPS {
                (table.slots, table.idle_sweeps) = (Vec::new(), 0);
            }
            (table.hits_at_sweep, table.conflicts) = (table.hits, 0);
            for slot in &mut table.slots {
                slot.samples = 0;
                slot.retain(&keep);
            }
        }
    }

    /// Lets go of the value of each shortcut that is not to be kept, given its key.
    pub(crate) fn retain(&self, keep: impl Fn(&[u8], &Shortcut<V>) -> bool) {
        for table in self.tables.iter() {
            table.lock().slots.iter_mut().for_each(|slot| slot.retain(&keep));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_differ_in_any_byte_are_not_equal() {
        for len in 0..40 {
            let key = vec![0; len];
            assert!(are_equal(&key, &key) && !are_equal(&key, &vec![0; len + 1]));
            let other = |at| Vec::from_iter((0..len).map(|it| u8::from(it == at)));
            assert!((0..len).all(|at| !are_equal(&key, &other(at))));
        }
    }

    #[test]
    fn a_table_grows_only_while_keys_compete_and_up_to_its_bound() {
        let front = Front::<u32>::new(u64::MAX, u64::MAX);
        let mut table = front.own(|| READS_PER_SAMPLE);
        for (keys, slots) in [(FEWEST_SLOTS, FEWEST_SLOTS), (10 * MOST_SLOTS, MOST_SLOTS)] {
            for key in 0..keys as u64 {
                table.offer(key, &key.to_be_bytes(), || Shortcut::VOID);
            }
            assert_eq!(table.slots.len(), slots);
        }
    }

    #[test]
    fn a_table_keeps_to_its_share_of_the_bytes_and_is_freed_when_its_hits_are_few() {
        let front = Front::<u32>::new(u64::MAX, 8 << 20);
        let table = || front.own(|| READS_PER_SAMPLE);
        (0..100_000_u64).for_each(|key| table().offer(key, &key.to_be_bytes(), || Shortcut::VOID));
        for (hits, slots) in [(100, 4096), (10, 0)] {
            for _ in 0..IDLE_SWEEPS {
                (0..hits).for_each(|_| table().count(&None));
                front.sweep(|_, _| true);
            }
            assert_eq!(table().slots.len(), slots);
        }
    }

    #[test]
    fn a_hot_keys_samples_reach_moka_ever_more_rarely_until_the_next_sweep() {
        let front = Front::<u32>::new(u64::MAX, u64::MAX);
        for _ in 0..2 {
            let mut table = front.own(|| READS_PER_SAMPLE);
            table.offer(7, b"k", || Shortcut::VOID);
            table.count(&None);
            assert!(table.find(7, b"k", false).is_some());
            let passed: Vec<_> =
                (1..=100).filter(|_| table.find(7, b"k", true).is_none()).collect();
            assert_eq!(passed, (1..=16).chain([32, 64]).collect::<Vec<_>>());
            drop(table);
            front.sweep(|_, _| false);
        }
    }
}
