//! How far a session has got, which its tasks note and its report tells the readers.

use std::time::Duration;

use parking_lot::Mutex;
use seawall::follower_access::Report;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

/// A stuck follower still reports, because the log that it retains keeps growing.
const REPORT_AT_LEAST_EVERY: Duration = Duration::from_millis(1500);

/// How far off a time can be that has gone from the database's clock through Redis's, in microseconds.
const CLOCK_ERROR: i64 = 20_000;

pub(crate) struct Progress {
    state: Mutex<State>,
    heartbeat_confirmed: Notify,
}

struct State {
    /// The database's clock, and when it was read.
    clock: (i64, Instant),
    /// When `report.heartbeat_age` was true. `None` while no heartbeat is known to have got through.
    aged_at: Option<Instant>,
    /// The time of the latest such heartbeat, by the database's clock.
    confirmed: Option<i64>,
    report: Report,
}

impl State {
    /// Both times are the database's, so no two machines' clocks are compared.
    fn age_of(&self, time: i64) -> Duration {
        let (then, read_at) = self.clock;
        let now = then.saturating_add(read_at.elapsed().as_micros() as i64);
        Duration::from_micros(now.saturating_sub(time).try_into().unwrap_or(0))
    }
}

impl Progress {
    /// Goes on from the report of the follower before.
    pub(crate) fn new(previous: Option<Report>, late_after: Duration, database_time: i64) -> Self {
        let time_of =
            |it: &Report| database_time - it.heartbeat_age.as_micros() as i64 + CLOCK_ERROR;
        let state = State {
            confirmed: previous.as_ref().map(time_of),
            clock: (database_time, Instant::now()),
            aged_at: previous.is_some().then(Instant::now),
            report: Report { late_after, ..previous.unwrap_or_default() },
        };
        Self { state: Mutex::new(state), heartbeat_confirmed: Notify::new() }
    }

    pub(crate) fn set_clock(&self, database_time: i64) {
        self.state.lock().clock = (database_time, Instant::now());
    }

    pub(crate) fn probed(&self, retained_bytes: u64, problem: Option<String>) {
        let report = &mut self.state.lock().report;
        (report.retained_bytes, report.problem) = (retained_bytes, problem);
    }

    pub(crate) fn invalidated(&self, commit_time: i64) {
        let mut state = self.state.lock();
        state.report.lag = state.age_of(commit_time);
    }

    /// Whether a commit of this time is older than a heartbeat that is known to have got through.
    pub(crate) fn was_invalidated(&self, commit_time: i64) -> bool {
        self.state.lock().confirmed >= Some(commit_time)
    }

    pub(crate) fn count_clear(&self) {
        self.state.lock().report.clears += 1;
    }

    /// Everything up to the heartbeat of this time is invalidated. One that is streamed a second
    /// time does not set the report back.
    pub(crate) fn confirm_heartbeat(&self, time: i64) {
        let mut state = self.state.lock();
        let known = state.aged_at.map(|at| state.report.heartbeat_age + at.elapsed());
        state.report.heartbeat_age = state.age_of(time).min(known.unwrap_or(Duration::MAX));
        (state.aged_at, state.confirmed) = (Some(Instant::now()), state.confirmed.max(Some(time)));
        drop(state);
        self.heartbeat_confirmed.notify_one();
    }

    /// Waits until a report is due. There is none while no heartbeat is known to have got through.
    pub(crate) async fn next_report(&self) -> Option<Report> {
        let _ = timeout(REPORT_AT_LEAST_EVERY, self.heartbeat_confirmed.notified()).await;
        let state = self.state.lock();
        let heartbeat_age = state.report.heartbeat_age + state.aged_at?.elapsed();
        Some(Report { heartbeat_age, ..state.report.clone() })
    }
}
