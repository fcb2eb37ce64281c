//! A write's wait for the members, and ending the terms of those that do not answer.
//!
//! No clock is shared. Each call of the log gets a *stamp*, which orders it among all others. An
//! instance that got a stamp [`LONGEST_WAIT`] ago knows by its own clock that every term from before
//! that stamp is over, and tells the log so.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use seawall_invalidation::LONGEST_WAIT;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::HeldUp;
use crate::backend::Appended;

const STAMP_EVERY: Duration = Duration::from_millis(20);
/// A shorter wait is no reason to name anybody.
const HELD_UP_FROM: Duration = Duration::from_millis(100);
const HELD_UP_SHOWN_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Settlement {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    epoch: u64,
    settled: u64,
    last_member: u64,
    /// The stamps of the last [`LONGEST_WAIT`], and when each arrived.
    stamps: VecDeque<(u64, Instant)>,
    lapsed: u64,
    waiting: usize,
    /// When a write last waited out the term, and nobody has been named for it.
    waited_out: Option<Instant>,
    /// The member for which a write has waited longest of late, for how long, and when.
    held_up: Option<(u64, Duration, Instant)>,
}

/// Counts a write as waiting until it is dropped.
struct Waiting<'a>(&'a Settlement);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiting -= 1;
    }
}

impl Settlement {
    /// The epoch, and a stamp before which every term is over.
    pub(super) fn epoch_and_lapsed(&self) -> (u64, u64) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        while let Some((stamp, _)) = state.stamps.pop_front_if(|(_, at)| now >= *at + LONGEST_WAIT)
        {
            state.lapsed = state.lapsed.max(stamp);
        }
        (state.epoch, state.lapsed)
    }

    /// A heartbeat has been answered. Nothing carries over from another epoch.
    pub(super) fn note_stamp(&self, epoch: u64, stamp: u64) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        if std::mem::replace(&mut state.epoch, epoch) != epoch {
            (state.settled, state.lapsed) = (0, 0);
            state.stamps.clear();
        }
        if state.stamps.back().is_none_or(|(_, last)| now >= *last + STAMP_EVERY) {
            state.stamps.push_back((stamp, now));
        }
    }

    /// Every member has applied the lines up to this number.
    pub(super) fn note_settled(&self, epoch: u64, settled: u64, last_member: u64) {
        let mut state = self.state.lock();
        if state.epoch != epoch || settled <= state.settled {
            return;
        }
        (state.settled, state.last_member) = (settled, last_member);
        if state.waited_out.take().is_some() {
            state.note_wait(LONGEST_WAIT);
        }
        drop(state);
        self.changed.notify_waiters();
    }

    pub(super) fn has_waiting_writes(&self) -> bool {
        self.state.lock().waiting > 0
    }

    /// Waits until the line is settled, and says whether it is. If not, every member that lacks it has
    /// lost its trust by now, and the next call of the log removes those.
    pub(super) async fn wait(&self, line: &Appended, logged_at: Instant) -> bool {
        self.state.lock().waiting += 1;
        let (_waiting, began) = (Waiting(self), Instant::now());
        let settled = async {
            loop {
                let changed = self.changed.notified();
                let is_settled = |it: &State| it.epoch == line.epoch && it.settled >= line.number;
                if is_settled(&self.state.lock()) {
                    return;
                }
                changed.await;
            }
        };
        let is_settled = timeout_at(logged_at + LONGEST_WAIT, settled).await.is_ok();
        let mut state = self.state.lock();
        if is_settled {
            state.note_wait(began.elapsed());
        } else if state.epoch == line.epoch {
            state.lapsed = state.lapsed.max(line.stamp);
            state.waited_out = Some(Instant::now());
        }
        is_settled
    }

    pub(super) fn held_up(&self) -> Option<HeldUp> {
        let (member, waited, _) = self.state.lock().recently_held_up()?;
        Some(HeldUp { instance: format!("{member:016x}"), waited })
    }
}

impl State {
    fn recently_held_up(&self) -> Option<(u64, Duration, Instant)> {
        self.held_up.filter(|(.., at)| at.elapsed() < HELD_UP_SHOWN_FOR)
    }

    /// Zero is no member: it stands for those that a new set of members may have lost.
    fn note_wait(&mut self, waited: Duration) {
        let longest = self.recently_held_up().map_or(HELD_UP_FROM, |(_, longest, _)| longest);
        if waited >= longest && self.last_member != 0 {
            self.held_up = Some((self.last_member, waited, Instant::now()));
        }
    }
}
