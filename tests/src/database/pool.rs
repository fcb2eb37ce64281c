//! Connections to a database of either kind, for a scenario's loaders and writers.

use std::error::Error;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Opts, OptsBuilder, PoolConstraints, PoolOpts, TxOpts};
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, PgPool, Row, raw_sql};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// It connects when it is used, and again after the server has been away.
#[derive(Clone)]
pub struct Pool(Driver);

#[derive(Clone)]
enum Driver {
    Postgres(PgPool),
    MySql(mysql_async::Pool),
}

impl Pool {
    /// For the kind of database that the URL names.
    pub fn new(url: &str, connections: u32) -> Self {
        if url.starts_with("postgres") {
            let pool = PgPoolOptions::new().max_connections(connections).test_before_acquire(false);
            let pool = pool.acquire_timeout(Duration::from_secs(3)).connect_lazy(url);
            return Self(Driver::Postgres(pool.expect("the URL is right")));
        }
        let size = PoolConstraints::new(connections as usize, connections as usize);
        let pool = PoolOpts::new()
            .with_constraints(size.expect("both are equal"))
            .with_reset_connection(false);
        let options = OptsBuilder::from_opts(Opts::from_url(url).expect("the URL is right"));
        Self(Driver::MySql(mysql_async::Pool::new(options.prefer_socket(false).pool_opts(pool))))
    }

    /// Runs a statement, and returns the `bigint` that it gives, if any.
    pub async fn number(&self, sql: String) -> Result<Option<i64>> {
        Ok(match &self.0 {
            Driver::Postgres(pool) => {
                let rows = raw_sql(AssertSqlSafe(sql)).fetch_all(pool).await?;
                rows.first().map(|row| row.try_get(0)).transpose()?
            }
            Driver::MySql(pool) => pool.get_conn().await?.query_first(sql).await?,
        })
    }

    /// Runs statements in a transaction, and then commits it or rolls it back.
    pub async fn transaction(&self, statements: Vec<String>, commits: bool) -> Result<()> {
        match &self.0 {
            Driver::Postgres(pool) => {
                let mut transaction = pool.begin().await?;
                for sql in statements {
                    raw_sql(AssertSqlSafe(sql)).execute(&mut *transaction).await?;
                }
                if commits { transaction.commit().await? } else { transaction.rollback().await? }
            }
            Driver::MySql(pool) => {
                let mut transaction = pool.start_transaction(TxOpts::new()).await?;
                for sql in statements {
                    transaction.query_drop(sql).await?;
                }
                if commits { transaction.commit().await? } else { transaction.rollback().await? }
            }
        }
        Ok(())
    }
}
