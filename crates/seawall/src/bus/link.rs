//! An instance's end of its bus: one loop that sends, and one that listens.
//!
//! The instance hears its own messages too. That confirms a write, and shows that the subscription works.
//! After a time without one, anybody's messages may have been missed, also those of a program that has come
//! and gone meanwhile. So that always counts as a gap.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use seawall_invalidation::{BusMessage, Event, MessageKind, Note};
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use super::inbox::{BusListener, Inbox};
use super::notes::Notes;
use super::outbox::{Echo, Outbox};
use super::{Bus, BusMessages};

const BEAT_EVERY: Duration = Duration::from_millis(400);
/// A subscription that brings none of the instance's own messages for both of these is dead. The second lets a
/// process that has stalled send and read before it decides.
const SILENCE: [Duration; 2] = [Duration::from_millis(1300), Duration::from_millis(600)];
/// A replay that takes longer would leave the others with old values for too long, so they are told of a gap.
const LONGEST_REPLAY: Duration = Duration::from_millis(800);
const RETRY_AFTER: Duration = Duration::from_millis(200);

pub(crate) struct BusLink {
    bus: Arc<dyn Bus>,
    channel: String,
    /// For subscribing, and for a message's way there and back.
    timeouts: [Duration; 2],
    outbox: Outbox,
    inbox: Inbox,
    notes: Notes,
    /// Why it cannot be used. `None` while the instance's own messages come back.
    problem: Mutex<Option<String>>,
    has_first_result: CancellationToken,
    /// What the next heartbeat is to do, and what brings that forward.
    must_greet: AtomicBool,
    must_send_notes: AtomicBool,
    beat_wanted: Notify,
    last_hello: Mutex<Option<Instant>>,
    leaving: CancellationToken,
    has_left: CancellationToken,
}

impl BusLink {
    /// `timeouts` are the client's `connect_timeout` and `command_timeout`.
    pub(crate) fn new(
        bus: Arc<dyn Bus>,
        namespace: &str,
        id: u64,
        stop: &CancellationToken,
        timeouts: [Duration; 2],
    ) -> Self {
        let fit = |it: char| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '_' };
        let readable = String::from_iter(namespace.chars().take(32).map(fit));
        let channel = format!("seawall_{readable}_{:016x}", xxh3_64(namespace.as_bytes()));
        let [connect, command] = timeouts;
        Self {
            outbox: Outbox::new(Arc::clone(&bus), channel.clone(), id, connect + command),
            bus,
            channel,
            timeouts: [connect + 2 * command, command],
            inbox: Inbox::new(),
            notes: Notes::default(),
            problem: Mutex::new(Some("it has not subscribed yet".into())),
            has_first_result: CancellationToken::new(),
            must_greet: false.into(),
            must_send_notes: false.into(),
            beat_wanted: Notify::new(),
            last_hello: Mutex::default(),
            leaving: stop.child_token(),
            has_left: CancellationToken::new(),
        }
    }

    /// Runs both loops, until the instance has left.
    pub(crate) fn run<L: BusListener>(
        self: &Arc<Self>,
        listener: L,
    ) -> impl Future<Output = ()> + use<L> {
        let (link, has_left) = (Arc::clone(self), self.has_left.clone().drop_guard());
        async move {
            let _has_left = has_left;
            // The sending comes first, or a subscription that is always ready would leave it no turn.
            tokio::select! {
                biased;
                () = link.send_until_left(&listener) => {}
                never = link.listen(&listener) => match never {},
            }
        }
    }

    /// Waits until the first attempt to subscribe has succeeded or failed.
    pub(crate) async fn first_attempt(&self) {
        self.has_first_result.cancelled().await;
    }

    /// Tells the others of an event, and says whether that has come back in time.
    pub(crate) async fn publish(&self, event: &Event) -> bool {
        let Some(lines) = self.problem().is_none().then(|| self.outbox.add(event)).flatten() else {
            return false;
        };
        for line in lines {
            if !matches!(timeout(self.timeouts[1], line).await, Ok(Ok(()))) {
                return false;
            }
        }
        true
    }

    /// Tells the others that this instance has stopped.
    pub(crate) async fn leave(&self) {
        self.leaving.cancel();
        self.has_left.cancelled().await;
    }

    pub(crate) fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// For how long writes of other instances may have gone unheard.
    pub(crate) fn unheard_for(&self) -> Duration {
        self.inbox.heard_until().elapsed()
    }

    /// The longest replica lag of any other instance.
    pub(crate) fn replica_lag(&self) -> Duration {
        self.inbox.replica_lag()
    }

    pub(crate) fn notes(&self) -> Vec<Note> {
        self.notes.all()
    }

    /// Fails while it has a problem.
    #[cfg(feature = "__follower")]
    pub(crate) fn check(&self) -> Result<(), crate::Error> {
        let down = |cause| {
            crate::Error::new(
                crate::ErrorKind::RedisUnavailable,
                format!("the bus is down: {cause}"),
            )
        };
        self.problem().map(down).map_or(Ok(()), Err)
    }

    /// Replaces the notes of these names with these texts, and waits until the others have been told.
    #[cfg(feature = "__follower")]
    pub(crate) async fn post(
        &self,
        notes: impl IntoIterator<Item = (String, String)>,
    ) -> Result<(), crate::Error> {
        notes
            .into_iter()
            .for_each(|(name, text)| self.notes.take(Note { name, age: Duration::ZERO, text }));
        self.want_beat(&self.must_send_notes);
        // A heartbeat that is wanted goes before any event.
        self.publish(&Event::Tick).await;
        self.check()
    }

    fn want_beat(&self, duty: &AtomicBool) {
        duty.store(true, SeqCst);
        self.beat_wanted.notify_one();
    }

    async fn send_until_left(&self, listener: &dyn BusListener) {
        self.leaving.run_until_cancelled(self.send(listener)).await;
        if listener.has_unfinished_writes() || !self.outbox.is_empty() {
            self.outbox.admit_loss();
        }
        self.outbox.send(MessageKind::Left, "").await;
        // A bus may only have buffered it, and the process may be about to end.
        if self.problem().is_none() {
            let _ = timeout(self.timeouts[1], self.has_left.cancelled()).await;
        }
    }

    async fn send(&self, listener: &dyn BusListener) -> Infallible {
        let (mut next_beat, mut replaying_since) = (Instant::now() + BEAT_EVERY, None);
        loop {
            let has_lines = tokio::select! {
                biased;
                () = sleep_until(next_beat) => false,
                () = self.beat_wanted.notified() => false,
                () = self.outbox.has_lines() => true,
            };
            if has_lines {
                // The writers that are ready to run join this batch.
                yield_now().await;
                self.outbox.send_events().await;
            } else {
                self.beat(listener, &mut replaying_since).await;
                next_beat = Instant::now() + BEAT_EVERY;
            }
        }
    }

    /// `replaying_since` is when the replay of the queued writes began, and whether that has been called a loss.
    async fn beat(
        &self,
        listener: &dyn BusListener,
        replaying_since: &mut Option<(Instant, bool)>,
    ) {
        let (is_behind, replica_lag) = listener.beat();
        self.outbox.set_replica_lag(replica_lag);
        let is_replaying = is_behind && self.problem().is_none();
        *replaying_since = is_replaying.then(|| replaying_since.unwrap_or((Instant::now(), false)));
        if let Some((since, is_admitted @ false)) = replaying_since
            && since.elapsed() >= LONGEST_REPLAY
        {
            *is_admitted = true;
            self.outbox.admit_loss();
        }
        // An instance that started after another had fallen silent knows of it only from those that did hear it.
        // To one that cannot hear, all are silent.
        let knows_silent_peer = self.inbox.has_silent_peer() && self.problem().is_none();
        let (kind, mut body) = (
            if is_behind || knows_silent_peer { MessageKind::Behind } else { MessageKind::Beat },
            String::new(),
        );
        let notes = self.must_send_notes.swap(false, SeqCst).then(|| self.notes.all());
        for line in
            notes.iter().flatten().map(Note::to_string).filter(|it| it.len() <= self.outbox.room())
        {
            if body.len() + line.len() > self.outbox.room() {
                self.outbox.send(kind, &std::mem::take(&mut body)).await;
            }
            body.push_str(&line);
        }
        self.outbox
            .send(
                if self.must_greet.swap(false, SeqCst) { MessageKind::Hello } else { kind },
                &body,
            )
            .await;
    }

    async fn listen(&self, listener: &dyn BusListener) -> Infallible {
        loop {
            let cause = match timeout(self.timeouts[0], self.bus.subscribe(&self.channel)).await {
                Ok(Ok(messages)) => self.follow(messages, listener).await,
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("the bus began no subscription within {:?}", self.timeouts[0]),
            };
            let was_up = self.problem.lock().replace(cause.clone()).is_none();
            if was_up || !self.has_first_result.is_cancelled() {
                tracing::warn!(
                    cause,
                    "the bus is down: writes are queued, and no value is served beyond `l1_ttl`"
                );
            }
            self.has_first_result.cancel();
            sleep(RETRY_AFTER.mul_f64(0.5 + fastrand::f64())).await;
        }
    }

    /// Takes what a subscription brings until it fails, and returns why it has.
    async fn follow(&self, mut messages: BusMessages, listener: &dyn BusListener) -> String {
        self.want_beat(&self.must_greet);
        let (mut deadline, mut is_last_chance) = (Instant::now() + SILENCE[0], false);
        loop {
            let echo = match timeout_at(deadline, messages.next()).await {
                Ok(Some(message)) => self.take(&message, listener),
                Ok(None) => return "the subscription has ended".into(),
                Err(_) => None,
            };
            // An echo that has waited behind a backlog shows only that.
            let now = Instant::now();
            if let Some(later) = echo.map(|sent| sent + SILENCE[0]).filter(|it| *it > now) {
                (deadline, is_last_chance) = (later, false);
            } else if now >= deadline && is_last_chance {
                return self
                    .outbox
                    .failure()
                    .unwrap_or("the instance's own messages do not come back in time".into());
            } else if now >= deadline {
                (deadline, is_last_chance) = (now + SILENCE[1], true);
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Returns when the message was sent, if it is the instance's own.
    fn take(&self, message: &[u8], listener: &dyn BusListener) -> Option<Instant> {
        let message = BusMessage::decode(message).map_err(|why| listener.unreadable(why)).ok()?;
        let Some(Echo { sent, has_overtaken }) = self.outbox.confirm(&message) else {
            self.take_from_peer(&message, listener);
            return None;
        };
        let was_down = self.problem().is_some();
        if (was_down || has_overtaken) && self.has_first_result.is_cancelled() {
            listener.gap();
        }
        if was_down {
            *self.problem.lock() = None;
            self.has_first_result.cancel();
            tracing::info!("the bus is live");
        }
        match message.kind {
            MessageKind::Events => {}
            MessageKind::Left => self.has_left.cancel(),
            _ => {
                if self.inbox.forget_silent() {
                    listener.gap();
                    self.outbox.admit_loss();
                }
                self.inbox.note_own(sent);
            }
        }
        Some(sent)
    }

    fn take_from_peer(&self, message: &BusMessage<'_>, listener: &dyn BusListener) {
        if !self.inbox.take(message, listener) {
            return;
        }
        message.notes().for_each(|note| self.notes.take(note));
        if message.kind == MessageKind::Hello {
            self.must_send_notes.store(true, SeqCst);
            // When many start at once, the later ones wait for the next heartbeat.
            if self
                .last_hello
                .lock()
                .replace(Instant::now())
                .is_none_or(|at| at.elapsed() >= BEAT_EVERY)
            {
                self.beat_wanted.notify_one();
            }
        }
    }
}
