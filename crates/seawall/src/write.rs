//! Writes. Every one is a [`Write`] or an [`OpenIntent`], and begins in [`submit`]. [`steps`] has what is then done, in order.
//!
//! A keyspace's record in Redis holds what every writer must know, whatever its own settings: the
//! generation, which `clear` changes, and the readers' *requirements* (a filter, a replica lag).
//! Writers use a record at most 2.5 s old, and readers rely on a filter only once it was asked for 3 s
//! ago, so a write costs no extra round trip. While the record's node is down, the last known record
//! stands.
//!
//! A write runs in its own task. A timeout means that the outcome is unknown, so a write with a
//! failed step goes into the journal and is replayed whole. Until its deletes are confirmed, this
//! instance does not read that key from Redis. `set` is a write whose delete leaves a lease, and
//! then an ordinary commit.

mod bus_listener;
mod delete;
mod expiry;
mod holders;
mod intents;
mod lag_repeats;
mod open_intent;
mod removal;
mod replay;
mod steps;
mod submit;
mod sweep;

pub(crate) use self::open_intent::OpenIntent;
pub(crate) use self::removal::{Condition, Removal, Replacement};
pub(crate) use self::replay::ReplayTimers;
pub(crate) use self::steps::Steps;
#[cfg(feature = "__follower")]
pub use self::submit::Receipt;
pub(crate) use self::submit::{Write, Writer};
pub(crate) use self::sweep::Sweeper;
