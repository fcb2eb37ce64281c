//! This instance's intents: renewing those that stay open, and following up those that were dropped.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use seawall_invalidation::{Change, Event, INTENT_LIFE, unique_id};
use seawall_resilience::deadline_after;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::Steps;
use super::steps::{Applied, NAMES_PER_LINE};
use crate::env::{Env, NextRun, Timer};

const EVERY: Duration = Duration::from_secs(1);
/// Several renewals in a row can fail before the others take the writer for dead.
const RENEW_AFTER: Duration = Duration::from_millis(2500);
const LINES_AT_ONCE: usize = 256;
/// So that a commit which was under way leaves no old value a second later.
const FIRST_REPEAT_AFTER: Duration = Duration::from_millis(800);
/// Past this, the last repeats wait in the journal.
const MOST_NAMES_TO_REPEAT: usize = 100_000;

pub(super) struct Intents {
    env: Arc<Env>,
    steps: Arc<Steps>,
    timer: Timer,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: BTreeMap<u64, Open>,
    /// They are kept out of the journal, or every rollback would hold up a shutdown for as long.
    last_repeats: VecDeque<(Instant, Change)>,
    names_to_repeat: usize,
}

struct Open {
    change: Change,
    due: Instant,
    next: Next,
}

enum Next {
    Renew,
    /// It keeps its turn until then, which bounds how many there are.
    Close {
        _turn: Arc<Option<OwnedSemaphorePermit>>,
    },
}

impl Intents {
    pub(super) fn start(env: Arc<Env>, steps: Arc<Steps>) -> Arc<Self> {
        let timer = env.timers().timer();
        let intents = Arc::new(Self { env, steps, timer, state: Mutex::default() });
        intents.timer.start(&intents, intents.env.stop(), Self::run);
        intents
    }

    /// Opens the names in this process, whatever becomes of their line. Returns the intent's id.
    pub(super) fn add(&self, change: &Change) -> u64 {
        let (id, due) = (unique_id(), deadline_after(RENEW_AFTER));
        self.steps.registry().open(change);
        self.state.lock().open.insert(id, Open { change: change.clone(), due, next: Next::Renew });
        self.timer.wake_at(self.env.timers().next_tick(EVERY));
        id
    }

    /// Closes them one after the other. One whose line fails stays open in the log until it expires.
    pub(super) async fn close(&self, parts: &[(u64, Change)]) -> Applied {
        let mut all = Applied::NOTHING;
        for (id, change) in parts {
            self.state.lock().open.remove(id);
            all = all.and(self.steps.close(*id, change).await);
            self.steps.registry().close(change);
        }
        all
    }

    /// Leaves them open for as long as a dead writer's would be.
    pub(super) fn let_expire(
        &self,
        ids: impl Iterator<Item = u64>,
        turn: Option<OwnedSemaphorePermit>,
    ) {
        let (mut state, turn) = (self.state.lock(), Arc::new(turn));
        for id in ids {
            state.open.entry(id).and_modify(|open| {
                (open.due, open.next) =
                    (deadline_after(INTENT_LIFE), Next::Close { _turn: Arc::clone(&turn) });
            });
        }
    }

    /// Invalidates twice more, in case the commit comes late.
    pub(super) fn repeat_later(&self, change: Change) {
        let (journal, last) = (self.steps.journal(), deadline_after(INTENT_LIFE));
        journal.repeat_at(&change, deadline_after(FIRST_REPEAT_AFTER));
        let mut state = self.state.lock();
        if state.names_to_repeat >= MOST_NAMES_TO_REPEAT {
            drop(state);
            return journal.repeat_at(&change, last);
        }
        state.names_to_repeat += change.size();
        state.last_repeats.push_back((last, change));
        drop(state);
        self.timer.wake_at(self.env.timers().next_tick(EVERY));
    }

    /// Leaves the last repeats to the other instances, as intents that will expire.
    pub(super) async fn hand_over_repeats(&self) {
        let repeats = std::mem::take(&mut self.state.lock().last_repeats);
        let parts = Vec::from_iter(repeats.iter().flat_map(|(_, it)| it.split(NAMES_PER_LINE)));
        for some in parts.chunks(LINES_AT_ONCE) {
            let open =
                |change: &Change| Event::Open { intent: unique_id(), change: change.clone() };
            // Each has been invalidated twice, and the client has no more time to try again.
            join_all(some.iter().map(|change| self.steps.log().append(open(change)))).await;
        }
    }

    async fn run(self: Arc<Self>) -> NextRun {
        let now = Instant::now();
        while let Some(change) = self.next_repeat(now) {
            self.steps.queue(&change);
        }
        let due = Vec::from_iter(
            self.state.lock().open.iter().filter(|it| it.1.due <= now).map(|it| *it.0),
        );
        for ids in due.chunks(LINES_AT_ONCE) {
            join_all(ids.iter().map(|id| self.renew_or_close(*id))).await;
        }
        let state = self.state.lock();
        let has_work = !state.open.is_empty() || !state.last_repeats.is_empty();
        has_work.then(|| self.env.timers().next_tick(EVERY))
    }

    fn next_repeat(&self, now: Instant) -> Option<Change> {
        let mut state = self.state.lock();
        let (_, change) = state.last_repeats.pop_front_if(|(due, _)| *due <= now)?;
        state.names_to_repeat -= change.size();
        Some(change)
    }

    async fn renew_or_close(&self, id: u64) {
        let (change, is_renewed) = {
            let mut state = self.state.lock();
            let Some(open) = state.open.get_mut(&id).filter(|it| it.due <= Instant::now()) else {
                return;
            };
            open.due = deadline_after(RENEW_AFTER);
            (open.change.clone(), matches!(open.next, Next::Renew))
        };
        if is_renewed {
            // The next renewal makes up for one that fails.
            let _ =
                self.steps.log().append(Event::Open { intent: id, change: change.clone() }).await;
            // The intent's closing may have overtaken this line.
            if !self.state.lock().open.contains_key(&id) {
                self.steps.close(id, &change).await;
            }
        } else {
            self.close(&[(id, change)]).await;
        }
    }
}
