//! Invalidation between instances that have no Redis.
//!
//! Each instance keeps a change log of its own, as one that is alone does, and [`link`] carries its lines to
//! the others.

mod inbox;
mod link;
#[cfg(feature = "test-util")]
mod memory;
mod notes;
mod outbox;

use std::error::Error as StdError;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;

pub(crate) use self::inbox::BusListener;
pub(crate) use self::link::BusLink;
#[cfg(feature = "test-util")]
pub use self::memory::MemoryBus;

/// Why a [`Bus`] has failed. Its text goes to the log and to `health`, so it must hold no password.
pub type BusError = Box<dyn StdError + Send + Sync>;

/// The messages of one subscription. It ends when its connection does.
pub type BusMessages = BoxStream<'static, Bytes>;

/// Carries messages to every instance of a service, for a [client](crate::ClientBuilder::bus) that has no Redis.
/// `seawall-nats` and `seawall-postgres` each have one.
///
/// It need not be reliable: seawall notices a message that is dropped, repeated or overtaken. It does not have
/// to reconnect or time out either, because seawall subscribes again when that is needed.
///
/// A channel's name has at most 63 small letters, digits and underscores, and a message is ASCII.
#[async_trait]
pub trait Bus: Send + Sync + 'static {
    /// Returns once the subscription has begun. It must also bring what this very instance publishes.
    async fn subscribe(&self, channel: &str) -> Result<BusMessages, BusError>;

    /// Sends a message to every subscriber. A client makes one call at a time, and may drop one that is slow.
    async fn publish(&self, channel: &str, message: &str) -> Result<(), BusError>;

    /// The size of the largest message that it takes, which must be at least 4,096 bytes.
    fn max_message_bytes(&self) -> usize {
        7_999
    }
}
