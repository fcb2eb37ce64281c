//! Small keys that a writer advances behind its deletes.
//!
//! A replica holds a prefix of what its primary was sent, so the watermark that outlives a failover
//! says which deletes did. A proxy can hide many shards behind one address, so there is one for each
//! sixteenth of the Cluster slots.

use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;

use crate::reply::Items;
use crate::scripts;
use crate::transport::{Command, Fault, Redis, slot_of};

/// How many watermarks a writer has.
pub const WATERMARKS: usize = 16;
const SLOTS_EACH: usize = 16_384 / WATERMARKS;
/// The hash tag of the slot in the middle of each one's range.
const SLOT_TAGS: [u32; WATERMARKS] = [
    1768, 20261, 18360, 41271, 3453, 11199, 29098, 8591, 265, 45842, 13409, 17891, 46093, 3635,
    2912, 48623,
];

/// One watermark, before and after it was advanced. `None` if it does not exist.
pub struct Advanced {
    /// What Redis had.
    pub before: Option<u64>,
    /// What Redis has now.
    pub after: Option<u64>,
}

/// One instance's watermarks, by their numbers.
pub struct Watermarks {
    redis: Redis,
    names: [Bytes; WATERMARKS],
    /// A bit for each one that has a write ahead of it.
    behind: AtomicU16,
}

impl Watermarks {
    pub(crate) fn new(redis: Redis, namespace: &str, instance: u64) -> Self {
        let names =
            SLOT_TAGS.map(|tag| format!("{namespace}:#watermark:{instance:x}:{{{tag}}}").into());
        Self { redis, names, behind: AtomicU16::new(0) }
    }

    /// Redis has confirmed a write to this Redis key. Says whether it is the first since the last
    /// [`take_behind`](Self::take_behind).
    pub fn wrote(&self, name: &[u8]) -> bool {
        self.behind.fetch_or(1 << (usize::from(slot_of(name)) / SLOTS_EACH), SeqCst) == 0
    }

    /// The watermarks that have had a write since the last call.
    pub fn take_behind(&self) -> impl Iterator<Item = usize> + use<> {
        let behind = self.behind.swap(0, SeqCst);
        (0..WATERMARKS).filter(move |number| behind & 1 << number != 0)
    }

    /// A watermark's Redis key.
    pub fn name(&self, number: usize) -> &Bytes {
        &self.names[number]
    }

    /// Sets the watermarks to a value.
    pub async fn advance(&self, numbers: &[usize], value: u64) -> Vec<Result<Advanced, Fault>> {
        let advance = |number: &usize| {
            Command::script(&scripts::WATERMARK, vec![self.name(*number).clone()])
                .arg(format!("1 {value}"))
        };
        let parse = |reply| {
            let mut items = Items::of(reply)?;
            items.number()?;
            let mut next = || items.text().map(|it| it.strip_prefix("1 ")?.parse().ok());
            Ok(Advanced { before: next()?, after: next()? })
        };
        self.redis
            .run_all(numbers.iter().map(advance).collect())
            .await
            .into_iter()
            .map(parse)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_watermark_is_in_the_middle_of_its_slots() {
        for (number, tag) in SLOT_TAGS.into_iter().enumerate() {
            let slot = usize::from(slot_of(tag.to_string().as_bytes()));
            assert_eq!(slot, number * SLOTS_EACH + SLOTS_EACH / 2);
        }
    }
}
