//! How a level answers a read without a flight: from the thread's shortcut, or else from the store.

use seawall_policy::Moment;

use crate::contents::{Contents, Miss};
use crate::entry::Hit;
use crate::front::{AnyFront, Front, Hits, READS_PER_SAMPLE, Shortcut, Table, most_slots};
use crate::store::Store;

pub(crate) struct HitPath {
    front: AnyFront,
    most_slots: usize,
}

impl HitPath {
    /// For a level that holds at most so many entries and bytes.
    pub(crate) fn new(front: AnyFront, entries: u64, bytes: u64) -> Self {
        Self { front, most_slots: most_slots(entries, bytes) }
    }

    /// See [`L1::hit`](crate::L1::hit).
    #[inline(always)]
    pub(crate) fn read<V: Send + Sync + 'static>(
        &self,
        contents: &Contents,
        front: &Front<V>,
        (hash, key): (u64, &[u8]),
        now: Moment,
        sampled: impl FnOnce(u64, u32),
    ) -> Result<Hit<V>, Miss> {
        let mut table = front.own(|| reads_per_sample(contents));
        let is_sample = table.is_sample_due();
        if is_sample && sample(contents, &mut table, hash, key, sampled) {
            return Err(picked(contents, hash, key, now));
        }
        if let Some(shortcut) = table.find(hash, key, is_sample)
            && now < shortcut.validity.until.min(contents.trust().trusted_until())
            && contents.is_unchanged(hash, shortcut.validity.version)
        {
            let hit =
                Hit { value: shortcut.value.clone(), loaded_at: shortcut.loaded_at, read_at: now };
            table.count(&hit.value);
            return Ok(hit);
        }
        self.read_store(contents, &mut table, hash, key, now)
    }

    /// Out of line, so that the rest of a hit is small enough to be inlined in its caller.
    #[inline(never)]
    fn read_store<V: Send + Sync + 'static>(
        &self,
        contents: &Contents,
        table: &mut Table<V>,
        hash: u64,
        key: &[u8],
        now: Moment,
    ) -> Result<Hit<V>, Miss> {
        let mut miss = contents.look(hash, key, now, now < contents.trust().trusted_until());
        let hit =
            miss.held.take_if(|held| now < held.hit_until() && contents.terms().serves_hits());
        let Some(held) = hit else { return Err(miss) };
        let (validity, loaded_at) = (contents.validity(&miss, &held), held.entry.life.loaded_at);
        let value = Front::typed(held.entry.value);
        table.count(&value);
        if let Some(validity) = validity {
            let shortcut = || Shortcut { value: value.clone(), loaded_at, validity };
            table.offer(hash, key, self.most_slots, shortcut);
        }
        Ok(Hit { value, loaded_at, read_at: now })
    }

    /// To be called when the terms have changed.
    pub(crate) fn restart_sampling(&self, contents: &Contents) {
        self.front.restart_sampling(reads_per_sample(contents));
    }

    /// Drops all shortcuts if they may keep much alive that the store has removed.
    pub(crate) fn let_go_of_removed(&self, contents: &Contents) {
        if contents.store().is_some_and(Store::take_has_removed_much) {
            self.front.retain(&|_, _| false);
        }
    }

    pub(crate) fn let_go_of_changed(&self, contents: &Contents, hash: impl Fn(&[u8]) -> u64) {
        self.front.sweep(&|key, it| contents.is_unchanged(hash(key), it.version));
    }

    pub(crate) fn let_go_of_expired(&self, now: Moment) {
        self.front.retain(&|_, shortcut| now < shortcut.until);
    }

    pub(crate) fn hits(&self) -> Hits {
        self.front.hits()
    }
}

/// Returns whether the read is picked. Only samples are, so other reads pay nothing for it.
#[cold]
fn sample<V>(
    contents: &Contents,
    table: &mut Table<V>,
    hash: u64,
    key: &[u8],
    sampled: impl FnOnce(u64, u32),
) -> bool {
    let reads_per_sample = reads_per_sample(contents);
    sampled(hash, table.sample(hash, key, reads_per_sample));
    let chance = contents.terms().picked_share() * f64::from(reads_per_sample);
    chance > 0.0 && fastrand::f64() < chance
}

#[cold]
fn picked(contents: &Contents, hash: u64, key: &[u8], now: Moment) -> Miss {
    let mut miss = contents.look(hash, key, now, now < contents.trust().trusted_until());
    miss.picked = true;
    miss
}

fn reads_per_sample(contents: &Contents) -> u32 {
    (contents.terms().picked_share().recip() as u32).clamp(1, READS_PER_SAMPLE)
}
