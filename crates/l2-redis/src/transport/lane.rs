//! One of a link's two connections: what is in flight on it, and when it last answered.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::in_flight::{InFlightLimit, Permit, Queue};
use super::{Connection, Failure, Request, Value};

pub(super) struct Lane {
    connection: Box<dyn Connection>,
    limits: [InFlightLimit; Queue::ALL.len()],
    /// The times below are in microseconds from here.
    opened: Instant,
    /// When the last reply came, even if it was an error.
    heard: AtomicU64,
    /// Above `heard` if something has timed out and nothing has been heard since.
    unanswered: AtomicU64,
    fell_silent: Notify,
    ping_due: Notify,
    /// When the last ping was sent.
    pinged: AtomicU64,
    round_trip: AtomicU64,
    /// The last ping took longer than a command may, or the current one has.
    slow: AtomicBool,
}

impl Lane {
    pub(super) fn new(connection: Box<dyn Connection>, round_trip: Duration) -> Self {
        Self {
            connection,
            limits: Queue::ALL.map(InFlightLimit::new),
            opened: Instant::now(),
            heard: AtomicU64::new(0),
            unanswered: AtomicU64::new(0),
            fell_silent: Notify::new(),
            ping_due: Notify::new(),
            pinged: AtomicU64::new(0),
            round_trip: AtomicU64::new(round_trip.as_micros() as u64),
            slow: AtomicBool::new(false),
        }
    }

    pub(super) fn connection(&self) -> &(dyn Connection + 'static) {
        &*self.connection
    }

    /// Waits for room. `None` once `deadline` has passed or the connection is silent or closed.
    pub(super) async fn reserve(
        &self,
        queue: Queue,
        units: usize,
        deadline: Option<Instant>,
    ) -> Option<Permit<'_>> {
        let limit = &self.limits[queue as usize];
        if let Some(permit) = limit.try_take(units, &self.ping_due) {
            return Some(permit);
        }
        // Boxed to keep the future of a plain read small.
        Box::pin(async {
            let fell_silent = self.fell_silent.notified();
            if self.is_silent() {
                return None;
            }
            tokio::select! {
                biased;
                permit = limit.take(units, &self.ping_due) => permit,
                () = fell_silent => None,
                Some(()) = OptionFuture::from(deadline.map(sleep_until)) => None,
            }
        })
        .await
    }

    pub(super) async fn send(&self, request: Request) -> Result<Value, Failure> {
        let reply = self.connection.send(request).await;
        if let Ok(_) | Err(Failure::Server(_)) = reply {
            self.hear();
        }
        reply
    }

    /// Sends a pipeline, whose replies all arrive at once.
    pub(super) async fn send_all(&self, requests: Vec<Request>) -> Vec<Result<Value, Failure>> {
        let requests = match <[Request; 1]>::try_from(requests) {
            Ok([request]) => return vec![self.send(request).await],
            Err(requests) => requests,
        };
        let count = requests.len();
        let replies = self.connection.send_all(requests).await.inspect(|_| self.hear());
        replies.unwrap_or_else(|failure| vec![Err(failure); count])
    }

    fn hear(&self) {
        self.heard.fetch_max(self.micros(Instant::now()), Relaxed);
    }

    pub(super) fn last_heard(&self) -> Instant {
        self.opened + Duration::from_micros(self.heard.load(Relaxed))
    }

    /// Turns away those who wait for room, and those who come before the next reply does.
    pub(super) fn mark_silent(&self) {
        self.unanswered.fetch_max(self.heard.load(Relaxed) + 1, Relaxed);
        self.fell_silent.notify_waiters();
    }

    /// Returns at the next [`mark_silent`](Self::mark_silent).
    pub(super) async fn fall_silent(&self) {
        self.fell_silent.notified().await;
    }

    pub(super) fn is_silent(&self) -> bool {
        self.heard.load(Relaxed) < self.unanswered.load(Relaxed)
    }

    /// Calls for a ping, unless one has been sent since then.
    pub(super) fn ask_for_ping(&self, since: Instant) {
        if self.pinged.load(Relaxed) <= self.micros(since) {
            self.ping_due.notify_one();
        }
    }

    pub(super) async fn ping_due(&self) {
        self.ping_due.notified().await;
    }

    /// Runs a ping, and then gives back the room of the commands that were abandoned before it.
    pub(super) async fn ping(
        &self,
        ping: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let abandoned = self.limits.each_ref().map(InFlightLimit::take_abandoned);
        let sent = Instant::now();
        self.pinged.store(self.micros(sent), Relaxed);
        ping.await?;
        self.round_trip.store(sent.elapsed().as_micros() as u64, Relaxed);
        self.limits.iter().zip(abandoned).for_each(|(limit, units)| limit.give_back(units));
        Ok(())
    }

    pub(super) fn round_trip(&self) -> Duration {
        Duration::from_micros(self.round_trip.load(Relaxed))
    }

    pub(super) fn set_slow(&self, slow: bool) {
        self.slow.store(slow, Relaxed);
    }

    pub(super) fn is_slow(&self) -> bool {
        self.slow.load(Relaxed)
    }

    pub(super) fn close(&self, cause: Failure) {
        self.connection.close(cause);
        self.limits.iter().for_each(InFlightLimit::close);
    }

    fn micros(&self, instant: Instant) -> u64 {
        instant.duration_since(self.opened).as_micros() as u64
    }
}
