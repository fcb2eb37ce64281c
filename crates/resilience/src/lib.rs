//! Concurrency limits, rate limits and circuit breakers for seawall.
//!
//! A [`Guard`] stands before a service and decides which calls reach it. [`Throttle`] and
//! [`KeyedThrottle`] are rate limits that never wait. Nothing here knows about caches or spawns a
//! task, and all time is tokio's, so tests can pause it.

mod admission;
mod breaker;
mod deadline;
mod failure_window;
mod guard;
mod keyed_throttle;
mod rate;
mod slots;

pub use admission::Refusal;
pub use breaker::{BreakerSettings, BreakerState};
pub use deadline::deadline_after;
pub use guard::{Guard, GuardSettings, GuardSnapshot, ParentPermit, Permit, Priority};
pub use keyed_throttle::KeyedThrottle;
pub use rate::{Rate, Throttle};
