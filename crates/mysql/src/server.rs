//! The settings and grants that a follower depends on, and what differs between MySQL and MariaDB.

use std::collections::BTreeMap;

use mysql_async::Row;

use crate::Error;
use crate::connection::Queries;

/// In microseconds since 1970, whatever the session's time zone.
pub(crate) const NOW: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";
const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'log_bin', \
    'binlog_format', 'binlog_row_image', 'gtid_mode', 'read_only', 'log_bin_compress', 'server_uuid', \
    'server_uid', 'server_id')";
const ACCESS_DENIED: &str = "1227";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flavour {
    MySql,
    MariaDb,
}

impl Flavour {
    /// The variable that lists the transactions in the server's log.
    pub(crate) fn logged(self) -> &'static str {
        match self {
            Self::MySql => "@@GLOBAL.gtid_executed",
            Self::MariaDb => "@@GLOBAL.gtid_binlog_pos",
        }
    }

    /// MariaDB's version names it, as in `10.11.9-MariaDB`.
    pub(crate) async fn of(queries: &Queries) -> Result<Self, Error> {
        let version: String = queries.row("SELECT VERSION()", ()).await?;
        Ok(if version.contains("MariaDB") { Self::MariaDb } else { Self::MySql })
    }
}

/// A server that can be followed.
pub(crate) struct Server {
    /// Another one may lack commits that the last one had.
    pub(crate) identity: String,
    pub(crate) now: i64,
    /// The databases that the log is limited to, and those that it leaves out.
    filters: [String; 2],
}

impl Server {
    /// Fails, naming each of them, if settings or grants are missing.
    pub(crate) async fn check(
        queries: &Queries,
        flavour: Flavour,
        database: &str,
    ) -> Result<Self, Error> {
        let variables = BTreeMap::<String, String>::from_iter(queries.rows(VARIABLES, ()).await?);
        let variable = |name: &str| variables.get(name).map_or("", String::as_str);
        let mut numbers =
            variable("version").split(['.', '-']).map(|it| it.parse::<u32>().unwrap_or(0));
        let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        if version < if flavour == Flavour::MariaDb { (10, 6) } else { (8, 0) } {
            let version = variable("version");
            return Err(Error::setup(format!(
                "the follower needs MySQL 8.0 or MariaDB 10.6, and this is {version}"
            )));
        }
        // A failover turns the old primary into a replica, which says nothing about the new one's log.
        if variable("read_only") != "OFF" {
            return Err(crate::connection::failure(
                "the database is read-only. Give the primary's URL",
            ));
        }
        let needs = [
            ("log_bin", "ON", "start the server with `--log-bin`"),
            ("binlog_format", "ROW", "set it to `ROW`"),
            ("binlog_row_image", "FULL", "set it to `FULL`"),
            ("gtid_mode", "ON", "set it and `enforce_gtid_consistency` to `ON`"),
            ("log_bin_compress", "OFF", "set it to `OFF`"),
        ];
        let wrong =
            needs.into_iter().filter(|(name, wanted, _)| !["", wanted].contains(&variable(name)));
        let mut problems = Vec::from_iter(
            wrong.map(|(name, _, remedy)| format!("`{name}` is `{}`: {remedy}", variable(name))),
        );

        let is_renamed = flavour == Flavour::MySql && version >= (8, 2);
        let status = if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" };
        let status =
            allowed(queries.rows::<Row>(status, ()).await, "REPLICATION CLIENT", &mut problems)?;
        let filter =
            |column| status.first().and_then(|row| row.get_opt(column)?.ok()).unwrap_or_default();
        let server = Self {
            identity: ["server_uuid", "server_uid", "server_id"].map(variable).join(" "),
            now: queries.row(&format!("SELECT {NOW}"), ()).await?,
            filters: ["Binlog_Do_DB", "Binlog_Ignore_DB"].map(filter),
        };
        problems.extend(server.check_logged(database).err());
        if problems.is_empty() { Ok(server) } else { Err(Error::setup(problems.join("\n"))) }
    }

    /// Fails if the log leaves this database out.
    pub(crate) fn check_logged(&self, database: &str) -> Result<(), String> {
        let [is_chosen, is_ignored] =
            self.filters.each_ref().map(|list| list.split(',').any(|it| it == database));
        let is_logged = if self.filters[0].is_empty() { !is_ignored } else { is_chosen };
        let cause = || {
            format!(
                "`binlog-do-db` or `binlog-ignore-db` keeps the database `{database}` out of the log"
            )
        };
        is_logged.then_some(()).ok_or_else(cause)
    }
}

/// Notes the grant that a refused statement needs.
fn allowed<T: Default>(
    result: Result<T, Error>,
    grant: &str,
    problems: &mut Vec<String>,
) -> Result<T, Error> {
    match result {
        Err(error) if error.has_code(ACCESS_DENIED) => {
            problems.push(format!("the follower's user needs `GRANT {grant} ON *.*`"));
            Ok(T::default())
        }
        result => result,
    }
}
