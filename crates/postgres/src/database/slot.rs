//! The replication slots, which keep the log for the followers. One process streams from each at a time.

use std::time::Duration;

use seawall_follow::source::Holder;
use serde::Deserialize;

use crate::Error;
use crate::sql::literal;
use crate::wire::Queries;

/// Creating a slot waits for the transactions that are writing.
const CREATE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Deserialize)]
pub(crate) struct SlotState {
    pub(crate) name: String,
    /// The server's process that uses it.
    pub(crate) user: Option<i32>,
    /// The database has dropped log that the slot needed.
    pub(crate) is_lost: bool,
    pub(crate) retained_bytes: u64,
    /// Where a stream begins. `None` while the slot is being created.
    pub(crate) acknowledged: Option<u64>,
    is_ours: bool,
}

impl SlotState {
    pub(crate) fn holder(&self) -> Holder {
        match (self.user, self.acknowledged) {
            (None, _) => Holder::Nobody,
            (Some(_), None) => Holder::Creator,
            (Some(_), Some(_)) => Holder::Follower,
        }
    }
}

/// Those of these slots that exist, in the order of their names.
pub(crate) async fn states(
    connection: &Queries,
    names: &[String],
) -> Result<Vec<SlotState>, Error> {
    let sql = format!(
        "SELECT coalesce(json_agg(json_build_object('name', slot_name, 'user', active_pid, \
            'is_lost', (wal_status = 'lost') IS TRUE, \
            'retained_bytes', greatest(pg_current_wal_lsn() - restart_lsn, 0), \
            'acknowledged', confirmed_flush_lsn - '0/0', \
            'is_ours', (plugin = 'pgoutput' AND database = current_database()) IS TRUE) ORDER BY slot_name), '[]') \
         FROM pg_replication_slots WHERE slot_name IN ({})",
        Vec::from_iter(names.iter().map(|name| literal(name))).join(", ")
    );
    let states: Vec<SlotState> = connection.query(&sql).await?;
    match states.iter().find(|state| !state.is_ours) {
        Some(SlotState { name, .. }) => Err(Error::setup(format!(
            "the slot `{name}` belongs to another database or program. Choose another name with \
             `slot = \"...\"` at the top of the rules"
        ))),
        None => Ok(states),
    }
}

pub(crate) async fn state(connection: &Queries, name: &str) -> Result<Option<SlotState>, Error> {
    Ok(states(connection, &[name.into()]).await?.pop())
}

/// Fails if there is no room for another slot, or if one could fill the disk.
pub(crate) async fn check_new(
    connection: &Queries,
    allows_unlimited_wal: bool,
) -> Result<(), Error> {
    let sql = "SELECT json_build_array(count(*) < current_setting('max_replication_slots')::int, \
        current_setting('max_slot_wal_keep_size') <> '-1') FROM pg_replication_slots";
    match connection.query(sql).await? {
        (false, _) => Err(Error::setup(
            "every replication slot is taken. Drop one, or raise `max_replication_slots`",
        )),
        (true, false) if !allows_unlimited_wal => Err(Error::setup(
            "`max_slot_wal_keep_size` is unlimited, so a slot would fill the database's disk while no \
             follower runs. Run `ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'` with a size that the disk \
             can spare, and `SELECT pg_reload_conf()`. To take that risk, put `allow_unlimited_wal = true` at \
             the top of the rules",
        )),
        (true, _) => Ok(()),
    }
}

/// It is no error if another follower has just created it.
pub(crate) async fn create(connection: &Queries, name: &str) -> Result<(), Error> {
    let sql = format!("SELECT pg_create_logical_replication_slot({}, 'pgoutput')", literal(name));
    match connection.execute_within(CREATE_TIMEOUT, &sql).await {
        Err(error) if !error.has_code("42710") => Err(error),
        _ => Ok(()),
    }
}

/// Fails while a follower uses it.
pub(crate) async fn remove(connection: &Queries, name: &str) -> Result<(), Error> {
    let name = literal(name);
    let sql = format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {name}"
    );
    connection.execute(&sql).await
}
