//! Talking to PostgreSQL: connecting, and the questions that a follower asks beside its stream.

mod catalogue;
mod connection;
mod server;
mod slot;
mod url;
mod visibility;

pub(crate) use self::catalogue::Catalogue;
pub(crate) use self::connection::{Connection, Stream};
pub(crate) use self::server::Server;
pub(crate) use self::slot::{Slot, SlotState};
pub(crate) use self::url::parse_url;
pub(crate) use self::visibility::wait_until_visible;
