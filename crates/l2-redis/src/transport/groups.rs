//! Gathering what is issued at about the same moment.
//!
//! Nobody waits for a group to fill: it is closed as soon as the tasks that were ready to run have
//! had their turn. Nothing joins a group that has been closed.

use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::Instant;

/// Several short groups keep Redis and this process busy at once. With one long one they take turns.
const MAX_MEMBERS: usize = 32;
/// The task of a group that is open for longer is stuck behind one that blocks its thread. Members
/// from other threads must not get stuck with it.
const MAX_AGE: Duration = Duration::from_millis(1);

/// Has at most one open group.
pub struct Groups<T> {
    /// Weak, so that a group whose task was dropped with its runtime drops its members.
    open: Mutex<Weak<Group<T>>>,
}

/// A group that is still open to members.
pub struct Group<T> {
    members: Mutex<Vec<T>>,
    full: Notify,
    opened: Instant,
    /// Where its task runs, or until then where it was started.
    thread: Mutex<ThreadId>,
}

impl<T> Default for Groups<T> {
    fn default() -> Self {
        Self { open: Mutex::default() }
    }
}

impl<T> Groups<T> {
    /// Adds a member to the open group. Returns the group if it is new, and the caller then starts a
    /// task that [closes](Self::close) it.
    pub fn join(&self, member: T) -> Option<Arc<Group<T>>> {
        let (now, mut new) = (Instant::now(), None);
        let mut open = self.open.lock();
        let is_joinable = |group: &Arc<Group<T>>| {
            now - group.opened <= MAX_AGE || *group.thread.lock() == thread::current().id()
        };
        let group = open.upgrade().filter(is_joinable).unwrap_or_else(|| {
            let members = Mutex::new(Vec::with_capacity(MAX_MEMBERS));
            let group = Arc::new(Group {
                members,
                full: Notify::new(),
                opened: now,
                thread: Mutex::new(thread::current().id()),
            });
            *open = Arc::downgrade(&group);
            new.insert(group).clone()
        });
        let mut members = group.members.lock();
        members.push(member);
        if members.len() >= MAX_MEMBERS {
            *open = Weak::new();
            group.full.notify_one();
        }
        new
    }

    /// Lets the tasks that are ready join the group, unless it is full first, and takes its members.
    pub async fn close(&self, group: &Arc<Group<T>>) -> Vec<T> {
        *group.thread.lock() = thread::current().id();
        tokio::select! {
            biased;
            () = group.full.notified() => {}
            () = yield_now() => {}
        }
        let mut open = self.open.lock();
        if open.as_ptr() == Arc::as_ptr(group) {
            *open = Weak::new();
        }
        std::mem::take(&mut group.members.lock())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_other_thread_joins_a_group_that_is_held_up_and_nothing_joins_a_closed_one() {
        let groups = Groups::default();
        let held_up = groups.join(1).unwrap();
        tokio::time::advance(2 * MAX_AGE).await;
        assert!(groups.join(2).is_none());
        let runtime = tokio::runtime::Handle::current();
        let from_elsewhere = || runtime.block_on(async { groups.join(3) });
        let next = thread::scope(|scope| scope.spawn(from_elsewhere).join()).unwrap().unwrap();
        assert_eq!(groups.close(&held_up).await, [1, 2]);
        assert!(groups.join(4).is_none());
        assert_eq!(groups.close(&next).await, [3, 4]);
        assert!(groups.join(5).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn the_opener_does_not_join_a_group_that_is_held_up_on_another_thread() {
        let groups = Groups::default();
        let held_up = groups.join(1).unwrap();
        let begin_to_close = || groups.close(&held_up).now_or_never();
        assert_eq!(thread::scope(|scope| scope.spawn(begin_to_close).join()).unwrap(), None);
        tokio::time::advance(2 * MAX_AGE).await;
        assert!(groups.join(2).is_some());
    }
}
