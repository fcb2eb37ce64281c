//! Keeps a subscription up, and says how far it can be believed.
//!
//! Pub/sub loses messages silently, so an instance sends heartbeats to itself by the way that
//! notices come. Messages arrive in order: when a beat is back, so is every notice published before
//! it was sent. The subscription therefore counts as live for a short time from the *sending* of
//! the last beat that came back, and that time is the longest that a lost notice goes unnoticed.

use std::convert::Infallible;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use seawall_policy::until_next_tick;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{CatchUp, Change, Notice, Unreadable};

const BEAT_EVERY: Duration = Duration::from_secs(1);
/// How long after the sending of a heartbeat that came back the subscription counts as live.
pub const LIVE_FOR: Duration = Duration::from_millis(2500);
const RETRY_AFTER_OUTAGE: Duration = Duration::from_millis(100);
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// Why the bus cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BusError {
    /// The server is away.
    Outage(String),
    /// The server answers, and says no.
    Refused(String),
}

/// A publish/subscribe channel that all instances share.
#[async_trait]
pub trait Bus: Send + Sync {
    /// Publishes a notice to every instance. An error means that some may not have got it.
    async fn publish(&self, notice: Bytes) -> Result<(), BusError>;

    /// Whether a notice would be sent now.
    fn is_reachable(&self) -> bool;

    /// Subscribes to the notices and to this instance's heartbeats, to both or neither.
    async fn subscribe(&self) -> Result<Box<dyn Feed>, BusError>;

    /// Publishes a heartbeat to this instance alone.
    async fn beat(&self, message: Bytes) -> Result<(), BusError>;
}

/// The messages of one subscription, in order.
#[async_trait]
pub trait Feed: Send {
    /// The next message, or `None` once any may have been lost. Cancel-safe.
    async fn next(&mut self) -> Option<Bytes>;
}

/// Who is told what the subscription brings.
pub trait Listener: Send + Sync {
    /// Another instance has invalidated something.
    fn heard(&self, change: &Change);

    /// A message was not a notice that this release can read.
    fn unreadable(&self);

    /// Notices up to now may have been missed.
    fn gap(&self);

    /// Until then, a missed notice is recent enough to be within the promise.
    fn live(&self, until: Instant);

    /// The subscription has failed.
    fn lost(&self, cause: &BusError);
}

/// Listens for ever as the instance `own_id`, and subscribes again whenever that fails. Heartbeats are
/// sent at whole intervals from `epoch`.
pub async fn listen(
    bus: &dyn Bus,
    listener: &dyn Listener,
    catch_up: &CatchUp,
    own_id: u64,
    epoch: Instant,
) -> Infallible {
    let heartbeats =
        Heartbeats { catch_up, own_id, start: epoch, beats: 0.into(), failure: None.into() };
    loop {
        let cause = match bus.subscribe().await {
            Ok(mut feed) => tokio::select! {
                biased;
                cause = heartbeats.follow(&mut *feed, listener) => cause,
                never = heartbeats.beat(bus) => match never {},
            },
            Err(cause) => cause,
        };
        listener.lost(&cause);
        let pause = match cause {
            BusError::Outage(_) => RETRY_AFTER_OUTAGE,
            BusError::Refused(_) => RETRY_AFTER_REFUSAL,
        };
        sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
    }
}

struct Heartbeats<'a> {
    catch_up: &'a CatchUp,
    own_id: u64,
    start: Instant,
    beats: AtomicU64,
    /// Why the latest beat could not be sent.
    failure: Mutex<Option<BusError>>,
}

impl Heartbeats<'_> {
    async fn beat(&self, bus: &dyn Bus) -> Infallible {
        loop {
            let number = self.beats.fetch_add(1, Relaxed);
            let beat = Notice::Beat { number, sent: self.start.elapsed().as_micros() as u64 };
            let failure = bus.beat(beat.encode(self.own_id)).await.err();
            *self.failure.lock() = failure;
            let pause = until_next_tick(self.start.elapsed(), BEAT_EVERY);
            let _ = timeout(pause, self.catch_up.beat_wanted()).await;
        }
    }

    /// Passes on what the feed brings until it ends or falls silent.
    async fn follow(&self, feed: &mut dyn Feed, listener: &dyn Listener) -> BusError {
        let mut live_until = Instant::now() + LIVE_FOR;
        let mut expected = None;
        loop {
            let message = match timeout_at(live_until, feed.next()).await {
                Ok(Some(message)) => message,
                Ok(None) => return BusError::Outage("the subscription was closed".into()),
                Err(_) => {
                    let Some(cause) = self.failure.lock().take() else {
                        return BusError::Outage("heartbeats do not come back".into());
                    };
                    // No beat was sent, so the silence says nothing about the feed. It may still
                    // bring notices, and a new one would miss those in between.
                    listener.lost(&cause);
                    (live_until, expected) = (Instant::now() + LIVE_FOR, None);
                    continue;
                }
            };
            match Notice::decode(&message) {
                Ok((sender, Notice::Change(_))) if sender == self.own_id => {}
                Ok((_, Notice::Change(change))) => listener.heard(&change),
                Ok((sender, Notice::Beat { number, sent })) => {
                    let sent = Duration::from_micros(sent);
                    if sender != self.own_id || sent > self.start.elapsed() {
                        continue;
                    }
                    if expected != Some(number) || Instant::now() >= live_until {
                        listener.gap();
                    }
                    expected = Some(number.wrapping_add(1));
                    live_until = self.start + sent + LIVE_FOR;
                    listener.live(live_until);
                    self.catch_up.advance(self.start + sent);
                }
                Err(unreadable) => {
                    listener.unreadable();
                    if unreadable == Unreadable::Newer {
                        listener.gap();
                    }
                }
            }
        }
    }
}
