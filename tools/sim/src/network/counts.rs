//! What the servers have been asked to do.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

/// How many commands the clients have had run, their pings and heartbeats included. The commands
/// inside a script are not counted.
#[derive(Clone, Debug, Default)]
pub struct Counts(BTreeMap<&'static str, u64>);

impl Counts {
    pub(super) fn add(&mut self, name: &'static str) {
        *self.0.entry(name).or_default() += 1;
    }

    /// All of them, scripts too.
    pub fn commands(&self) -> u64 {
        self.0.values().sum()
    }

    /// `EVAL` and `EVALSHA`.
    pub fn scripts(&self) -> u64 {
        self.of("EVAL") + self.of("EVALSHA")
    }

    /// Those with this name, in capitals.
    pub fn of(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }
}

/// A command that a server ran.
#[derive(Clone, Debug)]
pub struct Executed {
    /// The server's clock.
    pub unix_time: Duration,
    /// Its first word.
    pub name: &'static str,
    /// The other words.
    pub args: Vec<Bytes>,
}
