//! The settings of the server that a follower depends on.

use serde::Deserialize;

use crate::Error;
use crate::wire::Queries;

pub(crate) const APPLICATION_NAME: &str = "seawall_follower";

const QUERY: &str = "SELECT json_build_object(\
    'version', current_setting('server_version_num')::int, \
    'wal_level', current_setting('wal_level'), \
    'standby_names', current_setting('synchronous_standby_names'), \
    'timeline', substr(pg_walfile_name(pg_current_wal_lsn()), 1, 8), \
    'now', (extract(epoch FROM clock_timestamp() - '2000-01-01 00:00+00') * 1e6)::int8)";

/// A server that can be followed.
#[derive(Deserialize)]
pub(crate) struct Server {
    version: u32,
    wal_level: String,
    standby_names: String,
    timeline: String,
    now: i64,
}

impl Server {
    pub(crate) async fn check(connection: &Queries) -> Result<Self, Error> {
        let server: Self = connection.query(QUERY).await?;
        server.problem().map_or(Ok(server), |problem| Err(Error::setup(problem)))
    }

    pub(crate) fn version(&self) -> u32 {
        self.version
    }

    /// Changes with each promotion or restore, which may have lost commits. `None` before the first.
    pub(crate) fn later_timeline(&self) -> Option<&str> {
        Some(&*self.timeline).filter(|timeline| *timeline != "00000001")
    }

    /// Its clock when it was asked, in the stream's unit: microseconds since the year 2000.
    pub(crate) fn now(&self) -> i64 {
        self.now
    }

    fn problem(&self) -> Option<String> {
        let mut standbys = self.standby_names.split([',', ' ', '(', ')', '"']);
        if self.version < 140_000 {
            Some(format!("the follower needs PostgreSQL 14, and this is {}", self.version / 10_000))
        } else if self.wal_level != "logical" {
            Some(format!(
                "`wal_level` is `{}`. Run `ALTER SYSTEM SET wal_level = logical` and restart the \
                 server, or turn on your provider's setting for logical replication",
                self.wal_level
            ))
        } else if standbys.any(|name| name == "*" || name.eq_ignore_ascii_case(APPLICATION_NAME)) {
            Some(format!(
                "`synchronous_standby_names` is `{}`, which would make every commit wait for the \
                 follower. List the real standbys by name",
                self.standby_names
            ))
        } else {
            None
        }
    }
}
