//! A small table of hot entries per thread, in front of moka.
//!
//! Most of a moka hit is bookkeeping that threads share. A hit here touches only the thread's own
//! table, whose lock nobody else wants but the sweeper. A slot is a shortcut and never a second
//! source of truth: it names the version of the level that it was read at and the moment that it
//! is good until, and the level checks both on every hit.
//!
//! This is the only part of the level that knows the type of its values, which spares a hit the test
//! of that type.
//!
//! About one read in [`READS_PER_SAMPLE`] is a sample. Hot keys are found from the samples, and a
//! sample skips the table, which tells moka that the entry is in use.

use std::sync::Arc;

use seawall_policy::Moment;

use crate::sync::{OwnGuard, OwnMutex, ThreadLocal};
use crate::{AnyValue, KeyId};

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
const SLOT_BYTES: u64 = size_of::<Slot<()>>() as u64;
/// After this many samples of a key since the last sweep, only ever rarer ones go on to moka. They
/// keep the entry recent, but moka's bookkeeping allocates.
const SAMPLES_THAT_COUNT: u32 = 15;

/// A value that was a hit, and the terms on which it still is.
pub(crate) struct Shortcut<V> {
    pub(crate) value: Option<Arc<V>>,
    pub(crate) loaded_at: Moment,
    pub(crate) validity: Validity,
}

/// Until when a shortcut is good, and at what version of the level.
#[derive(Clone, Copy)]
pub(crate) struct Validity {
    pub(crate) until: Moment,
    pub(crate) version: Version,
}

/// Says whether the shortcut of a key is to be kept.
pub(crate) type Keep<'a> = &'a dyn Fn(&[u8], Validity) -> bool;

impl<V> Shortcut<V> {
    const VOID: Self = Self {
        value: None,
        loaded_at: Moment::PAST,
        validity: Validity { until: Moment::PAST, version: Version(0) },
    };
}

/// The version of the level for one key. It is one number, so that a slot fits in a cache line.
#[derive(Clone, Copy)]
pub(crate) struct Version(u64);

impl Version {
    /// Marks the version of an entry with dependencies, to which the serial number of the latest watched
    /// change is added. Both numbers only grow, so the sum is unchanged only if each is.
    const DEPENDENT: u64 = 1 << 63;

    #[inline]
    pub(crate) fn new(of_key: u64, serial: Option<u64>) -> Self {
        Self(serial.map_or(of_key, |serial| (of_key + serial) | Self::DEPENDENT))
    }

    #[inline]
    pub(crate) fn is_current(self, of_key: u64, serial: impl FnOnce() -> u64) -> bool {
        self.0 == of_key || self.0 == Self::new(of_key, Some(serial())).0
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
    fn retain(&mut self, keep: Keep<'_>) {
        let validity = self.shortcut.validity;
        if validity.until > Moment::PAST && !keep(&self.key, validity) {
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
    pub(crate) fn offer(
        &mut self,
        hash: u64,
        key: &[u8],
        most_slots: usize,
        make: impl FnOnce() -> Shortcut<V>,
    ) {
        if self.conflicts >= self.slots.len() / 2 && self.slots.len() < most_slots {
            self.grow(most_slots);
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
    fn grow(&mut self, most_slots: usize) {
        let slots = (self.slots.len() * 4).clamp(FEWEST_SLOTS, most_slots);
        (self.slots, self.conflicts) = (Vec::with_capacity(slots), 0);
        while self.slots.len() < slots {
            let (key, shortcut) = (KeyId::new(), Shortcut::VOID);
            self.slots.push(Slot { key, shortcut, credit: 0, unreported: 0, samples: 0 });
        }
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

/// How many slots a table may grow to, in a level with these limits.
pub(crate) fn most_slots(entries: u64, bytes: u64) -> usize {
    let slots = entries.saturating_mul(4).min(bytes / BYTES_DIVISOR / SLOT_BYTES);
    1 << slots.clamp(FEWEST_SLOTS as u64, MOST_SLOTS as u64).ilog2()
}

/// The threads' tables for one level, whose values have the type `V`.
pub struct Front<V: Send + Sync> {
    tables: ThreadLocal<OwnMutex<Table<V>>>,
}

impl<V: Send + Sync> Default for Front<V> {
    fn default() -> Self {
        Self { tables: ThreadLocal::new() }
    }
}

impl<V: Send + Sync + 'static> Front<V> {
    /// What its level needs of it.
    pub fn erased(self: &Arc<Self>) -> AnyFront {
        AnyFront(Arc::<Self>::clone(self))
    }

    /// One of its level's values, as the type that they all have.
    #[inline]
    pub fn typed_value(value: AnyValue) -> Arc<V> {
        match value.downcast() {
            Ok(value) => value,
            Err(_) => unreachable!("a keyspace has values of one type"),
        }
    }

    /// The same, for a value or an absence.
    #[inline]
    pub fn typed(value: Option<AnyValue>) -> Option<Arc<V>> {
        Some(Self::typed_value(value?))
    }

    #[inline]
    pub(crate) fn own(&self, reads_per_sample: impl FnOnce() -> u32) -> OwnGuard<'_, Table<V>> {
        self.tables.get().unwrap_or_else(|| self.first_own(reads_per_sample())).lock()
    }

    #[cold]
    fn first_own(&self, reads_per_sample: u32) -> &OwnMutex<Table<V>> {
        let new = || Table {
            slots: Vec::new(),
            conflicts: 0,
            until_sample: sample_gap(reads_per_sample),
            hits: Hits::default(),
            hits_at_sweep: Hits::default(),
            idle_sweeps: 0,
        };
        self.tables.get_or(|| OwnMutex::new(new()))
    }
}

/// A [`Front`], whatever the type of its values.
#[derive(Clone)]
pub struct AnyFront(Arc<dyn Tables>);

impl AnyFront {
    pub(crate) fn restart_sampling(&self, reads_per_sample: u32) {
        self.0.for_each(&mut |table| table.restart_sampling(reads_per_sample));
    }

    pub(crate) fn hits(&self) -> Hits {
        let mut sum = Hits::default();
        self.0.for_each(&mut |table| {
            sum.values += table.hits().values;
            sum.absences += table.hits().absences;
        });
        sum
    }

    /// Frees the idle tables, and otherwise does as [`retain`](Self::retain).
    pub(crate) fn sweep(&self, keep: Keep<'_>) {
        self.0.for_each(&mut |table| table.sweep(keep));
    }

    /// Lets go of the value of each shortcut that is not to be kept.
    pub(crate) fn retain(&self, keep: Keep<'_>) {
        self.0.for_each(&mut |table| table.retain(keep));
    }
}

trait Tables: Send + Sync {
    fn for_each(&self, visit: &mut dyn FnMut(&mut dyn AnyTable));
}

impl<V: Send + Sync> Tables for Front<V> {
    fn for_each(&self, visit: &mut dyn FnMut(&mut dyn AnyTable)) {
        for table in self.tables.iter() {
            visit(&mut *table.lock());
        }
    }
}

/// What other threads do with a thread's table.
trait AnyTable {
    fn restart_sampling(&mut self, reads_per_sample: u32);
    fn hits(&self) -> Hits;
    fn sweep(&mut self, keep: Keep<'_>);
    fn retain(&mut self, keep: Keep<'_>);
}

impl<V> AnyTable for Table<V> {
    fn restart_sampling(&mut self, reads_per_sample: u32) {
        self.until_sample = sample_gap(reads_per_sample);
    }

    fn hits(&self) -> Hits {
        self.hits
    }

    fn sweep(&mut self, keep: Keep<'_>) {
        let hits = self.hits.total() - self.hits_at_sweep.total();
        let is_idle = hits * IDLE_SLOTS_PER_HIT <= self.slots.len() as u64;
        self.idle_sweeps = if is_idle { self.idle_sweeps + 1 } else { 0 };
        if self.idle_sweeps == IDLE_SWEEPS {
            (self.slots, self.idle_sweeps) = (Vec::new(), 0);
        }
        (self.hits_at_sweep, self.conflicts) = (self.hits, 0);
        for slot in &mut self.slots {
            slot.samples = 0;
            slot.retain(keep);
        }
    }

    fn retain(&mut self, keep: Keep<'_>) {
        for slot in &mut self.slots {
            slot.retain(keep);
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
        let front = Arc::new(Front::<u32>::default());
        let mut table = front.own(|| READS_PER_SAMPLE);
        for (keys, slots) in [(FEWEST_SLOTS, FEWEST_SLOTS), (10 * MOST_SLOTS, MOST_SLOTS)] {
            for key in 0..keys as u64 {
                table.offer(key, &key.to_be_bytes(), MOST_SLOTS, || Shortcut::VOID);
            }
            assert_eq!(table.slots.len(), slots);
        }
    }

    #[test]
    fn a_table_keeps_to_its_share_of_the_bytes_and_is_freed_when_its_hits_are_few() {
        let (front, most) = (Arc::new(Front::<u32>::default()), most_slots(u64::MAX, 8 << 20));
        let table = || front.own(|| READS_PER_SAMPLE);
        (0..100_000_u64)
            .for_each(|key| table().offer(key, &key.to_be_bytes(), most, || Shortcut::VOID));
        for (hits, slots) in [(100, 4096), (10, 0)] {
            for _ in 0..IDLE_SWEEPS {
                (0..hits).for_each(|_| table().count(&None));
                front.erased().sweep(&|_, _| true);
            }
            assert_eq!(table().slots.len(), slots);
        }
    }

    #[test]
    fn a_hot_keys_samples_reach_moka_ever_more_rarely_until_the_next_sweep() {
        let front = Arc::new(Front::<u32>::default());
        for _ in 0..2 {
            let mut table = front.own(|| READS_PER_SAMPLE);
            table.offer(7, b"k", MOST_SLOTS, || Shortcut::VOID);
            table.count(&None);
            assert!(table.find(7, b"k", false).is_some());
            let passed: Vec<_> =
                (1..=100).filter(|_| table.find(7, b"k", true).is_none()).collect();
            assert_eq!(passed, (1..=16).chain([32, 64]).collect::<Vec<_>>());
            drop(table);
            front.erased().sweep(&|_, _| false);
        }
    }
}
