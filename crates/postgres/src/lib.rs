//! Invalidates a seawall cache from PostgreSQL's log, so that a row which was changed by a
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
//! `docs/following.md` has the set-up, and [`seawall_follow`] says how a follower works and when it clears.
//!
//! [`PostgresBus`] lets a service without Redis share its invalidations through the database.
//!
//! # Tables
//!
//! Names are as the catalogue has them, with their case, and the default schema is `public`. For a
//! partitioned table, name the root. Views, unlogged tables and tables with inheritance cannot be followed.
//!
//! The set-up makes the log carry the old values of a rule's columns. It uses a unique index that has them
//! all, if there is one whose columns are `NOT NULL`. Otherwise it sets `REPLICA IDENTITY FULL`, which logs
//! whole old rows and can double the log.
//!
//! # Connecting
//!
//! The URL, or a string such as `host=db user=follower`, means what it does to psql, and so do variables such
//! as `PGPASSWORD`. No default host is assumed, and no file under the home directory is read. Logins are by
//! SCRAM, with channel binding, or by MD5, password or certificate. Of several hosts, the first primary is
//! used. A follower must reach the primary itself, and not a pooler.
//!
//! A follower that stands by holds one of `max_wal_senders`, and one that works holds two. One
//! takes over when the other dies, or 3 s after it freezes.
//!
//! # Limits
//!
//! - `synchronous_standby_names = '*'` is refused, because it would make the follower a standby
//!   that commits wait for.
//! - With `synchronous_commit = off`, each commit arrives only when the log is flushed. One that was read and
//!   then lost in a crash stays cached until its `ttl`.
//! - `VACUUM FULL`, a new partition and a new value of an enum count as DDL, and clear. So does a promotion,
//!   and a row that cannot be sent as UTF-8.
//! - With `synchronized_standby_slots`, a standby that is down stops a failover slot's stream, and the
//!   follower is late.
//! - A partition that is attached and detached again before a follower looks is not seen.
//! - Any role can forge a heartbeat, and so cause a clear.

mod bus;
mod database;
mod source;
mod sql;
mod stream;
mod wire;

pub use seawall_follow::{Error, ErrorKind, Finding};

pub use self::bus::PostgresBus;
pub use self::source::Postgres;

/// Follows a PostgreSQL database.
pub type Follower = seawall_follow::Follower<Postgres>;
/// Which keys and tags to invalidate when a row of a PostgreSQL database changes.
pub type Rules = seawall_follow::Rules<Postgres>;
