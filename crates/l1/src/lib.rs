//! The in-process level of seawall: entries, the flights that fill them, and how far both are
//! trusted. It does no I/O and reads no clock.
//!
//! Three things can make what the process holds untrue, and each has one mechanism:
//!
//! - **A key is invalidated.** Its entry is removed and its flight spoiled under the lock that a
//!   fill takes too, so a load that began earlier cannot put the old value back.
//! - **The keyspace is cleared, or a tag is invalidated.** Every flight takes a ticket when it
//!   starts, and its entry inherits it. A ticket from before the event is void, which costs the
//!   writer constant work.
//! - **Notices may have been missed.** The ticket also holds the epoch of the subscription. An entry
//!   from another epoch is kept, because it may have to carry the service through an outage, but
//!   it is unverified and no longer a hit.
//!
//! This crate is a part of `seawall` and has no stable interface of its own.

mod entry;
mod flights;
mod front;
mod level;
mod store;
mod trust;

pub use entry::{Entry, Held, KeyId};
pub use flights::Flight;
pub use front::{Hits, READS_PER_SAMPLE};
pub use level::{Boarding, L1, Limits, Miss};
pub use store::Usage;
pub use trust::{Tags, Trust};
