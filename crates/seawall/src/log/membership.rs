//! When an instance is to be among the members. Every write waits for those, so one that serves no reads,
//! or that is slow to hear, stays out and asks the log for each read instead.

use std::time::Duration;

use seawall_invalidation::numbers_in;
use tokio::time::Instant;

use crate::backend::{LogState, Role};

const IDLE_AFTER: Duration = Duration::from_secs(3);
/// A batch that a heartbeat's reply has overtaken by this much is taken for lost.
const BATCH_LATE_AFTER: Duration = Duration::from_millis(50);
/// A member that stays so far behind all others, for so long, stays out for so long.
const TOO_FAR_BEHIND: Duration = Duration::from_millis(200);
const BEHIND_FOR: Duration = Duration::from_secs(1);
const OUT_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Membership {
    last_read: Option<Instant>,
    /// The stamp of the last heartbeat that it sent as a member, unless it has left since.
    last_stamp: Option<u64>,
    /// A line that the log had published and this instance lacked, and when that was seen.
    awaited: Option<(u64, Instant)>,
    behind_since: Option<Instant>,
    out_until: Option<Instant>,
}

impl Membership {
    pub(super) fn note_read(&mut self, now: Instant) {
        self.last_read = Some(now);
    }

    pub(super) fn is_in_use(&self, now: Instant) -> bool {
        self.last_read.is_some_and(|last| now < last + IDLE_AFTER)
    }

    pub(super) fn is_listed(&self) -> bool {
        self.last_stamp.is_some()
    }

    /// Whether the subscription has failed to bring a batch.
    pub(super) fn is_batch_late(&mut self, applied: u64, now: Instant) -> bool {
        self.awaited.take_if(|(number, _)| *number <= applied);
        self.awaited.take_if(|(_, seen)| now >= *seen + BATCH_LATE_AFTER).is_some()
    }

    /// For the next heartbeat.
    pub(super) fn role(&self, may_be_member: bool, now: Instant) -> Role {
        let is_out = self.out_until.is_some_and(|until| now < until);
        match self.last_stamp {
            _ if may_be_member && self.is_in_use(now) && !is_out => Role::Member,
            Some(last_stamp) => Role::Leaving { last_stamp },
            None => Role::Observer,
        }
    }

    /// Takes a heartbeat's reply, after its lines were applied.
    pub(super) fn note_reply(&mut self, state: &LogState, applied: u64) {
        let (now, _) = state.received;
        self.last_stamp = state.is_member.then_some(state.stamp);
        if state.is_member && applied < state.published {
            self.awaited.get_or_insert((state.published, now));
        }
        if state.behind <= numbers_in(TOO_FAR_BEHIND) {
            self.behind_since = None;
        } else if now >= *self.behind_since.get_or_insert(now) + BEHIND_FOR {
            tracing::warn!("this instance holds up writes, so for a while each read asks the log");
            (self.behind_since, self.out_until) = (None, Some(now + OUT_FOR));
        }
    }
}
