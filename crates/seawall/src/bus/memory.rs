//! A bus within one process, for tests.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{Bus, BusError, BusMessages};

/// A subscriber that is further behind loses messages.
const BACKLOG: usize = 4096;

/// A [`Bus`] within one process, for testing several instances without a server. Its clones share it.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), seawall::Error> {
/// let bus = seawall::MemoryBus::new();
/// let first = seawall::Client::builder("shop").bus(bus.clone()).build().await?;
/// let second = seawall::Client::builder("shop").bus(bus).build().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct MemoryBus(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    subscribers: BTreeMap<String, Vec<mpsc::Sender<Bytes>>>,
    is_down: bool,
}

impl MemoryBus {
    /// One that is up.
    pub fn new() -> Self {
        Self::default()
    }

    /// While it is down, it has no subscriptions and every call fails.
    pub fn set_down(&self, is_down: bool) {
        let mut state = self.0.lock();
        state.is_down = is_down;
        state.subscribers.retain(|_, _| !is_down);
    }

    fn with_channel(
        &self,
        channel: &str,
        work: impl FnOnce(&mut Vec<mpsc::Sender<Bytes>>),
    ) -> Result<(), BusError> {
        let mut state = self.0.lock();
        if state.is_down {
            return Err("the bus is down".into());
        }
        let subscribers = state.subscribers.entry(channel.into()).or_default();
        subscribers.retain(|it| !it.is_closed());
        work(subscribers);
        Ok(())
    }
}

#[async_trait]
impl Bus for MemoryBus {
    async fn subscribe(&self, channel: &str) -> Result<BusMessages, BusError> {
        let (sender, mut messages) = mpsc::channel(BACKLOG);
        self.with_channel(channel, |subscribers| subscribers.push(sender))?;
        Ok(stream::poll_fn(move |context| messages.poll_recv(context)).boxed())
    }

    async fn publish(&self, channel: &str, message: &str) -> Result<(), BusError> {
        let message = Bytes::from(message.to_owned());
        self.with_channel(channel, |all| all.iter().for_each(|it| _ = it.try_send(message.clone())))
    }
}
