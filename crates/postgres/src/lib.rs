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
//!
//! # Connecting
//!
//! The URL takes `sslmode`, `sslrootcert`, `sslcert` and `sslkey` as libpq does, except that
//! `sslrootcert=system` means Mozilla's list of authorities. Logins are by SCRAM, MD5, password or
//! certificate, without channel binding. It must lead to the primary itself, not to a pooler.
//!
//! Each follower that stands by holds one of `max_wal_senders`, and two together take three. One
//! takes over when the other dies, or 3 s after it freezes. It first repeats the last 30 s of
//! invalidations, which at a high rate takes seconds too.
//!
//! The driver links both of rustls's crypto providers, and installs ring for the process when it
//! first uses TLS. A program that uses rustls elsewhere must therefore install a provider at its
//! start.
//!
//! # When it clears
//!
//! Where the keys cannot be known, the follower clears the rule's keyspace and discards its Bloom
//! filter. For a rule with tags it invalidates **every** tagged entry of the namespace. It logs the
//! cause, and counts it.
//!
//! | Cause | |
//! |---|---|
//! | `TRUNCATE` | At once, and again within a second, as for DDL |
//! | DDL that changes the table's columns, files, partitions or publication | Within a second, or when a follower next runs. `VACUUM FULL` and a new, empty partition count too; `VACUUM` and `CREATE INDEX` do not |
//! | A transaction whose keys take over 16 MiB, which is about 230,000 short ones | Only the rules with the most |
//! | A new rule, or a slot that is new, lost or was moved by hand | A promotion loses the slot, and so does a row that cannot be sent as UTF-8 |
//! | The log lacks a row's old key | Once a second, until the table's identity is mended |
//!
//! # How it works
//!
//! Once a second the follower puts a **heartbeat** into the log. When that has come back and Redis
//! has confirmed everything before it, the follower says so in Redis.
//!
//! - A commit reaches the stream before other sessions can read it. The follower waits until they
//!   can, or a load would cache the old row again. While a synchronous standby is missing, that is
//!   a long wait.
//! - It acknowledges a commit 30 s after Redis has confirmed it. So the slot also covers a delete
//!   that a Redis failover loses after the follower has died, and each takeover repeats 30 s of
//!   invalidations. A follower that never runs for that long in one piece does not move the slot.
//! - While Redis is down it holds about 4 MiB of keys, and the rest waits in the slot.
//! - Each heartbeat carries a fingerprint of every rule's table, which is how DDL is found.
//!
//! # Limits
//!
//! - A loader that reads a replica needs `replica_lag`. If that is over 30 s, the repeat of an
//!   invalidation can die with the follower.
//! - `synchronous_standby_names = '*'` is refused, because it would make the follower a standby
//!   that commits wait for.
//! - While a table does not fit its rule, its entries can stay stale. They are cleared when that
//!   begins and when it is mended. A follower that starts meanwhile stops with the remedy.
//! - A large transaction holds up those behind it. With `synchronous_commit = off`, each commit
//!   arrives only when the log is flushed.
//! - A commit that was read and then lost, by a crash with `synchronous_commit = off`, stays cached
//!   until its `ttl`. On PostgreSQL 17 and later you may create the slot yourself with `failover =>
//!   true`, to spare a promotion its clear. The same then holds for commits that the promotion
//!   loses. With `synchronized_standby_slots`, a standby that is down stops the stream, and the
//!   follower is late.
//! - DDL that is undone before a follower looks, such as a partition attached and detached, is not
//!   seen. Nor is renaming an enum's value, or a change to anything else that a loader's query
//!   depends on.
//! - The heartbeat writes to the database every second, so a database that sleeps when idle stays
//!   awake. Any role can forge one, and so cause a clear.
//! - Above about 20,000 keys a second, a Redis failover can overflow the follower's journal, which
//!   clears a keyspace.
//! - The stream's buffer holds 128 rows, however large they are.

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
