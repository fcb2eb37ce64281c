//! Loads that no read has asked for. They go through the [`Reader`](crate::read::Reader), as
//! flights like any other.

mod pins;
mod verify;
mod warm;

pub(crate) use self::pins::keep_pins_loaded;
pub(crate) use self::verify::keep_verifying;
pub use self::warm::{Warm, WarmProgress, WarmSummary};
