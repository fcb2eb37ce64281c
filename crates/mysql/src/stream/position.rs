//! Where a commit is in the binary log.

use crate::slots::Beat;

/// Which commit it is.
#[derive(Default)]
pub struct Position {
    /// `None` for a commit that is known to be visible, or whose clear waits for a later one.
    pub(crate) place: Option<Place>,
    pub(crate) heartbeat: Option<Beat>,
    /// It has DDL.
    pub(crate) redefines: bool,
}

/// What to ask the server about, to find out whether a commit is visible.
pub(crate) enum Place {
    /// In MySQL. The source is a server's id, with a tag if it has one.
    Gtid { source: String, number: u64 },
    /// In MariaDB: the number of a file of the log, and the end of the commit in it.
    InFile { file: u64, offset: u64 },
}

/// The number of a file such as `binlog.000007`.
pub(crate) fn file_number(name: &str) -> Option<u64> {
    name.rsplit('.').next()?.parse().ok()
}
