//! The circuit breaker.
//!
//! A cache keeps successes and not failures, so keys that always fail can make up most calls to a healthy
//! service. Quick errors therefore only raise a [`Suspicion`]. The breaker opens once *canaries* have
//! failed too, which are calls for something that has succeeded before. Timeouts need no such evidence.
//!
//! failsafe's state machine makes the transitions. It admits every call when half-open and takes
//! any verdict for the probe's, so each call here carries a [`Pass`] that says in which round it was
//! admitted and as what. A round ends when the breaker opens and when a probe ends, and a verdict
//! from an earlier round is ignored.

use std::sync::Arc;
use std::time::Duration;

use failsafe::{FailurePolicy, Instrument, StateMachine};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Verdict;
use crate::failure_window::{FailedSubjects, FailureWindow};
use crate::{BreakerSettings, deadline_after};

/// So many canaries must fail in a row, since one may have failed by chance.
const CANARIES: u32 = 3;

/// What a breaker does with calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerState {
    /// Calls pass. A guard without a breaker always reports this.
    Closed,
    /// Calls are refused.
    Open,
    /// One call at a time passes, and its verdict closes or reopens the breaker.
    HalfOpen,
}

/// The terms on which a call passed the breaker.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pass {
    round: u64,
    role: Role,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Role {
    Ordinary,
    Probe,
    /// Its verdict does not count. It is a canary, or the probe cannot finish without it.
    #[default]
    Exempt,
}

/// A call's verdict, and what it asked for, such as the hash of a key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ending {
    pub(crate) verdict: Verdict,
    pub(crate) subject: u64,
}

/// Enough calls have failed, and it is not known whether the service or their subjects are to blame.
#[derive(Debug, Default)]
struct Suspicion {
    failed_canaries: u32,
}

#[derive(Debug)]
pub(crate) struct Breaker {
    machine: StateMachine<OpenWhenTold, Transitions>,
    transitions: Transitions,
    settings: BreakerSettings,
    window: FailureWindow,
    failed: FailedSubjects,
    suspicion: Option<Suspicion>,
    round: u64,
    open_until: Instant,
    probe_is_out: bool,
    canary_is_out: bool,
    /// It is open, and no canary has had a say in that.
    may_be_wrong: bool,
    /// When a canary last succeeded.
    cleared_at: Option<Instant>,
}

impl Breaker {
    pub(crate) fn new(settings: BreakerSettings) -> Self {
        Self::build(settings, true)
    }

    /// For one of very many, whose changes would flood the log.
    pub(crate) fn unlogged(settings: BreakerSettings) -> Self {
        Self::build(settings, false)
    }

    fn build(settings: BreakerSettings, logs: bool) -> Self {
        let transitions = Transitions { state: Arc::new(Mutex::new(BreakerState::Closed)), logs };
        Self {
            machine: StateMachine::new(OpenWhenTold, transitions.clone()),
            transitions,
            settings,
            window: FailureWindow::new(settings),
            suspicion: None,
            canary_is_out: false,
            may_be_wrong: false,
            cleared_at: None,
            failed: FailedSubjects::default(),
            round: 0,
            open_until: Instant::now(),
            probe_is_out: false,
        }
    }

    /// Makes it ignore the verdicts of so many calls, which other breakers have admitted. A call
    /// ends at most three rounds, so its first round is later than any of theirs.
    pub(crate) fn after_calls(self, calls: u64) -> Self {
        Self { round: 3 * calls + 1, ..self }
    }

    pub(crate) fn state(&self) -> BreakerState {
        match self.transitions.latest() {
            BreakerState::Open if Instant::now() >= self.open_until => BreakerState::HalfOpen,
            state => state,
        }
    }

    /// Whether a call, nested under the holder of `outer` if there is one, is refused.
    pub(crate) fn refuses(&self, outer: Option<Pass>) -> bool {
        match self.state() {
            BreakerState::Closed => false,
            BreakerState::Open => true,
            BreakerState::HalfOpen => {
                self.probe_is_out && outer.is_none_or(|outer| outer.round != self.round)
            }
        }
    }

    /// Admits a call that [`Self::refuses`] has just let through.
    pub(crate) fn admit(&mut self) -> Pass {
        let role = if self.transitions.latest() == BreakerState::Closed {
            Role::Ordinary
        } else if self.probe_is_out {
            Role::Exempt
        } else {
            // Asking is what moves failsafe's machine to half-open.
            self.machine.is_call_permitted();
            self.probe_is_out = true;
            Role::Probe
        };
        Pass { round: self.round, role }
    }

    pub(crate) fn finish(&mut self, pass: Pass, ending: Option<Ending>) {
        if pass.round != self.round {
            return;
        }
        match (pass.role, ending) {
            (Role::Probe, ending) => self.finish_probe(ending.map(|it| it.verdict)),
            (Role::Ordinary, Some(Ending { verdict: Verdict::Succeeded, .. })) => {
                self.window.record(Verdict::Succeeded)
            }
            (Role::Ordinary, Some(Ending { verdict, subject })) => {
                if self.failed.insert(subject, self.settings.window) {
                    self.count_failure(verdict);
                }
            }
            (Role::Ordinary, None) | (Role::Exempt, _) => {}
        }
    }

    pub(crate) fn wants_canary(&self) -> bool {
        !self.canary_is_out && (self.suspicion.is_some() || self.may_be_wrong)
    }

    /// Says whether it wants one. If so, [`finish_canary`](Self::finish_canary) must follow.
    pub(crate) fn begin_canary(&mut self) -> bool {
        let is_wanted = self.wants_canary();
        self.canary_is_out |= is_wanted;
        is_wanted
    }

    pub(crate) fn finish_canary(&mut self, verdict: Option<Verdict>) {
        let was_out = std::mem::take(&mut self.canary_is_out);
        match (verdict.filter(|_| was_out), &mut self.suspicion) {
            (None, _) => {}
            (Some(Verdict::Succeeded), _) => {
                self.cleared_at = Some(Instant::now());
                self.close();
            }
            (Some(Verdict::Failed), Some(suspicion))
                if suspicion.failed_canaries + 1 < CANARIES =>
            {
                suspicion.failed_canaries += 1;
            }
            (Some(_), Some(_)) => self.open(),
            (Some(_), None) => self.may_be_wrong = false,
        }
    }

    fn finish_probe(&mut self, verdict: Option<Verdict>) {
        self.probe_is_out = false;
        self.round += 1;
        match verdict {
            Some(Verdict::Succeeded) => self.close(),
            // A known subject counts too: in an outage the same subjects fail again and again, and
            // ignoring them would send probes back to back.
            Some(verdict) => {
                self.open();
                self.may_be_wrong = verdict == Verdict::Failed;
            }
            None => {}
        }
    }

    fn count_failure(&mut self, verdict: Verdict) {
        self.window.record(verdict);
        if self.window.has_too_many_timeouts() {
            return self.open();
        }
        if self.suspicion.is_none() {
            self.suspicion = self.window.has_too_many_failures().then(Suspicion::default);
        }
        // Where there is no canary to be had, a long streak of failures is all the evidence there is.
        let is_hopeless = self.suspicion.is_some()
            && self.window.streak() >= u64::from(self.settings.min_calls) * 3 / 2;
        let was_cleared = self.cleared_at.is_some_and(|at| at.elapsed() < self.settings.window);
        if is_hopeless && !self.canary_is_out && !was_cleared {
            self.open();
            self.may_be_wrong = true;
        }
    }

    fn open(&mut self) {
        self.machine.on_error();
        (self.round, self.suspicion, self.may_be_wrong) = (self.round + 1, None, false);
        self.probe_is_out = false;
        self.open_until = deadline_after(self.settings.open_for);
    }

    fn close(&mut self) {
        if self.transitions.latest() != BreakerState::Closed {
            self.machine.reset();
            (self.round, self.probe_is_out) = (self.round + 1, false);
            self.failed = FailedSubjects::default();
        }
        (self.suspicion, self.may_be_wrong) = (None, false);
        self.window = FailureWindow::new(self.settings);
    }
}

/// The machine hears only of the failure that is to open it.
#[derive(Debug)]
struct OpenWhenTold;

impl FailurePolicy for OpenWhenTold {
    fn record_success(&mut self) {}

    /// failsafe would time the pause on the std clock, so the breaker times it instead.
    fn mark_dead_on_failure(&mut self) -> Option<Duration> {
        Some(Duration::ZERO)
    }

    fn revived(&mut self) {}
}

/// Follows and logs the state of failsafe's machine, which has no getter.
#[derive(Clone, Debug)]
struct Transitions {
    state: Arc<Mutex<BreakerState>>,
    logs: bool,
}

impl Transitions {
    fn latest(&self) -> BreakerState {
        *self.state.lock()
    }

    fn enter(&self, state: BreakerState) {
        let before = std::mem::replace(&mut *self.state.lock(), state);
        match state {
            _ if state == before || !self.logs => {}
            BreakerState::Open if before == BreakerState::HalfOpen => {
                tracing::debug!("circuit breaker open again: the probe failed");
            }
            BreakerState::Open => tracing::warn!("circuit breaker opened: calls are refused"),
            BreakerState::HalfOpen => tracing::debug!("circuit breaker half-open: probing"),
            BreakerState::Closed => tracing::info!("circuit breaker closed: calls pass again"),
        }
    }
}

impl Instrument for Transitions {
    fn on_call_rejected(&self) {}

    fn on_open(&self) {
        self.enter(BreakerState::Open);
    }

    fn on_half_open(&self) {
        self.enter(BreakerState::HalfOpen);
    }

    fn on_closed(&self) {
        self.enter(BreakerState::Closed);
    }
}
