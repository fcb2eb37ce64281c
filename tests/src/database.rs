//! Real database servers on loopback ports of their own.

#[cfg(feature = "sql")]
mod mysql;
#[cfg(feature = "sql")]
mod pool;
mod postgres;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use self::postgres::Postgres;
#[cfg(feature = "sql")]
pub use self::{mysql::MySql, pool::Pool};

/// What a scenario can do with a server of any kind. Dropping one kills it.
#[expect(async_fn_in_trait, reason = "no scenario sends these futures to another thread")]
pub trait Database: Sized {
    /// Creates a database and starts its server.
    async fn start() -> Self;

    /// Where it listens.
    fn address(&self) -> SocketAddr;

    /// The superuser's URL, for a server of this kind at that address.
    fn url_at(address: SocketAddr) -> String;

    /// The superuser's URL.
    fn url(&self) -> String {
        Self::url_at(self.address())
    }

    /// Runs a script in a session of its own, and returns its rows, one to a line with `|` between the values.
    async fn try_sql(&self, script: &str) -> Result<String, String>;

    /// As [`try_sql`](Self::try_sql), with a panic in place of an error.
    async fn sql(&self, script: &str) -> String {
        self.try_sql(script).await.unwrap_or_else(|error| panic!("{script}\n{error}"))
    }

    /// A table of the numbers in a range, with the one column `n`, for a query's `FROM`.
    fn numbers(first: i64, last: i64) -> String;

    /// The directory of its data.
    fn data(&self) -> PathBuf;

    /// Shuts it down cleanly.
    async fn stop(&mut self);

    /// Ends it as a crash would.
    fn kill(&mut self);

    /// Starts it again with its data, after killing it if it is running.
    async fn restart(&mut self);

    /// Starts a server that replicates this one, which may be restarted for that.
    async fn start_replica(&mut self) -> Self;

    /// Cuts a replica off from its primary.
    async fn stop_replicating(&self);

    /// Lets a replica take writes.
    async fn promote(&self);
}

/// Copies a stopped server's data, with its owner.
fn copy_data(from: &Path, to: &Path) {
    let copied = Command::new("cp").arg("-pR").args([from, to]).status();
    assert!(copied.is_ok_and(|status| status.success()), "the data is copied");
}
