//! Small keys that say how much of the log's work a server has.
//!
//! A write deletes before it logs, and a replica or a snapshot holds a prefix of what its primary was
//! sent. So a server that has the watermark `n` also has the deletes of all lines up to `n`. One whose
//! watermark is below the lines that the log has forgotten may hold entries that nothing voids any more.

use bytes::Bytes;

use crate::reply::unexpected;
use crate::scripts;
use crate::transport::{Command, Fault, Redis, Slots, Value};

/// The hash tag of the slot in the middle of each 64th of a Cluster's slots.
const SLOT_TAGS: [u32; 64] = [
    40821, 5469, 3017, 2113, 574, 18834, 8518, 26368, 18617, 19713, 47996, 39599, 13318, 40602,
    7842, 6946, 3124, 2020, 40912, 41816, 46782, 15298, 447, 17090, 48132, 49036, 4093, 5197, 7971,
    6875, 16559, 40731, 712, 21474, 22778, 29899, 1079, 69524, 3271, 2375, 41560, 4928, 11376,
    10272, 18471, 931, 9859, 11998, 11688, 9749, 621, 12584, 3342, 2246, 4638, 69417, 8280, 9384,
    41453, 12149, 29789, 22868, 1587, 802,
];

/// A namespace's watermarks.
pub struct Watermarks {
    redis: Redis,
    names: Vec<Bytes>,
}

impl Watermarks {
    pub(crate) fn new(redis: Redis, namespace: &str) -> Self {
        let tags = &SLOT_TAGS[..if redis.is_cluster() { SLOT_TAGS.len() } else { 1 }];
        let names = tags.iter().map(|tag| format!("{namespace}:#watermark:{{{tag}}}").into());
        Self { names: names.collect(), redis }
    }

    /// The lowest of a shard's watermarks, if it has any.
    pub async fn read(&self, shard: &Slots) -> Result<Option<u64>, Fault> {
        let read = |name| Command::new("GETRANGE", name).int(0).int(31);
        let parse =
            |value: Value| Ok(value.text().and_then(|it| it.strip_prefix("1 ")?.parse().ok()));
        self.lowest(shard, read, parse).await
    }

    /// Raises a shard's watermarks to `number`, except those that are below `unless_below`. Returns the
    /// lowest as it was, if there was any.
    pub async fn raise(
        &self,
        shard: &Slots,
        number: u64,
        unless_below: u64,
    ) -> Result<Option<u64>, Fault> {
        let raise =
            |name| Command::script(&scripts::WATERMARK, vec![name]).int(number).int(unless_below);
        let parse =
            |value: Value| Ok(Some(value.number().ok_or_else(unexpected)?).filter(|it| *it > 0));
        self.lowest(shard, raise, parse).await
    }

    async fn lowest(
        &self,
        shard: &Slots,
        command: impl Fn(Bytes) -> Command,
        parse: impl Fn(Value) -> Result<Option<u64>, Fault>,
    ) -> Result<Option<u64>, Fault> {
        let names = self.names.iter().filter(|name| shard.has(name));
        let replies = self.redis.run_all(names.cloned().map(command).collect()).await;
        let numbers = replies.into_iter().map(|reply| parse(reply?.value));
        Ok(numbers.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().min())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::slot_of;

    #[test]
    fn each_watermark_is_in_the_middle_of_its_slots() {
        for (place, tag) in SLOT_TAGS.into_iter().enumerate() {
            assert_eq!(usize::from(slot_of(tag.to_string().as_bytes())), place * 256 + 128);
        }
    }
}
