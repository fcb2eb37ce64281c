//! What an instance sends: its events in batches, and its heartbeats.
//!
//! One message is under way at a time, so the events that arrive meanwhile share the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall_invalidation::{BusMessage, Event, MessageKind};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout};

use super::Bus;

/// Beyond this a write is queued in the journal at once.
const MAX_WAITING_BYTES: usize = 16 << 20;
const MAX_UNHEARD_BEATS: usize = 256;

/// One of the instance's own messages that has come back.
pub(super) struct Echo {
    pub(super) sent: Instant,
    /// An earlier heartbeat has not, so the subscription has lost messages.
    pub(super) has_overtaken: bool,
}

pub(super) struct Outbox {
    bus: Arc<dyn Bus>,
    channel: String,
    sender: u64,
    started: Instant,
    /// For one call of the bus.
    timeout: Duration,
    state: Mutex<State>,
    has_lines: Notify,
}

struct State {
    /// Each line, and who waits for it to come back.
    waiting: VecDeque<(String, oneshot::Sender<()>)>,
    waiting_bytes: usize,
    /// Those who wait for the messages that have been sent, by the number of the messages before each.
    unconfirmed: VecDeque<(u64, Vec<oneshot::Sender<()>>)>,
    /// The uptime, in milliseconds, of each other message that has yet to come back.
    unheard_beats: VecDeque<u128>,
    sent: u64,
    last_sent: Instant,
    replica_lag: Duration,
    /// Why the latest message could not be sent.
    failure: Option<String>,
}

impl Outbox {
    pub(super) fn new(bus: Arc<dyn Bus>, channel: String, sender: u64, timeout: Duration) -> Self {
        let started = Instant::now();
        let state = State {
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            unconfirmed: VecDeque::new(),
            unheard_beats: VecDeque::new(),
            sent: 0,
            last_sent: started,
            replica_lag: Duration::ZERO,
            failure: None,
        };
        Self {
            bus,
            channel,
            sender,
            started,
            timeout,
            state: Mutex::new(state),
            has_lines: Notify::new(),
        }
    }

    /// How many bytes of lines fit in one message.
    pub(super) fn room(&self) -> usize {
        BusMessage::room_in(self.bus.max_message_bytes())
    }

    /// Returns what tells of each line's return. `None` if too much is waiting.
    pub(super) fn add(&self, event: &Event) -> Option<Vec<oneshot::Receiver<()>>> {
        let (lines, mut state) = (BusMessage::lines_for(event, self.room()), self.state.lock());
        if state.waiting_bytes > MAX_WAITING_BYTES {
            return None;
        }
        let add = |line: String| {
            let (confirm, confirmed) = oneshot::channel();
            state.waiting_bytes += line.len();
            state.waiting.push_back((line, confirm));
            confirmed
        };
        let confirmations = lines.into_iter().map(add).collect();
        self.has_lines.notify_one();
        Some(confirmations)
    }

    /// Returns when [`send_events`](Self::send_events) has something to do.
    pub(super) async fn has_lines(&self) {
        while self.state.lock().waiting.is_empty() {
            self.has_lines.notified().await;
        }
    }

    /// Sends one message. Lines whose writers have stopped waiting are left out, since those are replayed.
    pub(super) async fn send_events(&self) {
        let message = {
            let (mut state, mut body, mut writers) = (self.state.lock(), String::new(), Vec::new());
            while let Some((line, writer)) = state
                .waiting
                .pop_front_if(|(line, _)| body.is_empty() || body.len() + line.len() <= self.room())
            {
                state.waiting_bytes -= line.len();
                if !writer.is_closed() {
                    body.push_str(&line);
                    writers.push(writer);
                }
            }
            if writers.is_empty() {
                return;
            }
            let (message, before) =
                (self.message(&state, MessageKind::Events, &body).to_string(), state.sent);
            while state
                .unconfirmed
                .pop_front_if(|(_, all)| all.iter().all(|it| it.is_closed()))
                .is_some()
            {}
            state.unconfirmed.push_back((before, writers));
            (state.sent, state.last_sent) = (before + 1, Instant::now());
            message
        };
        self.publish(&message).await;
    }

    /// Sends a message that has no events.
    pub(super) async fn send(&self, kind: MessageKind, notes: &str) {
        let message = {
            let mut state = self.state.lock();
            let message = self.message(&state, kind, notes);
            let is_full = state.unheard_beats.len() >= MAX_UNHEARD_BEATS;
            state.unheard_beats.pop_front_if(|_| is_full);
            state.unheard_beats.push_back(message.uptime.as_millis());
            message.to_string()
        };
        self.publish(&message).await;
        let mut state = self.state.lock();
        let has_failed = state.failure.is_some();
        state.unheard_beats.pop_back_if(|_| has_failed);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.lock().waiting.is_empty()
    }

    /// Counts a message that is never sent, so that the others know that they have missed something.
    pub(super) fn admit_loss(&self) {
        let mut state = self.state.lock();
        (state.sent, state.last_sent) = (state.sent + 1, Instant::now());
    }

    /// `None` for another instance's message.
    pub(super) fn confirm(&self, message: &BusMessage<'_>) -> Option<Echo> {
        if message.sender != self.sender {
            return None;
        }
        let State { unconfirmed, unheard_beats, .. } = &mut *self.state.lock();
        let place = unconfirmed.binary_search_by_key(&message.sent_before, |(before, _)| *before);
        if let (MessageKind::Events, Ok(place)) = (message.kind, place) {
            unconfirmed[place].1.drain(..).for_each(|writer| _ = writer.send(()));
        }
        let (uptime, mut has_overtaken) = (message.uptime.as_millis(), false);
        while let Some(beat) = unheard_beats.pop_front_if(|it| *it <= uptime) {
            has_overtaken |= beat < uptime;
        }
        Some(Echo {
            sent: self.started + message.uptime.min(self.started.elapsed()),
            has_overtaken,
        })
    }

    /// Sets what every message says of the instance's keyspaces.
    pub(super) fn set_replica_lag(&self, lag: Duration) {
        self.state.lock().replica_lag = lag;
    }

    pub(super) fn failure(&self) -> Option<String> {
        self.state.lock().failure.clone()
    }

    fn message<'a>(&self, state: &State, kind: MessageKind, body: &'a str) -> BusMessage<'a> {
        let (uptime, quiet_for) = (self.started.elapsed(), state.last_sent.elapsed());
        let (sent_before, replica_lag) = (state.sent, state.replica_lag);
        BusMessage { sender: self.sender, kind, uptime, sent_before, quiet_for, replica_lag, body }
    }

    async fn publish(&self, message: &str) {
        let failure = match timeout(self.timeout, self.bus.publish(&self.channel, message)).await {
            Ok(published) => published.err().map(|error| error.to_string()),
            Err(_) => Some(format!("the bus took no message within {:?}", self.timeout)),
        };
        self.state.lock().failure = failure;
    }
}
