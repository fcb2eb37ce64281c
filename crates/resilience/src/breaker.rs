//! The circuit breaker.
//!
//! failsafe's state machine makes the transitions. It admits every call when half-open and takes
//! any verdict for the probe's, so each call here carries a [`Pass`] that says in which round it was
//! admitted and as what. A round ends when the breaker opens and when a probe ends, and a verdict
//! from an earlier round is ignored.

use std::sync::Arc;

use failsafe::{Instrument, StateMachine};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::failure_window::{FailedSubjects, FailureWindow};
use crate::{BreakerSettings, deadline_after};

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
    #[default]
    Ordinary,
    Probe,
    /// The probe cannot finish without this call, and gives the verdict for both.
    UnderProbe,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Succeeded,
    Failed { subject: u64 },
}

#[derive(Debug)]
pub(crate) struct Breaker {
    machine: StateMachine<FailureWindow, Transitions>,
    transitions: Transitions,
    settings: BreakerSettings,
    failed: FailedSubjects,
    round: u64,
    open_until: Instant,
    probe_is_out: bool,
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
            machine: StateMachine::new(FailureWindow::new(settings), transitions.clone()),
            transitions,
            settings,
            failed: FailedSubjects::default(),
            round: 0,
            open_until: Instant::now(),
            probe_is_out: false,
        }
    }

    /// Makes it ignore the verdicts of so many calls, which other breakers have admitted. A call
    /// ends at most two rounds, so its first round is later than any of theirs.
    pub(crate) fn after_calls(self, calls: u64) -> Self {
        Self { round: 2 * calls + 1, ..self }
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
            Role::UnderProbe
        } else {
            // Asking is what moves failsafe's machine to half-open.
            self.machine.is_call_permitted();
            self.probe_is_out = true;
            Role::Probe
        };
        Pass { round: self.round, role }
    }

    pub(crate) fn finish(&mut self, pass: Pass, verdict: Option<Verdict>) {
        if pass.round != self.round {
            return;
        }
        match (pass.role, verdict) {
            (Role::Probe, verdict) => self.finish_probe(verdict),
            (Role::Ordinary, Some(Verdict::Succeeded)) => self.machine.on_success(),
            (Role::Ordinary, Some(Verdict::Failed { subject })) => {
                if self.failed.insert(subject, self.settings.window) {
                    self.count_failure();
                }
            }
            (Role::Ordinary, None) | (Role::UnderProbe, _) => {}
        }
    }

    fn finish_probe(&mut self, verdict: Option<Verdict>) {
        self.probe_is_out = false;
        self.round += 1;
        match verdict {
            Some(Verdict::Succeeded) => {
                self.machine.reset();
                self.failed = FailedSubjects::default();
            }
            // A known subject counts too: in an outage the same subjects fail again and again, and
            // ignoring them would send probes back to back.
            Some(Verdict::Failed { .. }) => self.count_failure(),
            None => {}
        }
    }

    fn count_failure(&mut self) {
        self.machine.on_error();
        if self.transitions.latest() == BreakerState::Open {
            self.round += 1;
            self.open_until = deadline_after(self.settings.open_for);
        }
    }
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
