//! Gathering the reads that begin at about the same moment.
//!
//! Nobody waits for a group to fill: it is closed as soon as the tasks that were ready to run have
//! had their turn. Nothing joins a group that has been closed.

use std::future::ready;
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::Instant;

/// The task of a group that is open for longer is stuck behind one that blocks its thread. Members
/// from other threads must not get stuck with it.
const MAX_AGE: Duration = Duration::from_millis(1);

/// Has at most one open group.
pub(super) struct Groups<T> {
    /// Weak, so that a group whose task was dropped with its runtime drops its members.
    open: Mutex<Weak<Group<T>>>,
}

pub(super) struct Group<T> {
    members: Mutex<Vec<T>>,
    most_members: usize,
    full: Notify,
    opened: Instant,
    /// Where its task runs, or until then where it was started.
    thread: Mutex<ThreadId>,
}

impl<T> Groups<T> {
    pub(super) fn new() -> Self {
        Self { open: Mutex::default() }
    }

    /// Adds a member to the open group. If there is none it returns a new one, and the caller then
    /// starts a task that [closes](Self::close) it.
    pub(super) fn join(
        &self,
        member: T,
        most_members: impl FnOnce() -> usize,
    ) -> Option<Arc<Group<T>>> {
        let (now, mut open) = (Instant::now(), self.open.lock());
        let is_joinable = |group: &Arc<Group<T>>| {
            now - group.opened <= MAX_AGE || *group.thread.lock() == thread::current().id()
        };
        let Some(group) = open.upgrade().filter(is_joinable) else {
            let group = Arc::new(Group {
                members: Mutex::new(vec![member]),
                most_members: most_members(),
                full: Notify::new(),
                opened: now,
                thread: Mutex::new(thread::current().id()),
            });
            *open = Arc::downgrade(&group);
            return Some(group);
        };
        let mut members = group.members.lock();
        // Only now, so that a lone member does not pay for the room of a full group.
        let room = group.most_members.saturating_sub(members.len());
        members.reserve_exact(room);
        members.push(member);
        if members.len() >= group.most_members {
            *open = Weak::new();
            group.full.notify_one();
        }
        None
    }

    /// Takes the group's members. If it `gathers`, the tasks that are ready may join first, until it is full.
    pub(super) async fn close(&self, group: &Arc<Group<T>>, gathers: bool) -> Vec<T> {
        *group.thread.lock() = thread::current().id();
        tokio::select! {
            biased;
            () = ready(()), if !gathers => {}
            () = group.full.notified() => {}
            // Twice, because the readers that the last group has answered are still being woken.
            () = async { yield_now().await; yield_now().await } => {}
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
        let groups = Groups::new();
        let held_up = groups.join(1, || 32).unwrap();
        tokio::time::advance(2 * MAX_AGE).await;
        assert!(groups.join(2, || 32).is_none());
        let runtime = tokio::runtime::Handle::current();
        let from_elsewhere = || runtime.block_on(async { groups.join(3, || 32) });
        let next = thread::scope(|scope| scope.spawn(from_elsewhere).join()).unwrap().unwrap();
        assert_eq!(groups.close(&held_up, true).await, [1, 2]);
        assert!(groups.join(4, || 32).is_none());
        assert_eq!(groups.close(&next, true).await, [3, 4]);
        assert!(groups.join(5, || 32).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_group_takes_no_more_members() {
        let groups = Groups::new();
        let opened = Vec::from_iter((1..=5).filter_map(|member| groups.join(member, || 3)));
        assert_eq!(groups.close(&opened[0], true).await, [1, 2, 3]);
        assert_eq!(groups.close(&opened[1], true).await, [4, 5]);
        assert_eq!(groups.open.lock().strong_count(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn the_opener_does_not_join_a_group_that_is_held_up_on_another_thread() {
        let groups = Groups::new();
        let held_up = groups.join(1, || 32).unwrap();
        let begin_to_close = || groups.close(&held_up, true).now_or_never();
        assert_eq!(thread::scope(|scope| scope.spawn(begin_to_close).join()).unwrap(), None);
        tokio::time::advance(2 * MAX_AGE).await;
        assert!(groups.join(2, || 32).is_some());
    }
}
