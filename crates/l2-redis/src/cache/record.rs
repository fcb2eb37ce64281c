//! A keyspace's record: what every writer must know, whatever its own settings.
//!
//! Readers declare *requirements* (a filter, a replica lag) and keep declaring them.
//! Writers meet every one in the record, so instances with different settings can run side by side.

use std::fmt;
use std::time::Duration;

use seawall_invalidation::{Clear, unique_id};

use super::names::KeyNames;
use crate::reply::{Items, hex};
use crate::scripts;
use crate::transport::{Command, Fault, Queue, Redis, Value};

/// A writer reads the record again when its copy is older than this.
pub const RECORD_MAX_AGE: Duration = Duration::from_millis(2500);
/// Something that a reader needs of every writer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Requirement {
    /// Delete the hot copies with these slot tags. Only readers that do not test marks ask for it.
    Copies(Vec<u32>),
    /// Add each key to the Bloom filter.
    Filter,
    /// Repeat each write after this long.
    Lag(Duration),
    /// The keyspace has a loader, so a `set` must not overwrite what a later write has left. Unlike the
    /// others it never lapses.
    Loader,
    /// Its loaded values have dependencies, which the value of a `set` would lack. It never lapses either.
    Dependencies,
    /// The keyspace exists, so a write to it is no slip of the pen. Nor does this lapse.
    Keyspace,
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Copies(tags) => {
                write!(f, "copies:{}", Vec::from_iter(tags.iter().map(u32::to_string)).join(","))
            }
            Self::Filter => f.write_str("filter"),
            Self::Loader => f.write_str("loader"),
            Self::Keyspace => f.write_str("keyspace"),
            Self::Dependencies => f.write_str("dependencies"),
            Self::Lag(lag) => write!(f, "lag:{}", lag.as_millis()),
        }
    }
}

impl Requirement {
    fn parse(text: &str) -> Option<Self> {
        match text.split_once(':') {
            Some(("copies", tags)) => {
                tags.split(',').map(|tag| tag.parse().ok()).collect::<Option<_>>().map(Self::Copies)
            }
            Some(("lag", ms)) => ms.parse().ok().map(Duration::from_millis).map(Self::Lag),
            _ if text == "keyspace" => Some(Self::Keyspace),
            _ if text == "loader" => Some(Self::Loader),
            _ if text == "dependencies" => Some(Self::Dependencies),
            _ => (text == "filter").then_some(Self::Filter),
        }
    }
}

/// The record as it was read.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// The generation that it was created with. Another one means that it was lost.
    pub birth: u64,
    /// Entries of any other generation are misses.
    pub generation: u64,
    /// Whether writers must add their keys to a Bloom filter.
    pub filter: bool,
    /// The slot tags of all hot copies that a writer must delete.
    pub copies: Vec<u32>,
    /// Whether any instance has a loader for the keyspace, or has loaded into it.
    pub has_loader: bool,
    /// Whether any instance has built the keyspace, and has not merely written to it.
    pub is_declared: bool,
    /// Whether any instance has loaded a value with dependencies.
    pub has_dependencies: bool,
    /// The longest replica lag that any reader has.
    pub lag: Duration,
}

impl Record {
    fn decode(mut items: Items) -> Result<Self, Fault> {
        items.number()?;
        let (birth, generation, filter) = (items.id()?, items.id()?, items.number()? == 1);
        let mut record = Self { birth, generation, filter, ..Self::default() };
        while !items.is_empty() {
            match Requirement::parse(&items.text()?) {
                Some(Requirement::Copies(tags)) => record.copies.extend(tags),
                Some(Requirement::Keyspace) => record.is_declared = true,
                Some(Requirement::Loader) => record.has_loader = true,
                Some(Requirement::Dependencies) => record.has_dependencies = true,
                Some(Requirement::Filter) => record.filter = true,
                Some(Requirement::Lag(lag)) => record.lag = record.lag.max(lag),
                None => {}
            }
        }
        Ok(record)
    }
}

/// What a record says to someone who only looks.
#[derive(Clone, Copy, Debug)]
pub struct PeekedRecord {
    /// Entries of any other generation are misses.
    pub generation: u64,
    /// The longest replica lag that any reader has declared, even if that has lapsed.
    pub lag: Duration,
}

impl PeekedRecord {
    fn decode(fields: &Value) -> Option<Self> {
        let lag = |name: &Value| match Requirement::parse(name.text()?.strip_prefix("want:")?)? {
            Requirement::Lag(lag) => Some(lag),
            _ => None,
        };
        let lag = fields.items().iter().step_by(2).filter_map(lag).max().unwrap_or_default();
        let generation = fields.field("generation").and_then(Value::text);
        let generation = generation.and_then(|hex| u64::from_str_radix(hex, 16).ok());
        generation.map(|generation| Self { generation, lag })
    }
}

/// The records of a namespace's keyspaces.
pub struct Records {
    redis: Redis,
}

impl Records {
    pub(crate) fn new(redis: Redis) -> Self {
        Self { redis }
    }

    /// Reads the record, after declaring `requirements` and carrying out `clear`, which changes nothing if
    /// it was carried out before.
    pub async fn read(
        &self,
        names: &KeyNames,
        requirements: &[Requirement],
        clear: Option<Clear>,
    ) -> Result<Record, Fault> {
        let command = Command::script(&scripts::RECORD, vec![names.record().clone()])
            .with_time()
            .in_queue(Queue::Upkeep)
            .arg(hex(unique_id()))
            .arg(clear.map(|clear| hex(clear.id)).unwrap_or_default())
            .int(clear.is_some_and(|clear| clear.keys_lost).into());
        let command = requirements
            .iter()
            .fold(command, |command, requirement| command.arg(requirement.to_string()));

        Record::decode(Items::of(self.redis.run(command).await)?)
    }

    /// Whether the record shows that this clear was carried out.
    pub async fn has_cleared(&self, names: &KeyNames, clear: Clear) -> Result<bool, Fault> {
        let clears = Command::new("HGET", names.record().clone()).arg("clears");
        Ok(self.redis.run(clears).await?.value.text().is_some_and(|it| it.contains(&hex(clear.id))))
    }

    /// The keyspace's record, if there is one. Creates nothing and runs no script.
    pub async fn peek(&self, names: &KeyNames) -> Result<Option<PeekedRecord>, Fault> {
        let fields = self.redis.run(Command::new("HGETALL", names.record().clone())).await?.value;
        Ok(PeekedRecord::decode(&fields))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reply::from_lines;

    #[test]
    fn fuzzed_records_do_no_harm() {
        let samples = [
            ":1\n00000000000000a1\n00000000000000b2\n:0",
            ":1\na1\nb2\n:1\ncopies:3,14\nfilter\nlag:250\nloader",
        ];
        seawall_fuzz::run(&samples, |lines| {
            Items::of(Ok(from_lines(lines))).and_then(Record::decode).is_ok()
        });
    }

    #[test]
    fn fuzzed_fields_of_a_record_do_no_harm() {
        let sample = "format\n1\ngeneration\nb2\nwant:lag:250\n5 9\nwant:copies:3,14\n5 9";
        seawall_fuzz::run(&[sample], |lines| {
            PeekedRecord::decode(&from_lines(lines).value).is_some()
        });
    }

    #[test]
    fn fuzzed_requirements_are_refused_or_read_back() {
        seawall_fuzz::run(&["copies:3,14", "filter", "lag:250"], |text| {
            let Some(read) = Requirement::parse(&String::from_utf8_lossy(text)) else {
                return false;
            };
            assert_eq!(Requirement::parse(&read.to_string()), Some(read));
            true
        });
    }
}
