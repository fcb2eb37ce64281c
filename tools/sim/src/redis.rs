//! A model of Redis 7: the commands that seawall and its scripts use, and no I/O or clock.
//!
//! A command or an option that it lacks is answered with an error, which names it.

mod cluster;
mod hashes;
mod lua;
mod reply;
mod server;
mod sorted_sets;
mod store;
mod strings;

pub(crate) use self::cluster::{Cluster, server_of};
pub(crate) use self::lua::shorten_tag_log;
pub use self::reply::Reply;
pub use self::server::{Condition, Server, Snapshot};
