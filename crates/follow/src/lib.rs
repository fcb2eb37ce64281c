//! Turns a database's log into invalidations of a [`seawall`] cache. Use it through `seawall-postgres` or
//! `seawall-mysql`, which each give it a [`ChangeSource`](source::ChangeSource).
//!
//! [`Follower`], [`Rules`] and the errors are stable. The module [`source`] is not.
//!
//! # How it works
//!
//! To read the code, start with `session.rs`.
//!
//! The database keeps each follower's position in a *slot*, which one follower holds at a time. Once a
//! second that follower puts a *heartbeat* into the log. When this has come back and everything before it
//! is invalidated, the follower tells the instances.
//!
//! - A commit is in the log before other sessions can read it. The follower waits until they can, or a load
//!   would cache the old row again. While a synchronous standby is missing, that is a long wait.
//! - It moves the slot past a commit 30 s after Redis has confirmed it. So the slot also covers a delete
//!   that a Redis failover loses after the follower has died, and each takeover repeats 30 s of
//!   invalidations. A follower that never runs for that long in one piece does not move the slot.
//! - While Redis is down it holds about 4 MiB of keys, and the rest waits in the database's log.
//! - Each heartbeat carries a fingerprint of every rule's table, which is how DDL is found.
//! - While a table does not fit its rule, the follower *suspends* the rule: no instance caches what the rule
//!   could name. The other rules go on.
//!
//! # When it clears
//!
//! Where the keys cannot be known, the follower clears the rule's keyspace and discards its Bloom filter. It
//! logs the cause, and counts it. For a tag such as `team-{id}` it invalidates every tag that begins with
//! `team-`. If no separator comes before the tag's first column, that is every tag.
//!
//! | Cause | When |
//! |---|---|
//! | `TRUNCATE` | At once |
//! | DDL that changes the table | Within a second, or when a follower next runs |
//! | A transaction with over 16 MiB of keys, which is about 230,000 short ones, or over 10,000 of one rule's tags | At once, for the rules with the most |
//! | A new rule; a slot that is new, was lost, or was moved by somebody else; another server | At the start |
//! | The log lacks a changed row's key | Within a second |
//!
//! # Limits
//!
//! - A loader that reads a replica needs `replica_lag`. If that is over 30 s, the repeat of an invalidation
//!   can die with the follower.
//! - A large transaction holds up those behind it.
//! - The heartbeat writes to the database every second, so a database that sleeps when idle stays awake.
//! - Above about 20,000 keys a second, a Redis failover can overflow the follower's journal, which clears a
//!   keyspace.

mod applier;
mod cell;
mod election;
mod error;
mod follower;
mod heartbeat;
mod progress;
mod rules;
mod session;
pub mod source;
mod stale;
mod suspensions;
mod transaction;

pub use error::{Error, ErrorKind};
pub use follower::{Finding, Follower, Rules};
