//! The public behaviour of the guard and the throttles, on paused time.

mod breaker;
mod canaries;
mod nesting;
mod queue;
mod rate;
mod throttle;

use std::time::Duration;

use seawall_resilience::{
    Guard, GuardSettings, Permit, Priority, Rate, Refusal, Verdict, deadline_after,
};
use tokio::task::{JoinHandle, yield_now};

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

fn limit(max_concurrent: usize) -> GuardSettings {
    GuardSettings::only_limit(max_concurrent.try_into().unwrap(), 1_000)
}

fn rate(calls: u32, per: Duration) -> Rate {
    Rate { calls: calls.try_into().unwrap(), per }
}

fn take(guard: &Guard) -> Permit {
    guard.try_acquire(&Priority::Caller).unwrap()
}

fn refusal(guard: &Guard, priority: &Priority) -> Option<Refusal> {
    guard.try_acquire(priority).err()
}

fn under(lender: &Permit) -> Priority {
    Priority::Nested(lender.as_parent())
}

/// Starts a call that waits for up to a minute, and returns once it has reached the guard.
async fn arrive(guard: &Guard, priority: Priority) -> JoinHandle<Result<Permit, Refusal>> {
    let guard = guard.clone();
    let call = tokio::spawn(async move { guard.acquire(priority, deadline_after(MINUTE)).await });
    yield_now().await;
    call
}

#[track_caller]
fn assert_load(guard: &Guard, running: usize, waiting: usize) {
    let snapshot = guard.snapshot();
    assert_eq!((snapshot.running, snapshot.waiting), (running, waiting));
}
