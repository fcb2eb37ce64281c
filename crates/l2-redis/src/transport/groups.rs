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

/// Has at most one open group of members `T` for each destination `D`.
pub struct Groups<D, T> {
    /// Weak, so that a group whose task was dropped with its runtime drops its members.
    open: Mutex<Vec<(D, Weak<Group<T>>)>>,
}

/// A group that is still open to members.
pub struct Group<T> {
    members: Mutex<Vec<T>>,
    full: Notify,
    opened: Instant,
    /// Where its task runs, or until then where it was started.
    thread: Mutex<ThreadId>,
}

impl<D, T> Default for Groups<D, T> {
    fn default() -> Self {
        Self { open: Mutex::default() }
    }
}

impl<D: PartialEq, T> Groups<D, T> {
    /// Adds a member to the destination's open group. Returns the group if it is new, and the caller
    /// then starts a task that [closes](Self::close) it.
    pub fn join(&self, destination: D, member: T) -> Option<Arc<Group<T>>> {
        let (now, mut new) = (Instant::now(), None);
        let mut open = self.open.lock();
        let is_joinable = |group: &Arc<Group<T>>| {
            now - group.opened <= MAX_AGE || *group.thread.lock() == thread::current().id()
        };
        let known = open.iter().find(|(it, _)| *it == destination).and_then(|(_, it)| it.upgrade());
        let group = known.filter(is_joinable).unwrap_or_else(|| {
            let group = Arc::new(Group {
                members: Mutex::new(Vec::new()),
                full: Notify::new(),
                opened: now,
                thread: Mutex::new(thread::current().id()),
            });
            open.retain(|(it, group)| *it != destination && group.strong_count() > 0);
            open.push((destination, Arc::downgrade(&group)));
            new.insert(group).clone()
        });
        let mut members = group.members.lock();
        // A lone member does not pay for the room of a full group.
        let room = if members.is_empty() { 1 } else { MAX_MEMBERS - members.len() };
        members.reserve_exact(room);
        members.push(member);
        if members.len() >= MAX_MEMBERS {
            open.retain(|(_, it)| it.as_ptr() != Arc::as_ptr(&group));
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
        self.open.lock().retain(|(_, it)| it.as_ptr() != Arc::as_ptr(group));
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
        let held_up = groups.join((), 1).unwrap();
        tokio::time::advance(2 * MAX_AGE).await;
        assert!(groups.join((), 2).is_none());
        let runtime = tokio::runtime::Handle::current();
        let from_elsewhere = || runtime.block_on(async { groups.join((), 3) });
        let next = thread::scope(|scope| scope.spawn(from_elsewhere).join()).unwrap().unwrap();
        assert_eq!(groups.close(&held_up).await, [1, 2]);
        assert!(groups.join((), 4).is_none());
        assert_eq!(groups.close(&next).await, [3, 4]);
        assert!(groups.join((), 5).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn each_destination_has_its_own_group_and_none_is_kept_once_it_is_closed() {
        let groups = Groups::default();
        let (first, second) = (groups.join('a', 1).unwrap(), groups.join('b', 2).unwrap());
        assert!(groups.join('a', 3).is_none());
        assert_eq!(groups.close(&first).await, [1, 3]);
        assert_eq!(groups.close(&second).await, [2]);
        assert!(groups.open.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn the_opener_does_not_join_a_group_that_is_held_up_on_another_thread() {
        let groups = Groups::default();
        let held_up = groups.join((), 1).unwrap();
        let begin_to_close = || groups.close(&held_up).now_or_never();
        assert_eq!(thread::scope(|scope| scope.spawn(begin_to_close).join()).unwrap(), None);
        tokio::time::advance(2 * MAX_AGE).await;
        assert!(groups.join((), 2).is_some());
    }
}
