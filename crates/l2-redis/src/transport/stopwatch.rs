//! Times a wait for the server, and leaves out the time in which this process is the slow one.
//!
//! With 70,000 tasks ready to run, the task that reads the socket waits behind them while the reply
//! lies in the kernel. One timer would take that for a silent server. So a wait is counted in steps,
//! each of which lets the other tasks run, and a step that shows a stall counts for little.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until};

use super::lane::Lane;

const STEPS_PER_TIMEOUT: u32 = 5;

/// Timers have whole milliseconds, so shorter steps would take far longer than they count.
const SHORTEST_STEP: Duration = Duration::from_millis(10);

/// A runtime with several threads runs timers ahead of its global queue, so they can be on time
/// while the socket's task is at the back of it. This many tasks there are a stall.
const BACKLOG: usize = 256;

/// A stalled step counts for one part in this many, so that every wait ends.
const STALL_DISCOUNT: u32 = 10;

pub(super) struct Stopwatch<'a> {
    lane: &'a Lane,
    step: Duration,
    heard: Instant,
    waited: Duration,
    silence: Duration,
}

impl<'a> Stopwatch<'a> {
    pub(super) fn start(lane: &'a Lane, command_timeout: Duration) -> Self {
        let step = SHORTEST_STEP.max(command_timeout / STEPS_PER_TIMEOUT);

        Self {
            lane,
            step,
            heard: lane.last_heard(),
            waited: Duration::ZERO,
            silence: Duration::ZERO,
        }
    }

    /// Lets one step pass, or `at_most`.
    pub(super) async fn step(&mut self, at_most: Duration) {
        let length = at_most.clamp(Duration::from_millis(1), self.step);
        let due = Instant::now() + length;
        sleep_until(due).await;
        let stalled =
            due.elapsed() > self.step || Handle::current().metrics().global_queue_depth() > BACKLOG;
        let counted = if stalled { length / STALL_DISCOUNT } else { length };

        let heard = self.lane.last_heard();
        self.waited += counted;
        self.silence = match std::mem::replace(&mut self.heard, heard) == heard {
            true => self.silence + counted,
            false => counted.min(due.saturating_duration_since(heard)),
        };
    }

    /// The time since the start.
    pub(super) fn waited(&self) -> Duration {
        self.waited
    }

    /// The time since the start or the lane's last reply, whichever is later.
    pub(super) fn silence(&self) -> Duration {
        self.silence
    }
}
