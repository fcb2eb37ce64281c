//! Where each instance says how it is, for `seawall status`.
//!
//! There is a hash for each minute, which expires. So an instance that has died leaves nothing
//! behind, and none has to read the others' statuses to tidy up.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use crate::reply::hex;
use crate::scripts;
use crate::transport::{Command, Fault, Queue, Redis, Value};

const FORMAT: &str = "1";
const MINUTE_MS: u64 = 60_000;

/// An instance's latest word.
pub struct Status {
    /// The instance's id.
    pub instance: String,
    /// How long ago it was.
    pub age: Duration,
    /// What it said.
    pub text: String,
}

impl Status {
    fn decode([instance, value]: &[Value; 2], now_ms: u64) -> Option<Self> {
        let (at, text) = value.text()?.strip_prefix(FORMAT)?.strip_prefix(' ')?.split_once(' ')?;
        let age = Duration::from_millis(now_ms.saturating_sub(at.parse().ok()?));
        Some(Self { instance: instance.text()?.into(), age, text: text.into() })
    }
}

/// One instance's access to the statuses of a namespace. Times are by Redis's clock.
pub struct Statuses {
    redis: Redis,
    prefix: String,
    instance: String,
}

impl Statuses {
    pub(crate) fn new(redis: Redis, namespace: &str, instance: u64) -> Self {
        Self { redis, prefix: format!("{namespace}:#status:"), instance: hex(instance) }
    }

    /// Replaces this instance's status. An empty one says that it has shut down.
    pub async fn write(&self, text: &str, now_ms: u64) -> Result<(), Fault> {
        let write = Command::script(&scripts::STATUS, vec![self.key(now_ms)]);
        let write = write.arg(self.instance.clone()).arg(format!("{FORMAT} {now_ms} {text}"));
        self.redis.run(write.in_queue(Queue::Upkeep)).await.map(drop)
    }

    /// The instances that were heard from in this minute or the last, and have not shut down.
    pub async fn read(&self, now_ms: u64) -> Result<Vec<Status>, Fault> {
        let decode = |field: &[Value; 2]| Status::decode(field, now_ms);
        let mut latest = BTreeMap::new();
        for minute in [now_ms.saturating_sub(MINUTE_MS), now_ms] {
            let fields = self.redis.run(Command::new("HGETALL", self.key(minute))).await?.value;
            let statuses = fields.items().as_chunks().0.iter().filter_map(decode);
            latest.extend(statuses.map(|status| (status.instance.clone(), status)));
        }
        Ok(latest.into_values().filter(|status| !status.text.is_empty()).collect())
    }

    fn key(&self, at_ms: u64) -> Bytes {
        format!("{}{}", self.prefix, at_ms / MINUTE_MS).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reply::from_lines;

    #[test]
    fn fuzzed_statuses_do_no_harm() {
        seawall_fuzz::run(&["c0de\n1 5000 {\"pid\":7}", "c0de\n1 5000 "], |lines| {
            let fields = from_lines(lines).value;
            fields.items().first_chunk().and_then(|field| Status::decode(field, 6000)).is_some()
        });
    }
}
