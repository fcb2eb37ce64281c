//! `LISTEN` and `NOTIFY` as a bus.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;
use seawall::{Bus, BusError, BusMessages};
use tokio::time::timeout;

use crate::Error;
use crate::sql::literal;
use crate::wire::{Message, Queries, Settings, Wire, log_in};

const TEST_CHANNEL: &str = "seawall_test";
const TEST_ARRIVES_WITHIN: Duration = Duration::from_millis(500);
const POOLER: &str = "`LISTEN` hears nothing, so the URL probably leads to a pooler in transaction mode, such as \
    PgBouncer. Give the bus the database's own address, or a pool in session mode";

/// A [`Bus`] on PostgreSQL's `LISTEN` and `NOTIFY`. It needs no set-up and no grant.
///
/// ```no_run
/// # async fn run(url: &str) -> Result<(), Box<dyn std::error::Error>> {
/// let bus = seawall_postgres::PostgresBus::new(url)?;
/// let client = seawall::Client::builder("shop").bus(bus).build().await?;
/// # Ok(()) }
/// ```
///
/// It holds two connections of its own, to the primary. It notifies after your commit and in batches, because a
/// `NOTIFY` inside a writer's transaction would make all such commits wait for each other.
///
/// Every role that can connect to the database can hear the keys that are invalidated, and invalidate any.
pub struct PostgresBus {
    settings: Settings,
    /// The connection that notifies, while no call is using it.
    sender: Mutex<Option<Queries>>,
}

impl PostgresBus {
    /// Reads a URL as a follower does, and connects to nothing yet.
    pub fn new(url: &str) -> Result<Self, Error> {
        Ok(Self { settings: Settings::parse(url)?, sender: Mutex::default() })
    }

    async fn connect(&self) -> Result<Queries, Error> {
        log_in(&self.settings, &[("application_name", "seawall_bus")]).await.map(Queries::new)
    }
}

#[async_trait]
impl Bus for PostgresBus {
    async fn subscribe(&self, channel: &str) -> Result<BusMessages, BusError> {
        let (listener, sender) = tokio::try_join!(self.connect(), self.connect())?;
        // A pooler would leave the real channel's messages to whoever gets that connection next.
        listener.execute(&format!("LISTEN {TEST_CHANNEL}")).await?;
        sender.execute(&format!("NOTIFY {TEST_CHANNEL}")).await?;
        let mut wire = listener.into_wire()?;
        timeout(TEST_ARRIVES_WITHIN, next_notification(&mut wire)).await.map_err(|_| POOLER)??;

        let listener = Queries::new(wire);
        let channel = channel.replace('"', "\"\"");
        // It never sends another query, so a limit on idle sessions would end it.
        let stay = "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'";
        listener.execute(&format!("UNLISTEN {TEST_CHANNEL}; LISTEN \"{channel}\"; {stay}")).await?;
        *self.sender.lock() = Some(sender);
        let next = async |mut wire| Some((next_notification(&mut wire).await.ok()?, wire));
        Ok(stream::unfold(listener.into_wire()?, next).boxed())
    }

    async fn publish(&self, channel: &str, message: &str) -> Result<(), BusError> {
        let idle = self.sender.lock().take();
        let sender = match idle {
            Some(sender) => sender,
            None => self.connect().await?,
        };
        sender
            .execute(&format!("NOTIFY \"{}\", {}", channel.replace('"', "\"\""), literal(message)))
            .await?;
        self.sender.lock().get_or_insert(sender);
        Ok(())
    }
}

async fn next_notification(wire: &mut Wire) -> Result<Bytes, Error> {
    loop {
        // The sender's id has four bytes, and the channel and the payload each end in a zero.
        if let Message { tag: b'A', body } = wire.reader.next_or_error().await?
            && let Some(payload) =
                body.get(4..).and_then(|texts| texts.split(|byte| *byte == 0).nth(1))
        {
            return Ok(body.slice_ref(payload));
        }
    }
}

impl fmt::Debug for PostgresBus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresBus").finish_non_exhaustive()
    }
}
