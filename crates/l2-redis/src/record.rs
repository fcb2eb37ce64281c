//! A keyspace's record: what every writer must know, whatever its own settings.
//!
//! Readers declare *wants* (hot copies, a filter, a replica lag) and keep declaring them. Writers
//! honour every want in the record, so instances with different settings can run side by side.

use std::fmt;
use std::time::Duration;

use seawall_invalidation::{Wipe, unique_id};

use crate::reply::{Items, hex};
use crate::transport::{Command, Fault};
use crate::{L2, Shelf, scripts};

/// A writer reads the record again when its copy is older than this.
pub const RECORD_MAX_AGE: Duration = Duration::from_millis(2500);
/// A want is relied on only when it is this old, by which time every writer knows of it.
/// `scripts/filter_build.lua` has the same figure.
const WANT_NOTICE: Duration = Duration::from_secs(3);

/// Something that a reader needs of every writer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Want {
    /// Delete the hot copies with these hash tags.
    Copies(Vec<u32>),
    /// Add each key to the Bloom filter.
    Filter,
    /// Repeat each write after this long.
    Lag(Duration),
}

impl fmt::Display for Want {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Copies(tags) => {
                write!(f, "copies:{}", Vec::from_iter(tags.iter().map(u32::to_string)).join(","))
            }
            Self::Filter => f.write_str("filter"),
            Self::Lag(lag) => write!(f, "lag:{}", lag.as_millis()),
        }
    }
}

impl Want {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.split_once(':') {
            Some(("copies", tags)) => {
                tags.split(',').map(|tag| tag.parse().ok()).collect::<Option<_>>().map(Self::Copies)
            }
            Some(("lag", ms)) => ms.parse().ok().map(Duration::from_millis).map(Self::Lag),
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
    /// The hash tags of all hot copies that a writer must delete.
    pub copies: Vec<u32>,
    /// Those among them that every writer knows of by now, so that readers may use them.
    pub usable_copies: Vec<u32>,
    /// The longest replica lag that any reader has.
    pub lag: Duration,
}

impl L2 {
    /// Reads the record, after declaring `wants` and carrying out `clear`, which changes nothing if
    /// it was carried out before.
    pub async fn record(
        &self,
        shelf: &Shelf,
        wants: &[Want],
        clear: Option<Wipe>,
    ) -> Result<Record, Fault> {
        let command = Command::script(&scripts::RECORD, vec![shelf.record().clone()])
            .arg(hex(unique_id()))
            .arg(clear.map(|wipe| hex(wipe.id)).unwrap_or_default())
            .int(clear.is_some_and(|wipe| wipe.keys_lost).into());
        let command = wants.iter().fold(command, |command, want| command.arg(want.to_string()));

        let mut items = Items::of(self.redis.run(command).await)?;
        items.number()?;
        let (birth, generation, filter) = (items.id()?, items.id()?, items.number()? == 1);
        let mut record = Record { birth, generation, filter, ..Record::default() };
        while !items.is_empty() {
            let (want, age) = (Want::parse(&items.text()?), Duration::from_millis(items.number()?));
            match want {
                Some(Want::Copies(tags)) => {
                    record.usable_copies.extend(tags.iter().filter(|_| age >= WANT_NOTICE));
                    record.copies.extend(tags);
                }
                Some(Want::Filter) => record.filter = true,
                Some(Want::Lag(lag)) => record.lag = record.lag.max(lag),
                None => {}
            }
        }
        Ok(record)
    }
}
