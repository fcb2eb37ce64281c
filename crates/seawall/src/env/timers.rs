//! A client's one queue of timers, which starts all its background jobs.
//!
//! A *job* is an async function that does what is due and returns when it is to run again. If it
//! returns `None`, it runs next when somebody wakes its [`Timer`], so nothing polls for work. Each run
//! has a task of its own, so a job that waits for Redis holds up no other. One job never runs twice
//! at once.
//!
//! Periodic jobs ask for a [tick](Timers::next_tick). Ticks are counted from one moment, so the jobs
//! fall due together and an idle process wakes once for them all.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use seawall_policy::until_next_tick;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

/// After a panic, a job runs again this much later.
const AFTER_PANIC: Duration = Duration::from_secs(1);

/// When a job is to run again, unless it is woken before.
pub(crate) type NextRun = Option<Instant>;

/// Begins one run. `None` once the job's owner is gone.
type Job = Box<dyn Fn() -> Option<BoxFuture<'static, NextRun>> + Send + Sync>;

pub(crate) struct Timers {
    epoch: Instant,
    /// By when they are due, and then by their numbers. A timer is listed at most once.
    queue: Mutex<BTreeMap<(Instant, u64), Weak<Slot>>>,
    first_has_changed: Notify,
    timers_made: AtomicU64,
}

/// Says when one job runs. Clones share it, and the job ends with the last of them.
#[derive(Clone)]
pub(crate) struct Timer(Arc<Slot>);

struct Slot {
    timers: Arc<Timers>,
    number: u64,
    job: OnceLock<(Job, CancellationToken)>,
    /// Locked before the queue.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    due: Option<Instant>,
    /// While it runs it is not in the queue, and `due` waits for the run's end.
    is_running: bool,
}

impl Timers {
    pub(super) fn new() -> Self {
        Self {
            epoch: Instant::now(),
            queue: Mutex::default(),
            first_has_changed: Notify::new(),
            timers_made: AtomicU64::new(0),
        }
    }

    /// The moment from which ticks are counted.
    pub(crate) fn epoch(&self) -> Instant {
        self.epoch
    }

    /// The next whole `period`.
    pub(crate) fn next_tick(&self, period: Duration) -> Instant {
        self.tick_after(Instant::now(), period)
    }

    /// The first whole `period` after that moment.
    pub(crate) fn tick_after(&self, moment: Instant, period: Duration) -> Instant {
        moment + until_next_tick(moment - self.epoch, period)
    }

    /// A timer that has no job until it is [started](Timer::start).
    pub(crate) fn timer(self: &Arc<Self>) -> Timer {
        Timer(Arc::new(Slot {
            timers: Arc::clone(self),
            number: self.timers_made.fetch_add(1, Relaxed),
            job: OnceLock::new(),
            state: Mutex::default(),
        }))
    }

    /// Starts each job when it is due, for as long as this is polled.
    pub(crate) async fn run(&self) {
        loop {
            while let Some(slot) = self.pop_due() {
                slot.upgrade().into_iter().for_each(Slot::start_run);
            }
            let first = self.queue.lock().keys().next().map(|(due, _)| *due);
            match first {
                Some(due) => _ = timeout_at(due, self.first_has_changed.notified()).await,
                None => self.first_has_changed.notified().await,
            }
        }
    }

    fn pop_due(&self) -> Option<Weak<Slot>> {
        let mut queue = self.queue.lock();
        Some(queue.first_entry().filter(|first| first.key().0 <= Instant::now())?.remove())
    }
}

impl Timer {
    /// Gives the timer its job, and runs that at once. The timer holds the job's owner weakly, and a
    /// run is cancelled with `stop`.
    pub(crate) fn start<T, F>(&self, owner: &Arc<T>, stop: &CancellationToken, job: fn(Arc<T>) -> F)
    where
        T: Send + Sync + 'static,
        F: Future<Output = NextRun> + Send + 'static,
    {
        let owner = Arc::downgrade(owner);
        let job: Job = Box::new(move || Some(job(owner.upgrade()?).boxed()));
        self.0.job.get_or_init(|| (job, stop.clone()));
        self.wake();
    }

    /// Runs the job now, or if it is running, again when that run has ended.
    pub(crate) fn wake(&self) {
        self.wake_at(Instant::now());
    }

    /// Runs the job at that time at the latest.
    pub(crate) fn wake_at(&self, due: Instant) {
        let mut state = self.0.state.lock();
        if state.due.is_none_or(|earlier| due < earlier) {
            let replaced = state.due.replace(due);
            if !state.is_running {
                self.0.enqueue(due, replaced);
            }
        }
    }
}

impl Slot {
    fn enqueue(self: &Arc<Self>, due: Instant, replaced: Option<Instant>) {
        let mut queue = self.timers.queue.lock();
        if let Some(replaced) = replaced {
            queue.remove(&(replaced, self.number));
        }
        if queue.keys().next().is_none_or(|(first, _)| due < *first) {
            self.timers.first_has_changed.notify_one();
        }
        queue.insert((due, self.number), Arc::downgrade(self));
    }

    fn start_run(self: Arc<Self>) {
        let mut state = self.state.lock();
        // A wake since the timer left the queue may have put it back. This run serves that too.
        if let Some(due) = state.due.take() {
            self.timers.queue.lock().remove(&(due, self.number));
        }
        state.is_running = self.job.get().is_some();
        if state.is_running {
            drop(state);
            tokio::spawn(self.run());
        }
    }

    async fn run(self: Arc<Self>) {
        let Some((job, stop)) = self.job.get() else { return };
        let run = std::panic::AssertUnwindSafe(async { job()?.await }).catch_unwind();
        let Some(next) = stop.run_until_cancelled(run).await else { return };
        let next = next.unwrap_or_else(|_| Some(Instant::now() + AFTER_PANIC));
        let mut state = self.state.lock();
        *state = State { due: state.due.into_iter().chain(next).min(), is_running: false };
        if let Some(due) = state.due {
            self.enqueue(due, None);
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(due) = self.state.get_mut().due {
            self.timers.queue.lock().remove(&(due, self.number));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Notes at which millisecond each run begins. A run takes 100 ms, and asks for no other.
    struct Log(Instant, Mutex<Vec<u128>>);

    fn started() -> (Arc<Timers>, Timer, Arc<Log>) {
        let timers = Arc::new(Timers::new());
        let (timer, log) = (timers.timer(), Arc::new(Log(timers.epoch(), Mutex::default())));
        timer.start(&log, &CancellationToken::new(), |log| async move {
            log.1.lock().push(log.0.elapsed().as_millis());
            sleep(SECOND / 10).await;
            None
        });
        let queue = Arc::clone(&timers);
        tokio::spawn(async move { queue.run().await });
        (timers, timer, log)
    }

    #[tokio::test(start_paused = true)]
    async fn the_earliest_wake_counts_and_one_during_a_run_waits_for_its_end() {
        let (timers, timer, log) = started();
        sleep(SECOND / 20).await;
        timer.wake();
        sleep(SECOND / 2).await;
        timer.wake_at(timers.next_tick(5 * SECOND));
        timer.wake_at(timers.next_tick(SECOND));
        timer.wake_at(timers.next_tick(3 * SECOND));
        sleep(10 * SECOND).await;
        assert_eq!(*log.1.lock(), [0, 100, 1000]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_timer_that_is_dropped_leaves_the_queue() {
        let (timers, timer, _log) = started();
        sleep(SECOND).await;
        timer.wake_at(timers.next_tick(3600 * SECOND));
        assert_eq!(timers.queue.lock().len(), 1);
        drop(timer);
        assert_eq!(timers.queue.lock().len(), 0);
    }
}
