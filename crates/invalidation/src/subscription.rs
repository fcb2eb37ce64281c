//! Keeps a subscription up, and says how far it can be believed.
//!
//! Pub/sub loses messages silently, so an instance sends an *echo* to itself once a second, by the way
//! that notices come. Messages arrive in order: when an echo is back, so is every notice that was
//! published before it was sent.

use std::convert::Infallible;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use seawall_policy::until_next_tick;
use tokio::time::{Instant, sleep, timeout};

use crate::{Batch, Change, Notice, Unreadable};

const ECHO_EVERY: Duration = Duration::from_secs(1);
/// A subscription that brings nothing for both of these is dead. The second lets a process that has
/// stalled read its socket before it decides.
const SILENCE: [Duration; 2] = [Duration::from_millis(1800), Duration::from_millis(500)];
const RETRY_AFTER_OUTAGE: Duration = Duration::from_millis(100);
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// Why pub/sub cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PubSubError {
    /// The server is away.
    Outage(String),
    /// The server answers, and says no.
    Refused(String),
}

/// A publish/subscribe channel that all instances share.
#[async_trait]
pub trait PubSub: Send + Sync {
    /// Subscribes to the notices and to this instance's echoes, to both or neither.
    async fn subscribe(&self) -> Result<Box<dyn Feed>, PubSubError>;

    /// Publishes a message to this instance alone.
    async fn echo(&self, message: Bytes) -> Result<(), PubSubError>;
}

/// The messages of one subscription, in order.
#[async_trait]
pub trait Feed: Send {
    /// The next message, or `None` once any may have been lost. Cancel-safe.
    async fn next(&mut self) -> Option<Bytes>;
}

/// Who is told what the subscription brings.
pub trait Listener: Send + Sync {
    /// The log has news.
    fn batch(&self, batch: Batch);

    /// A program that does not write to the log has invalidated something.
    fn foreign(&self, change: Change);

    /// A message was not a notice that this release can read.
    fn unreadable(&self, why: Unreadable);

    /// The echo that was sent at this time is back. `is_next` if none was missed since the last.
    fn echo(&self, sent: Instant, is_next: bool);

    /// The subscription has failed.
    fn lost(&self, cause: &PubSubError);
}

/// Listens for ever as the instance `own_id`, and subscribes again whenever that fails. Echoes are sent
/// at whole intervals from `epoch`.
pub async fn listen(
    pub_sub: &dyn PubSub,
    listener: &dyn Listener,
    own_id: u64,
    epoch: Instant,
) -> Infallible {
    let echoes = Echoes { own_id, start: epoch, count: 0.into(), failure: None.into() };
    loop {
        let cause = match pub_sub.subscribe().await {
            Ok(mut feed) => tokio::select! {
                biased;
                cause = echoes.follow(&mut *feed, listener) => cause,
                never = echoes.keep_sending(pub_sub) => match never {},
            },
            Err(cause) => cause,
        };
        listener.lost(&cause);
        let pause = match cause {
            PubSubError::Outage(_) => RETRY_AFTER_OUTAGE,
            PubSubError::Refused(_) => RETRY_AFTER_REFUSAL,
        };
        sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
    }
}

struct Echoes {
    own_id: u64,
    start: Instant,
    count: AtomicU64,
    /// Why the latest could not be sent.
    failure: Mutex<Option<PubSubError>>,
}

impl Echoes {
    async fn keep_sending(&self, pub_sub: &dyn PubSub) -> Infallible {
        loop {
            let (number, sent) = (self.count.fetch_add(1, Relaxed), self.start.elapsed());
            let failure =
                pub_sub.echo(Notice::echo(self.own_id, number, sent.as_micros() as u64)).await;
            *self.failure.lock() = failure.err();
            sleep(until_next_tick(self.start.elapsed(), ECHO_EVERY)).await;
        }
    }

    /// Passes on what the feed brings until it ends or falls silent.
    async fn follow(&self, feed: &mut dyn Feed, listener: &dyn Listener) -> PubSubError {
        let mut expected = None;
        loop {
            let next = match timeout(SILENCE[0], feed.next()).await {
                Err(_) => timeout(SILENCE[1], feed.next()).await,
                next => next,
            };
            let message = match next {
                Ok(Some(message)) => message,
                Ok(None) => return PubSubError::Outage("the subscription was closed".into()),
                Err(_) => {
                    let Some(cause) = self.failure.lock().take() else {
                        return PubSubError::Outage("its test messages do not come back".into());
                    };
                    // No echo was sent, so the silence says nothing about the feed. It may still
                    // bring notices, and a new one would miss those in between.
                    listener.lost(&cause);
                    continue;
                }
            };
            match Notice::decode(&message) {
                Ok(Notice::Batch(batch)) => listener.batch(batch),
                Ok(Notice::Foreign(change)) => listener.foreign(change),
                Ok(Notice::Echo { sender, number, sent }) => {
                    let sent = Duration::from_micros(sent);
                    if sender == self.own_id && sent <= self.start.elapsed() {
                        listener.echo(self.start + sent, expected == Some(number));
                        expected = Some(number.wrapping_add(1));
                    }
                }
                Err(why) => listener.unreadable(why),
            }
        }
    }
}
