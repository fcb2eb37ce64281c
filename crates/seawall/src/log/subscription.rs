//! What is known of this instance's subscription.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::observe::Count;

/// Two echoes and a half.
const LIVE_FOR: Duration = Duration::from_millis(2500);

#[derive(Clone, Default, PartialEq)]
enum State {
    #[default]
    Starting,
    /// The last echo that came back was sent then.
    Live(Instant),
    Lost(String),
}

#[derive(Default)]
pub(super) struct Subscription {
    state: Mutex<State>,
    changed: Notify,
    /// It has brought a message since it last failed or was late. Only then may the instance be a member,
    /// or every write would wait for it.
    is_prompt: AtomicBool,
    /// The latest line that it has brought.
    heard: AtomicU64,
    pub(super) foreign_notices: Count,
    pub(super) unreadable: Count,
}

impl Subscription {
    /// Waits until the first attempt to subscribe has succeeded or failed.
    pub(super) async fn first_result(&self) {
        self.changed.notified().await;
    }

    /// Why notices may be going unheard, if they may.
    pub(super) fn problem(&self) -> Option<String> {
        match &*self.state.lock() {
            State::Live(sent) if sent.elapsed() < LIVE_FOR => None,
            State::Lost(cause) => Some(cause.clone()),
            State::Starting | State::Live(_) => Some("no test message has come back lately".into()),
        }
    }

    pub(super) fn is_prompt(&self) -> bool {
        self.is_prompt.load(SeqCst)
    }

    pub(super) fn has_brought(&self, number: u64) -> bool {
        self.heard.load(SeqCst) >= number
    }

    /// It has brought a batch that ends at this number.
    pub(super) fn note_batch(&self, number: u64) {
        self.heard.store(number, SeqCst);
        self.is_prompt.store(true, SeqCst);
    }

    /// It has not brought a batch that the log has published.
    pub(super) fn note_late(&self) {
        self.is_prompt.store(false, SeqCst);
    }

    /// An echo is back. Says whether the subscription had been lost.
    pub(super) fn note_echo(&self, sent: Instant) -> bool {
        self.is_prompt.store(true, SeqCst);
        matches!(self.enter(State::Live(sent)), State::Lost(_))
    }

    /// Says whether that is news.
    pub(super) fn note_lost(&self, cause: &str) -> bool {
        self.note_late();
        !matches!(self.enter(State::Lost(cause.into())), State::Lost(_))
    }

    /// Returns the state before.
    fn enter(&self, state: State) -> State {
        let before = std::mem::replace(&mut *self.state.lock(), state);
        self.changed.notify_one();
        before
    }
}
