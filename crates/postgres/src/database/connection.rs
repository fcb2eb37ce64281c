//! Connections to PostgreSQL. The driver has no timeouts, so they are here.

use std::time::Duration;

use pgwire_replication::{Lsn, ReplicationClient, ReplicationConfig, ReplicationEvent};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::Error;

pub(super) const APPLICATION_NAME: &str = "seawall_follower";
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);

/// `wal_sender_timeout` is how soon the slot of a frozen follower is free for the next one. A
/// heartbeat must not wait for a synchronous standby, or nothing would notice that one is missing.
const SETTINGS: &str = "SET search_path = pg_catalog; SET DateStyle = ISO; SET bytea_output = hex; \
    SET jit = off; SET statement_timeout = 0; SET synchronous_commit = local; \
    SET wal_sender_timeout = '3s'";

/// A connection that answers queries, one at a time, until it is turned into a [`Stream`].
pub(crate) struct Connection(Mutex<Driver>);

/// The changes in a slot.
pub(crate) struct Stream(Driver);

/// The driver's task outlives a mere drop for as long as a frozen server does not answer it.
struct Driver(ReplicationClient);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Connection {
    pub(crate) async fn open(config: &ReplicationConfig) -> Result<Self, Error> {
        let config = config
            .clone()
            .with_application_name(APPLICATION_NAME)
            .with_status_interval(Duration::from_millis(500))
            .with_wakeup_interval(Duration::from_millis(500))
            .with_buffer_size(128);
        let connection = Self(Mutex::new(Driver(ReplicationClient::connect_gated(config).await?)));
        match connection.execute(SETTINGS).await {
            Ok(()) => Ok(connection),
            Err(error) if error.has_code("42501") => Err(Error::setup(format!(
                "{error}. The follower's role needs `ALTER ROLE ... REPLICATION`, or on RDS \
                 `GRANT rds_replication`, and the right to connect"
            ))),
            Err(error) if error.has_code("53300") => Err(Error::setup(format!(
                "{error}. A working follower takes two of `max_wal_senders` and one that stands by \
                 takes one, and `wal_level` must be `logical`"
            ))),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn execute(&self, sql: &str) -> Result<(), Error> {
        self.execute_within(QUERY_TIMEOUT, sql).await.map(drop)
    }

    /// The result of a query that gives one JSON value. With no row, that is `null`.
    pub(super) async fn query<T: DeserializeOwned>(&self, sql: &str) -> Result<T, Error> {
        let json = self.execute_within(QUERY_TIMEOUT, sql).await?;
        serde_json::from_slice(json.as_deref().unwrap_or(b"null")).map_err(Error::database)
    }

    /// Returns the first value of the first row.
    pub(super) async fn execute_within(
        &self,
        limit: Duration,
        sql: &str,
    ) -> Result<Option<bytes::Bytes>, Error> {
        let mut driver = self.0.lock().await;
        let rows =
            timeout(limit, driver.0.simple_query(sql)).await.map_err(|_| silent(limit))??;
        Ok(rows.into_iter().flatten().next().flatten())
    }

    /// Puts a message into the log, in a transaction of its own.
    pub(crate) async fn emit(&self, prefix: &str, content: &[u8]) -> Result<(), Error> {
        let (prefix, content) = (crate::sql::literal(prefix), hex::encode(content));
        let sql =
            format!("SELECT pg_logical_emit_message(true, {prefix}, decode('{content}', 'hex'))");
        self.execute(&sql).await
    }

    /// Takes the slot. Returns the id of the server's process too, which the slot names as its user.
    pub(crate) async fn into_stream(self) -> Result<(Stream, i32), Error> {
        let process = self.query("SELECT pg_backend_pid()").await?;
        let mut driver = self.0.into_inner();
        driver.0.start().await?;
        timeout(QUERY_TIMEOUT, driver.0.wait_started())
            .await
            .map_err(|_| silent(QUERY_TIMEOUT))??;
        Ok((Stream(driver), process))
    }
}

impl Stream {
    pub(crate) async fn next(&mut self) -> Result<ReplicationEvent, Error> {
        self.0.0.recv().await?.ok_or_else(|| Error::database("the stream of changes has ended"))
    }

    /// Lets the database forget the commits before this position.
    pub(crate) fn acknowledge(&self, position: Lsn) {
        self.0.0.update_applied_lsn(position);
    }
}

fn silent(limit: Duration) -> Error {
    Error::database(format!("no answer within {}", humantime::format_duration(limit)))
}
