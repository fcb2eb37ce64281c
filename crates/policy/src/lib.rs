//! The pure decisions behind seawall's caching policies.
//!
//! Nothing here is async, takes a lock, or reads a clock or a random source: times, settings and
//! samples go in, and a decision comes out. This crate is a part of `seawall` and has no stable
//! interface of its own.

mod bloom;
mod expiry;
mod flight;
mod hot;
mod moment;
mod pacing;

pub use bloom::{Bitmap, Shape, ShapeError};
pub use expiry::{Expiry, FOREVER, Fraction, Life, ServeLimits, Verification, jittered};
pub use flight::{
    AfterLookup, Cached, FlightEnd, Joined, LeaseWait, LookupFacts, OldValue, Purpose, WaiterFacts,
    WaiterStep, after_lookup, for_waiter,
};
pub use hot::{HotKeys, copy_slots};
pub use moment::Moment;
pub use pacing::{poll_delay, retry_delay, until_next_tick};
