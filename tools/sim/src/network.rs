//! What lies between the clients and the model, and how it fails.
//!
//! A connection behaves like TCP: it keeps its order, and what it loses it never makes up for.

mod connection;
mod counts;
mod link;
mod path;
mod shard;
mod socket;
mod world;

pub use self::counts::{Counts, Executed};
pub use self::link::Link;
pub use self::path::LinkFault;
pub use self::shard::Shard;
pub(crate) use self::world::World;
