//! Invalidates a seawall cache from the binary log of MySQL or MariaDB, so that a row which was changed by a
//! migration, by hand or by a writer that died after its commit does not stay cached.
//!
//! ```no_run
//! use seawall_mysql::{Follower, Rules};
//!
//! # async fn start(client: seawall::Client, url: &str) -> Result<(), seawall_mysql::Error> {
//! let rules: Rules = r#"
//!     [[table]]
//!     name = "users"
//!     keys = [{ keyspace = "user", columns = ["id"] }]
//! "#.parse()?;
//!
//! // Run the SQL of `rules.setup_sql("shop")` once, in the URL's database, before this.
//! let follower = Follower::connect(&client, url, rules).await?;
//! tokio::spawn(follower.run());
//! # Ok(()) }
//! ```
//!
//! The command `seawall follow` runs the same follower as a process of its own. The manual's page
//! `docs/following.md` has the set-up, and [`seawall_follow`] says how a follower works and when it clears.
//!
//! The server keeps nothing for a reader of its log. So a *slot* is a row of the table `seawall_followers`,
//! which has the position and takes the heartbeats, together with a named lock that its follower holds. The
//! lock of a follower that freezes is free after 3 s.
//!
//! # Connecting
//!
//! The URL is `mysql://user:password@host:3306/database`, and may have JDBC's or MariaDB's scheme and
//! parameters. Its database has that table, and is the default for the rules' tables.
//!
//! | `ssl-mode` | Meaning |
//! |---|---|
//! | `DISABLED` | No TLS |
//! | `PREFERRED`, the default | TLS if the server has it, with any certificate |
//! | `REQUIRED`, `VERIFY_IDENTITY` | TLS, with a certificate for that host from `ssl-ca` or a public authority |
//! | `VERIFY_CA`, or `REQUIRED` with `ssl-ca` | TLS, with any certificate from `ssl-ca` |
//!
//! The driver takes rustls's default provider. If the program has installed none when the follower first
//! uses TLS, it installs ring.
//!
//! # Limits
//!
//! - A session that sets `sql_log_bin = 0` leaves nothing in the log, and its changes are not seen.
//! - The log leaves out the rows that a foreign key deletes or changes. A rule whose columns are all in that
//!   foreign key is invalidated exactly. Any other is cleared, up to once a second, while the parent's rows
//!   are deleted or rekeyed.
//! - A write in statement format clears every rule, since a trigger could have carried it anywhere. So does
//!   MariaDB's `log_bin_compress`.
//! - The driver unpacks a compressed transaction whole, in memory.

mod catalogue;
mod connection;
mod server;
mod settings;
mod slots;
mod source;
mod stream;

pub use seawall_follow::{Error, ErrorKind, Finding};

pub use self::source::MySql;

/// Follows a MySQL or MariaDB database.
pub type Follower = seawall_follow::Follower<MySql>;
/// Which keys and tags to invalidate when a row of a MySQL or MariaDB database changes.
pub type Rules = seawall_follow::Rules<MySql>;
