//! The questions that a follower asks beside its stream.

mod catalogue;
mod server;
pub(crate) mod slot;
mod table;
mod visibility;

pub(crate) use self::catalogue::{Catalogue, TableFacts};
pub(crate) use self::server::{APPLICATION_NAME, Server};
pub(crate) use self::visibility::wait_until_visible;
