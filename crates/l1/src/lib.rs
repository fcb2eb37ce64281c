//! The in-process level of seawall: entries, the flights that fill them, and how far both are
//! trusted. It does no I/O and reads no clock.
//!
//! Three things can make what the process holds untrue, and each has one mechanism:
//!
//! - **A key is invalidated.** Its entry is removed, and its flight or lookup invalidated, under the lock that a
//!   fill takes too, so a load that began earlier cannot put the old value back.
//! - **The keyspace is cleared, or a dependency changes.** These events are counted. Every flight
//!   takes a snapshot of the counts when it starts, and its entry inherits it. A snapshot from
//!   before the event is void, so the writer need not visit any entry.
//! - **Changes may have been missed for good.** The snapshot also counts such gaps. An
//!   entry from before a gap is kept, because it may have to carry the service through an outage,
//!   but it is unverified and no longer a hit.
//!
//! This crate is a part of `seawall` and has no stable interface of its own.

mod contents;
mod entry;
mod flights;
mod front;
mod history;
mod hit_path;
mod joining;
mod level;
mod lookups;
mod mirror;
mod names;
mod store;
mod sync;

mod terms;
mod trust;
mod versions;
mod watchlist;

pub use contents::Miss;
pub use entry::{AnyValue, Entry, Held, Hit, InputTrust, KeyId};
pub use flights::{Flight, Lookup};
pub use foldhash::quality::SeedableRandomState as KeyHasher;
pub use front::{AnyFront, Front, Hits, READS_PER_SAMPLE};
pub use joining::{Joiner, Joining, Phase};
pub use level::{L1, L1Settings};
pub use mirror::{KnownFrom, Mirror, Verdict};
pub use names::{Dependencies, Name, ScopeId};
pub use store::Usage;
pub use terms::Terms;
pub use trust::Trust;
