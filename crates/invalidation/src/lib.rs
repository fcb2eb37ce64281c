//! How an invalidation reaches everyone: the notices, the subscription that carries them, and the
//! journal that repeats what did not get through.
//!
//! It knows neither Redis nor the cache. This crate is a part of `seawall` and has no stable
//! interface of its own.

mod catch_up;
mod change;
mod id;
mod journal;
mod notice;
mod subscription;

pub use catch_up::CatchUp;
pub use change::{Change, Clear, Extent, Scope};
#[cfg(feature = "__simulation")]
pub use id::seed_ids;
pub use id::unique_id;
pub use journal::{AT_RISK, Checkpoint, Journal, Receipt, Replayer, Round, Selection, WriteState};
pub use notice::{Notice, Unreadable};
pub use subscription::{Bus, BusError, Feed, LIVE_FOR, Listener, listen};
