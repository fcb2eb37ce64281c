//! A bus that drops, delays and repeats, and whose instances can be cut off or parted.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;
use seawall::{Bus, BusError, BusMessages};
use tokio::sync::mpsc;
use tokio::time::sleep;

/// What is wrong with one instance's connection.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Fault {
    #[default]
    None,
    /// A fifth of what it sends and hears is dropped, a fifth is repeated, and some is up to a second late.
    Lossy,
    /// Its subscription stays open and brings nothing.
    Deaf,
    /// Every call fails.
    Cut,
    /// It hears only the others that have this fault, and only they hear it.
    Parted,
}

#[derive(Clone, Default)]
pub(super) struct Network(Arc<Mutex<Vec<Connection>>>);

#[derive(Default)]
struct Connection {
    fault: Fault,
    subscriber: Option<mpsc::UnboundedSender<Bytes>>,
}

pub(super) struct End(Network, usize);

impl Network {
    /// The ends are numbered from zero.
    pub(super) fn end(&self) -> End {
        let mut connections = self.0.lock();
        connections.push(Connection::default());
        End(self.clone(), connections.len() - 1)
    }

    pub(super) fn set(&self, end: usize, fault: Fault) {
        let connection = &mut self.0.lock()[end];
        connection.fault = fault;
        connection.subscriber.take_if(|_| fault == Fault::Cut);
    }
}

#[async_trait]
impl Bus for End {
    async fn subscribe(&self, _: &str) -> Result<BusMessages, BusError> {
        let ((subscriber, mut messages), own) =
            (mpsc::unbounded_channel(), &mut self.0.0.lock()[self.1]);
        if own.fault == Fault::Cut {
            return Err("it is cut off".into());
        }
        own.subscriber = Some(subscriber);
        Ok(stream::poll_fn(move |context| messages.poll_recv(context)).boxed())
    }

    async fn publish(&self, _: &str, message: &str) -> Result<(), BusError> {
        let connections = self.0.0.lock();
        let own = connections[self.1].fault;
        if own == Fault::Cut {
            return Err("it is cut off".into());
        }
        for Connection { fault, subscriber } in &*connections {
            let is_lossy = [own, *fault].contains(&Fault::Lossy);
            let copies = match fastrand::u8(..5) {
                _ if *fault == Fault::Deaf
                    || (own == Fault::Parted) != (*fault == Fault::Parted) =>
                {
                    0
                }
                0 if is_lossy => 0,
                1 if is_lossy => 2,
                _ => 1,
            };
            for subscriber in std::iter::repeat_n(subscriber.clone(), copies).flatten() {
                let delay = if is_lossy && fastrand::bool() { fastrand::u64(..1000) } else { 1 };
                let message = Bytes::from(message.to_owned());
                tokio::spawn(async move {
                    sleep(Duration::from_millis(delay)).await;
                    subscriber.send(message)
                });
            }
        }
        Ok(())
    }
}
