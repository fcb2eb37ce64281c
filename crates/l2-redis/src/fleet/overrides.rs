//! Settings that an operator has imposed on a fleet for a time: one hash for the namespace, with a
//! field for each keyspace and setting.

use std::time::Duration;

use bytes::Bytes;

use crate::scripts;
use crate::transport::{Command, Fault, Queue, Redis, Value};

const FORMAT: &str = "1";
const LIFTED: &str = "lifted";
/// The hash outlasts its overrides by this long, and then expires.
const KEPT_MS: u64 = 60_000;

/// One setting of one keyspace. Its times are Unix milliseconds by Redis's clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Override {
    /// The keyspace's escaped name.
    pub keyspace: String,
    /// The setting's name.
    pub setting: String,
    /// `None` once it is lifted. That is stored too, to tell it from the loss of the hash.
    pub value: Option<String>,
    /// Of two overrides of one setting, the later counts.
    pub issued_ms: u64,
    /// When it lapses, or would have.
    pub until_ms: u64,
}

impl Override {
    /// How much longer it lasts, when Redis's clock says `now_ms`.
    pub fn time_left(&self, now_ms: u64) -> Duration {
        Duration::from_millis(self.until_ms.saturating_sub(now_ms))
    }

    fn encode(&self) -> [String; 2] {
        let Self { keyspace, setting, value, issued_ms, until_ms } = self;
        let value = value.as_ref().map_or(LIFTED.to_owned(), |value| format!("={value}"));
        [format!("{keyspace} {setting}"), format!("{FORMAT} {issued_ms} {until_ms} {value}")]
    }

    /// `None` for another format, and for what is in none.
    pub fn decode(field: &str, text: &str) -> Option<Self> {
        let (keyspace, setting) = field.split_once(' ')?;
        let mut words = text.splitn(4, ' ');
        words.next().filter(|format| *format == FORMAT)?;
        let (issued_ms, until_ms) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let value = match words.next()? {
            LIFTED => None,
            value => Some(value.strip_prefix('=')?.to_owned()),
        };
        Some(Self {
            keyspace: keyspace.into(),
            setting: setting.into(),
            value,
            issued_ms,
            until_ms,
        })
    }
}

/// What the hash held, and when.
pub struct StoredOverrides {
    /// Lapsed and lifted ones too.
    pub all: Vec<Override>,
    /// The time by Redis's clock.
    pub now_ms: u64,
}

impl StoredOverrides {
    /// Those that are neither lapsed nor lifted.
    pub fn in_force(&self) -> impl Iterator<Item = &Override> {
        self.all.iter().filter(|it| it.value.is_some() && it.until_ms > self.now_ms)
    }
}

/// The overrides of a namespace.
pub struct Overrides {
    redis: Redis,
    key: Bytes,
}

impl Overrides {
    pub(crate) fn new(redis: Redis, namespace: &str) -> Self {
        Self { redis, key: format!("{namespace}:#overrides").into() }
    }

    /// Reads them all. It runs no script.
    pub async fn read(&self) -> Result<StoredOverrides, Fault> {
        let read = Command::new("HGETALL", self.key.clone()).in_queue(Queue::Upkeep);
        let reply = self.redis.run(read).await?;
        let decode = |[field, text]: &[Value; 2]| Override::decode(field.text()?, text.text()?);
        let all = reply.value.items().as_chunks().0.iter().filter_map(decode).collect();
        Ok(StoredOverrides { all, now_ms: reply.now_ms })
    }

    /// Stores them in one step, except where Redis has a later one.
    pub async fn write(&self, overrides: &[Override], now_ms: u64) -> Result<(), Fault> {
        let until_ms = overrides.iter().map(|it| it.until_ms).max().unwrap_or_default();
        let keep = until_ms.saturating_sub(now_ms).saturating_add(KEPT_MS);
        let write = Command::script(&scripts::OVERRIDES, vec![self.key.clone()]).int(keep);
        let write = overrides.iter().flat_map(Override::encode).fold(write, Command::arg);
        self.redis.run(write.in_queue(Queue::Upkeep)).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_pinned() {
        for (value, text) in [(Some("1h 30m"), "1 5 9 =1h 30m"), (None, "1 5 9 lifted")] {
            let (keyspace, setting, value) = ("user".into(), "ttl".into(), value.map(Into::into));
            let stored = Override { keyspace, setting, value, issued_ms: 5, until_ms: 9 };
            assert_eq!(stored.encode(), ["user ttl", text]);
            assert_eq!(Override::decode("user ttl", text), Some(stored));
        }
        assert_eq!(Override::decode("user ttl", "2 5 9 =1h"), None);
    }

    #[test]
    fn fuzzed_overrides_are_refused_or_read_back() {
        seawall_fuzz::run(&["user ttl\n1 5 9 =1h 30m", "user mode\n1 5 9 lifted"], |lines| {
            let lines = String::from_utf8_lossy(lines);
            let (field, text) = lines.split_once('\n').unwrap_or_default();
            let Some(read) = Override::decode(field, text) else { return false };
            let [field, text] = read.encode();
            assert_eq!(Override::decode(&field, &text), Some(read));
            true
        });
    }
}
