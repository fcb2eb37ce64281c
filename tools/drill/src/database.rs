//! The origin: a SQLite file behind small pools, and the meter that counts its queries.
//!
//! The counts come from here and not from seawall's own statistics, so they are the same
//! measurement with and without it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use futures_util::{Stream, TryFutureExt, stream};
use parking_lot::Mutex;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{ConnectOptions, Connection, SqlitePool};
use tempfile::TempDir;
use tokio::time::{Instant, sleep_until};

use crate::plan::{POOL_SIZE, PRODUCTS};

/// A query that gets no connection in this time fails.
const POOL_TIMEOUT: Duration = Duration::from_secs(1);

const SCHEMA: &str = "CREATE TABLE product (id INTEGER PRIMARY KEY, name TEXT NOT NULL)";
const FILL: &str = "
    WITH RECURSIVE ids (id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids WHERE id + 1 < ?)
    INSERT INTO product SELECT id, printf('Product %092d', id) FROM ids";
const FIND: &str = "SELECT product.id, name FROM json_each(?) JOIN product ON product.id = value";

pub(crate) struct Database {
    options: SqliteConnectOptions,
    _directory: TempDir,
}

impl Database {
    pub(crate) async fn create() -> Result<Self> {
        let directory = TempDir::with_prefix("seawall-drill-")?;
        let options = SqliteConnectOptions::new().filename(directory.path().join("shop.db"));
        let mut connection = options.clone().create_if_missing(true).connect().await?;
        sqlx::query(SCHEMA).execute(&mut connection).await?;
        sqlx::query(FILL).bind(i64::try_from(PRODUCTS)?).execute(&mut connection).await?;
        connection.close().await?;
        Ok(Self { options: options.read_only(true), _directory: directory })
    }

    /// A pool with every connection open.
    pub(crate) async fn pool(&self, query_time: Duration, meter: &Arc<Meter>) -> Result<Pool> {
        let connections = SqlitePoolOptions::new()
            .max_connections(POOL_SIZE.try_into()?)
            .acquire_timeout(POOL_TIMEOUT)
            .test_before_acquire(false)
            .connect_lazy_with(self.options.clone());
        try_join_all((0..POOL_SIZE).map(|_| connections.acquire())).await?;
        Ok(Pool { connections, query_time, meter: Arc::clone(meter) })
    }
}

/// One instance's connections.
#[derive(Clone)]
pub(crate) struct Pool {
    connections: SqlitePool,
    query_time: Duration,
    meter: Arc<Meter>,
}

impl Pool {
    /// One query, which keeps its connection for `query_time`. That stands for a server's network
    /// and disk; spending the time on the processor would take it from the readers.
    pub(crate) async fn find(self, ids: Vec<u64>) -> Result<Vec<(u64, String)>> {
        let _pending = self.meter.begin();
        let mut connection = self.connections.acquire().await?;
        let started = self.meter.count_query();
        let ids = serde_json::to_string(&ids)?;
        let rows = sqlx::query_as(FIND).bind(ids).fetch_all(&mut *connection).await?;
        sleep_until(started + self.query_time).await;
        Ok(rows)
    }

    pub(crate) fn all_ids(self) -> impl Stream<Item = sqlx::Result<u64>> {
        let query = async move {
            self.meter.count_query();
            let ids = sqlx::query_scalar("SELECT id FROM product").fetch_all(&self.connections);
            Ok(stream::iter(ids.await?.into_iter().map(Ok)))
        };
        query.try_flatten_stream()
    }
}

/// Counts the queries of all the pools that share it.
#[derive(Default)]
pub(crate) struct Meter(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    pending: usize,
    load: Load,
}

#[derive(Default)]
pub(crate) struct Load {
    /// When each query got its connection, in order.
    pub(crate) started: Vec<Instant>,
    /// The most queries that were running or waiting for a connection at one time.
    pub(crate) most_at_once: usize,
}

/// A query that is running or waiting. It stops counting when dropped, cancelled or not.
struct Pending<'a>(&'a Meter);

impl Meter {
    /// The load since the last call.
    pub(crate) fn take(&self) -> Load {
        std::mem::take(&mut self.0.lock().load)
    }

    fn begin(&self) -> Pending<'_> {
        let mut counts = self.0.lock();
        counts.pending += 1;
        counts.load.most_at_once = counts.load.most_at_once.max(counts.pending);
        Pending(self)
    }

    fn count_query(&self) -> Instant {
        let mut counts = self.0.lock();
        let now = Instant::now();
        counts.load.started.push(now);
        now
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.0.0.lock().pending -= 1;
    }
}
