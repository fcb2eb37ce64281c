//! What a keyspace can do besides reading and writing. Each is built from flights and reads, and the
//! read path knows of none of them.

mod pins;
mod shadow;
mod suspects;
mod verify;
mod warm;

pub(crate) use self::pins::PinLoader;
pub(crate) use self::shadow::Shadow;
pub(crate) use self::suspects::Suspects;
pub(crate) use self::verify::Verifier;
pub use self::warm::WarmProgress;
pub(crate) use self::warm::{OnProgress, warm};
