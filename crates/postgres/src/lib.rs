//! Invalidates a [`seawall`] cache from PostgreSQL's log, so that a row which was changed by a
//! migration, by `psql` or by a writer that died after its commit does not stay cached.
//!
//! ```no_run
//! use seawall_postgres::{Follower, Rules};
//!
//! # async fn start(client: seawall::Client, url: &str) -> Result<(), seawall_postgres::Error> {
//! let rules: Rules = r#"
//!     [[table]]
//!     name = "users"
//!     keys = [{ keyspace = "user", columns = ["id"] }]
//! "#.parse()?;
//!
//! // Run the SQL of `rules.setup_sql("shop")` once, as the tables' owner, before this.
//! let follower = Follower::connect(&client, url, rules).await?;
//! tokio::spawn(follower.run());
//! # Ok(()) }
//! ```
//!
//! The command `seawall follow` runs the same follower as a process of its own. The manual's page
//! `docs/postgres.md` has the set-up, the promise and its limits.
//!
//! To read the code, start with `session.rs`.

mod applier;
mod database;
mod error;
mod follower;
mod heartbeat;
mod progress;
mod rules;
mod session;
mod sql;
mod stale;
mod stream;

pub use error::{Error, ErrorKind};
pub use follower::Follower;
pub use rules::Rules;
