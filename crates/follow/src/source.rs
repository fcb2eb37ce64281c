//! What a follower needs of a database, and what it offers to the code that reads that database's log.

use std::sync::Arc;

use async_trait::async_trait;

use crate::Error;
pub use crate::cell::Cell;
pub use crate::rules::{Names, Rule, RuleSet, TableName};
pub use crate::stale::Cause;
pub use crate::transaction::{Commit, Transaction};

/// One database, as a URL names it.
#[async_trait]
pub trait ChangeSource: Send + Sync + Sized + 'static {
    /// Its connections.
    type Connection: Connection;

    /// Reads the URL, and connects to nothing.
    fn new(url: &str, rules: Arc<RuleSet>, names: &Names) -> Result<Self, Error>;

    /// The SQL that prepares a database for these rules.
    fn setup_sql(rules: &RuleSet, names: &Names) -> String;

    /// Connects to the server that takes the writes.
    async fn connect(&self) -> Result<Self::Connection, Error>;

    /// Taking or streaming the slot has failed. If it would always fail so, this makes the slot start
    /// afresh, after which the follower clears.
    async fn recover(&self, slot: &str, error: &Error) -> Result<(), Error>;
}

/// The questions and orders that go with one turn at a slot. Several may be under way at once.
#[async_trait]
pub trait Connection: Send + Sync {
    /// Where a commit is in the log.
    type Position: Send + Sync;
    /// A slot's commits.
    type Stream: Stream<Position = Self::Position>;

    /// Looks at the server and the rules' tables. An error of the kind `Setup` means that no table can be
    /// followed.
    async fn inspect(&self) -> Result<Inspection, Error>;

    /// Those of these slots that exist.
    async fn slots(&self, names: &[String]) -> Result<Vec<Slot>, Error>;

    /// Fails, with the remedy, if [`take`](Self::take) could not make a new slot.
    async fn check_new_slot(&self) -> Result<(), Error>;

    /// Takes a slot, after making it if need be. It fails if another follower has it.
    async fn take(&self, slot: &str) -> Result<Self::Stream, Error>;

    /// Removes a slot. It fails if a follower has it.
    async fn remove(&self, slot: &str) -> Result<(), Error>;

    /// Commits a heartbeat, which comes back in the stream. Returns how many bytes of log the database keeps
    /// for the slot, and fails if the slot is no longer this connection's.
    async fn beat(&self, slot: &str, heartbeat: &[u8]) -> Result<u64, Error>;

    /// Waits until every session can read these commits.
    async fn wait_until_visible(&self, commits: &[&Self::Position]) -> Result<(), Error>;

    /// Lets the next stream begin with the heartbeat at this position.
    async fn acknowledge(&self, slot: &str, heartbeat: Self::Position) -> Result<(), Error>;
}

/// The commits of one slot, in order.
#[async_trait]
pub trait Stream: Send {
    /// As [`Connection::Position`].
    type Position;

    /// Waits for the next commit. The stream is not used again if this is dropped or fails.
    async fn next(&mut self) -> Result<Commit<Self::Position>, Error>;
}

/// What the database looked like at one moment.
pub struct Inspection {
    /// Its clock, in microseconds since an epoch of the source's choice.
    pub now: i64,
    /// In the order of the rules.
    pub rules: Vec<RuleState>,
    /// What could make the service's own writes fail, with the remedy.
    pub warnings: Vec<String>,
}

/// What an [`Inspection`] says of one rule.
pub struct RuleState {
    /// Changes whenever its rows may have changed with no trace in the log.
    pub fingerprint: u64,
    /// Why it cannot be followed, with the remedy.
    pub problem: Option<String>,
}

/// A place in which the database keeps a follower's position.
pub struct Slot {
    /// Its name.
    pub name: String,
    /// Who has it.
    pub holder: Holder,
}

/// Who has a [`Slot`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    /// Nobody.
    Nobody,
    /// A follower that is still making it, and so has not said whom it works for.
    Creator,
    /// A follower.
    Follower,
}
