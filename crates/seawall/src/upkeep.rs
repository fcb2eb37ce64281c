//! The jobs that a client runs once a second. To add one, give it a line in [`Upkeep::start`] if it
//! talks to Redis, and otherwise in [`Upkeep::tick`].
//!
//! A client with Redis always runs them. One without has nothing to keep up while it is not used, so
//! it falls asleep until its next read or write. Only the expiry of an entry still wakes it.

mod budgets;
mod check_in;
mod overrides;
pub(crate) mod status;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;

use tokio::task::coop::consume_budget;
use tokio::time::Instant;

pub(crate) use self::budgets::FleetBudgets;
pub(crate) use self::check_in::CheckIn;
use crate::env::{NextRun, Timer};
use crate::registry::Poll;
use crate::write::Writer;

const EVERY: Duration = Duration::from_secs(1);
/// Expired entries are freed at most this often.
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// By then L1 has freed its threads' tables.
const IDLE_TICKS_BEFORE_SLEEP: u32 = 12;
pub(crate) struct Upkeep {
    writer: Arc<Writer>,
    records_timer: Timer,
    sweep_timer: Timer,
    state: Mutex<State>,
}

struct State {
    last_tick: Instant,
    /// The ticks since the client was last used.
    idle_ticks: u32,

    /// Which of the idle keyspaces is next to have its record read.
    record_turn: usize,
    /// The hits in all keyspaces, at the last tick.
    hits: u64,
}

impl Upkeep {
    pub(crate) fn start(writer: Arc<Writer>) -> Arc<Self> {
        let (env, now) = (Arc::clone(writer.env()), Instant::now());
        let state = State { last_tick: now, idle_ticks: 0, record_turn: 0, hits: 0 };
        let (records_timer, sweep_timer) = (env.timers().timer(), env.timers().timer());
        let upkeep =
            Arc::new(Self { writer, records_timer, sweep_timer, state: Mutex::new(state) });
        env.activity().upkeep().start(&upkeep, env.stop(), Self::tick);
        upkeep.records_timer.start(&upkeep, env.stop(), Self::poll_records);
        upkeep.sweep_timer.start(&upkeep, env.stop(), Self::sweep);
        upkeep
    }

    /// All that needs no I/O.
    async fn tick(self: Arc<Self>) -> NextRun {
        let env = self.writer.env();
        // At the start, and when a use has ended the sleep, there is no second to account for yet.
        let Some(is_last) = self.count_tick() else { return Some(env.timers().next_tick(EVERY)) };

        self.writer.registry().tick();
        self.writer.journal().shrink();
        let mut hits = 0;
        for keyspace in self.writer.registry().keyspaces() {
            keyspace.tick(is_last);
            hits += keyspace.l1_hits();
            consume_budget().await;
        }
        // A hit has no time to say that the instance is serving reads.
        if std::mem::replace(&mut self.state.lock().hits, hits) != hits {
            self.writer.log().note_read();
        }

        if !is_last {
            return Some(env.timers().next_tick(EVERY));
        }
        env.activity().fall_asleep();
        None
    }

    /// Says whether the client falls asleep after this tick. `None` if none is due yet.
    fn count_tick(&self) -> Option<bool> {
        let (env, mut state, now) = (self.writer.env(), self.state.lock(), Instant::now());
        let was_asleep = self.may_sleep(&state);
        if env.activity().take() {
            // Any use may have left entries that are void, or that expire before the others.
            self.sweep_timer.wake_at(env.timers().next_tick(SWEEP_EVERY));
            state.idle_ticks = 0;
            if was_asleep {
                state.last_tick = now;
            }
        }
        if now < env.timers().tick_after(state.last_tick, EVERY) {
            return None;
        }
        (state.last_tick, state.idle_ticks) = (now, state.idle_ticks.saturating_add(1));
        Some(self.may_sleep(&state))
    }

    fn may_sleep(&self, state: &State) -> bool {
        state.idle_ticks >= IDLE_TICKS_BEFORE_SLEEP && self.writer.backend().is_alone()
    }

    /// Frees the entries of all keyspaces that are expired or void.
    async fn sweep(self: Arc<Self>) -> NextRun {
        let env = Arc::clone(self.writer.env());
        let keyspaces = self.writer.registry().keyspaces().into_iter();
        let sweepers = Vec::from_iter(keyspaces.map(|keyspace| keyspace.sweeper()));
        drop(self);
        if sweepers.is_empty() {
            return None;
        }
        let sweep = || sweepers.into_iter().filter_map(|sweep| sweep()).min();
        let first_expiry = env.run_blocking(sweep).await??;
        Some(env.timers().tick_after(env.instant_of(first_expiry), SWEEP_EVERY))
    }

    /// Reads the record of each keyspace in use, which finds one that Redis has lost, keeps this
    /// instance's requirements declared, and keeps the record from eviction.
    async fn poll_records(self: Arc<Self>) -> NextRun {
        let (l2, records) = (self.writer.l2()?, self.writer.registry().records());
        let polled = records.iter().filter_map(|record| Some((record, record.next_poll()?)));
        let (mut due, idle): (Vec<_>, Vec<_>) = polled.partition(|(_, poll)| *poll == Poll::Now);
        let turn = {
            let mut state = self.state.lock();
            state.record_turn += 1;
            state.record_turn
        };
        due.extend(idle.get(turn % idle.len().max(1)));
        let unknown = self.writer.registry().unknown().records();
        let due = due.iter().map(|(record, _)| *record).chain(&unknown);
        join_all(Vec::from_iter(due.map(|record| record.fetch(l2)))).await;
        Some(self.writer.env().timers().next_tick(EVERY))
    }
}
