//! Reading from outside a service, without creating anything or running a script.

use std::time::Duration;

use crate::transport::{Command, Fault, Value};
use crate::{L2, Shelf, Want};

/// What a record says to someone who only looks.
#[derive(Clone, Copy, Debug)]
pub struct PeekedRecord {
    /// Entries of any other generation are misses.
    pub generation: u64,
    /// The longest replica lag that any reader has declared, even if that has lapsed.
    pub lag: Duration,
}

impl L2 {
    /// The keyspace's record, if there is one.
    pub async fn peek_record(&self, shelf: &Shelf) -> Result<Option<PeekedRecord>, Fault> {
        let fields = self.redis.run(Command::new("HGETALL", shelf.record().clone())).await?.value;
        let lag = |name: &Value| match Want::parse(name.text()?.strip_prefix("want:")?)? {
            Want::Lag(lag) => Some(lag),
            Want::Copies(_) | Want::Filter => None,
        };
        let lag = fields.items().iter().step_by(2).filter_map(lag).max().unwrap_or_default();
        let generation = fields.field("generation").and_then(Value::text);
        let generation = generation.and_then(|hex| u64::from_str_radix(hex, 16).ok());
        Ok(generation.map(|generation| PeekedRecord { generation, lag }))
    }

    /// The longest replica lag of any reader with tags, or `None` if there is no tag log.
    pub async fn peek_tag_lag(&self) -> Result<Option<Duration>, Fault> {
        let score =
            self.redis.run(Command::new("ZSCORE", self.tag_log.clone()).arg("#lag")).await?;
        Ok(score.value.number().map(i64::unsigned_abs).map(Duration::from_millis))
    }
}
