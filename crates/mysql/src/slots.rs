//! The table in which followers keep their positions, and the locks that give each row to one of them.

use seawall_follow::source::{Holder, Slot};

use crate::Error;
use crate::connection::{Queries, failure};
use crate::server::{Flavour, NOW};

pub(crate) const TABLE: &str = "seawall_followers";
/// The places of the columns that a heartbeat has in the log.
pub(crate) const SLOT_COLUMN: usize = 0;
pub(crate) const TIME_COLUMN: usize = 1;
pub(crate) const HEARTBEAT_COLUMN: usize = 2;
pub(crate) const LOGGED_COLUMN: usize = 3;
/// A lock's name is the whole server's, and has at most 64 characters.
const LOCK: &str = "CONCAT('seawall:', LEFT(SHA2(CONCAT(DATABASE(), ' ', slot), 256), 40))";
const FORMAT: u32 = 1;

pub(crate) const SETUP: &str = include_str!("setup.sql");

/// A heartbeat, from which a stream can begin.
pub(crate) struct Beat {
    pub(crate) time: i64,
    pub(crate) content: Vec<u8>,
    /// The transactions that were in the log just before it, as a set of GTIDs.
    pub(crate) logged: String,
}

/// A slot as its follower finds it.
pub(crate) struct Taken {
    /// The transactions that the stream leaves out.
    pub(crate) position: String,
    /// The heartbeat that was acknowledged at that position.
    pub(crate) acknowledged: Option<Beat>,
}

pub(crate) async fn list(queries: &Queries, names: &[String]) -> Result<Vec<Slot>, Error> {
    let sql = format!("SELECT slot, IS_USED_LOCK({LOCK}) IS NOT NULL FROM {TABLE} ORDER BY slot");
    let rows = queries.rows::<(String, bool)>(&sql, ()).await.map_err(with_remedy)?.into_iter();
    let slot = |(name, is_used)| Slot {
        name,
        holder: if is_used { Holder::Follower } else { Holder::Nobody },
    };
    Ok(rows.filter(|(name, _)| names.contains(name)).map(slot).collect())
}

/// Fails unless this user may keep a slot.
pub(crate) async fn check_table(queries: &Queries) -> Result<(), Error> {
    let checks = [
        format!("EXPLAIN INSERT INTO {TABLE} (slot) VALUES ('')"),
        format!("EXPLAIN UPDATE {TABLE} SET format = 0 WHERE slot = ''"),
        format!("EXPLAIN DELETE FROM {TABLE} WHERE slot = ''"),
    ];
    for sql in checks {
        queries.execute(&sql, ()).await.map_err(with_remedy)?;
    }
    Ok(())
}

/// The connection then has the slot for as long as it lasts.
pub(crate) async fn take(queries: &Queries, flavour: Flavour, slot: &str) -> Result<Taken, Error> {
    lock(queries, slot).await?;
    let create = format!(
        "INSERT IGNORE INTO {TABLE} (slot, format, position) VALUES (?, {FORMAT}, {})",
        flavour.logged()
    );
    queries.execute(&create, (slot,)).await.map_err(with_remedy)?;
    let read = format!(
        "SELECT format, position, acknowledged_at, acknowledged FROM {TABLE} WHERE slot = ?"
    );
    let (format, position, time, content): (u32, String, Option<i64>, Option<Vec<u8>>) =
        queries.row(&read, (slot,)).await?;
    if format != FORMAT {
        return Err(Error::setup(format!(
            "the slot `{slot}` is a later release's. Remove it, or upgrade"
        )));
    }
    let acknowledged =
        time.zip(content).map(|(time, content)| Beat { time, content, logged: position.clone() });
    Ok(Taken { position, acknowledged })
}

pub(crate) async fn beat(
    queries: &Queries,
    flavour: Flavour,
    slot: &str,
    content: &[u8],
) -> Result<(), Error> {
    let logged = flavour.logged();
    let beat = format!(
        "UPDATE {TABLE} SET beat_at = {NOW}, heartbeat = ?, logged = {logged} WHERE slot = ?"
    );
    queries.execute(&beat, (content, slot)).await?;
    let is_there = queries.row::<i64>("SELECT ROW_COUNT()", ()).await? == 1;
    is_there.then_some(()).ok_or_else(|| failure(format!("the slot's row has gone from `{TABLE}`")))
}

pub(crate) async fn acknowledge(queries: &Queries, slot: &str, beat: &Beat) -> Result<(), Error> {
    let sql = format!(
        "UPDATE {TABLE} SET position = ?, acknowledged_at = ?, acknowledged = ? WHERE slot = ?"
    );
    queries.execute(&sql, (&beat.logged, beat.time, &beat.content, slot)).await
}

/// Fails while another connection has it.
pub(crate) async fn remove(queries: &Queries, slot: &str) -> Result<(), Error> {
    lock(queries, slot).await?;
    queries.execute(&format!("DELETE FROM {TABLE} WHERE slot = ?"), (slot,)).await?;
    queries.execute(&format!("SELECT RELEASE_LOCK({})", LOCK.replace("slot", "?")), (slot,)).await
}

/// It waits a second, for a connection of this follower's that has just been closed.
async fn lock(queries: &Queries, slot: &str) -> Result<(), Error> {
    let sql = format!("SELECT GET_LOCK({}, 1)", LOCK.replace("slot", "?"));
    let is_locked = queries.row::<Option<bool>>(&sql, (slot,)).await? == Some(true);
    is_locked
        .then_some(())
        .ok_or_else(|| failure(format!("another follower has the slot `{slot}`")))
}

/// The codes are those of a missing table, and of a missing grant on one.
fn with_remedy(error: Error) -> Error {
    match ["1146", "1142"].iter().any(|code| error.has_code(code)) {
        true => Error::setup(format!(
            "{error}. Run the SQL that `seawall follow --print-sql` prints, and `GRANT SELECT, INSERT, UPDATE, \
             DELETE ON {TABLE}` to the follower's user"
        )),
        false => error,
    }
}
