//! Concurrency limits, rate limits and circuit breakers for seawall.
//!
//! A [`Guard`] stands before a service and decides which calls reach it, and [`Partitions`]
//! keep its tenants apart. [`Throttle`] and
//! [`KeyedThrottle`] are rate limits that never wait. Nothing here knows about caches or spawns a
//! task, and all time is tokio's, so tests can pause it.

mod admission;
mod breaker;
mod deadline;
mod demand;

mod failure_window;
mod guard;
mod keyed_throttle;
mod limit;
mod partitions;
mod queue;
mod quota;
mod rate;
mod settings;
mod slots;
mod verdict;

pub use admission::{GuardSnapshot, Refusal};
pub use breaker::BreakerState;
pub use deadline::deadline_after;
pub use demand::Demand;
pub use guard::{Canary, Guard, ParentPermit, Permit, Priority};
pub use keyed_throttle::KeyedThrottle;
pub use limit::Share;
pub use partitions::{PartitionPermit, Partitions, TroubledCap};
pub use quota::{LowPriorityQuota, QuotaPermit};
pub use rate::{Rate, Throttle};
pub use settings::{BreakerSettings, GuardSettings};
pub use verdict::Verdict;
