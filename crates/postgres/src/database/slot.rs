//! The replication slot, which keeps the log for the follower and elects one of several.

use std::time::Duration;

use pgwire_replication::Lsn;
use serde::Deserialize;

use super::Connection;
use crate::Error;
use crate::sql::literal;

/// Creating a slot waits for the transactions that are writing.
const CREATE_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Slot<'a> {
    connection: &'a Connection,
    name: &'a str,
}

#[derive(Deserialize)]
pub(crate) struct SlotState {
    /// The server's process that streams from it.
    pub(crate) user: Option<i32>,
    /// The database has dropped log that the slot needed.
    pub(crate) is_lost: bool,
    pub(crate) retained_bytes: u64,
    acknowledged: u64,
    is_ours: bool,
}

impl SlotState {
    /// Where a stream begins.
    pub(crate) fn acknowledged(&self) -> Lsn {
        Lsn(self.acknowledged)
    }
}

impl<'a> Slot<'a> {
    pub(crate) fn new(connection: &'a Connection, name: &'a str) -> Self {
        Self { connection, name }
    }

    /// `None` if it does not exist.
    pub(crate) async fn state(&self) -> Result<Option<SlotState>, Error> {
        let sql = format!(
            "SELECT json_build_object('user', active_pid, 'is_lost', (wal_status = 'lost') IS TRUE, \
                'retained_bytes', greatest(pg_current_wal_lsn() - restart_lsn, 0), \
                'acknowledged', coalesce(confirmed_flush_lsn - '0/0', 0), \
                'is_ours', (plugin = 'pgoutput' AND database = current_database()) IS TRUE) \
             FROM pg_replication_slots WHERE slot_name = {}",
            literal(self.name)
        );
        match self.connection.query::<Option<SlotState>>(&sql).await? {
            Some(state) if !state.is_ours => Err(Error::setup(format!(
                "the slot `{}` belongs to another database or program. Choose another name with \
                 `slot = \"...\"` at the top of the rules",
                self.name
            ))),
            state => Ok(state),
        }
    }

    /// It is no error if another follower has just created it.
    pub(crate) async fn create(&self) -> Result<(), Error> {
        let name = literal(self.name);
        let sql = format!("SELECT pg_create_logical_replication_slot({name}, 'pgoutput')");
        match self.connection.execute_within(CREATE_TIMEOUT, &sql).await {
            Err(error) if !error.has_code("42710") => Err(error),
            _ => Ok(()),
        }
    }

    /// Fails if no slot is free for this one.
    pub(crate) async fn check_room(&self) -> Result<(), Error> {
        let sql = format!(
            "SELECT to_json(count(*) < current_setting('max_replication_slots')::int) \
             FROM pg_replication_slots WHERE slot_name <> {}",
            literal(self.name)
        );
        let full = "every replication slot is taken. Drop one, or raise `max_replication_slots`";
        self.connection.query::<bool>(&sql).await?.then_some(()).ok_or_else(|| Error::setup(full))
    }

    /// Fails while a follower uses it.
    pub(crate) async fn remove(&self) -> Result<(), Error> {
        let sql = format!(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {}",
            literal(self.name)
        );
        self.connection.execute(&sql).await
    }
}
