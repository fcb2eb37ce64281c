use std::ops::Range;

use seawall_resilience::BreakerSettings;
use seawall_resilience::BreakerState::{Closed, HalfOpen, Open};
use tokio::time::sleep;

use crate::*;

const OPEN_FOR: Duration = Duration::from_millis(50);

fn with_breaker(max_concurrent: usize) -> Guard {
    let breaker = BreakerSettings { open_for: OPEN_FOR, ..BreakerSettings::default() };
    Guard::new(GuardSettings { breaker: Some(breaker), ..limit(max_concurrent) })
}

/// With timeouts, which need no canary.
fn fail(guard: &Guard, subjects: Range<u64>) {
    subjects.for_each(|subject| take(guard).finish(Verdict::TimedOut, subject));
}

async fn half_open(max_concurrent: usize) -> Guard {
    let guard = with_breaker(max_concurrent);
    fail(&guard, 0..20);
    sleep(OPEN_FOR).await;
    guard
}

#[tokio::test(start_paused = true)]
async fn it_opens_when_half_of_the_calls_have_failed() {
    let guard = with_breaker(1);
    take(&guard).finish(Verdict::Succeeded, 0);
    for subject in 0..99 {
        take(&guard).finish(Verdict::Succeeded, 0);
        fail(&guard, subject..subject + 1);
    }
    assert_eq!(guard.snapshot().breaker, Closed);
    fail(&guard, 99..100);
    assert_eq!(guard.snapshot().breaker, Open);
    assert!(guard.is_refusing());
    let answer = guard.acquire(Priority::Caller, deadline_after(MINUTE)).await;
    assert_eq!(answer.err(), Some(Refusal::BreakerOpen));
}

#[tokio::test(start_paused = true)]
async fn calls_and_subjects_leave_the_window() {
    let guard = with_breaker(1);
    fail(&guard, 0..10);
    sleep(6 * SECOND).await;
    fail(&guard, 10..19);
    sleep(6 * SECOND).await;
    fail(&guard, 0..10);
    assert_eq!(guard.snapshot().breaker, Closed);
    fail(&guard, 19..20);
    assert_eq!(guard.snapshot().breaker, Open);
}

#[tokio::test(start_paused = true)]
async fn one_bad_row_retried_never_opens_it() {
    let guard = with_breaker(1);
    for _ in 0..1_000 {
        take(&guard).finish(Verdict::TimedOut, 7);
        sleep(100 * MS).await;
        assert_eq!(guard.snapshot().breaker, Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn one_probe_passes_and_its_success_starts_a_new_count() {
    let guard = half_open(8).await;
    assert!(!guard.is_refusing());
    let probe = take(&guard);
    assert_eq!((guard.snapshot().breaker, guard.is_refusing()), (HalfOpen, true));
    assert_eq!(refusal(&guard, &Priority::Caller), Some(Refusal::BreakerOpen));
    probe.finish(Verdict::Succeeded, 0);
    fail(&guard, 0..19);
    assert_eq!(guard.snapshot().breaker, Closed);
    fail(&guard, 19..20);
    assert_eq!(guard.snapshot().breaker, Open);
}

#[tokio::test(start_paused = true)]
async fn a_failed_probe_reopens_it_for_a_whole_pause() {
    let guard = half_open(1).await;
    for quiet_spell in [Duration::ZERO, MINUTE] {
        sleep(quiet_spell).await;
        take(&guard).finish(Verdict::TimedOut, 0);
        sleep(OPEN_FOR - MS).await;
        assert_eq!(guard.snapshot().breaker, Open);
        sleep(MS).await;
        assert_eq!(guard.snapshot().breaker, HalfOpen);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_probe_makes_way_for_another() {
    let guard = half_open(1).await;
    drop(take(&guard));
    assert_eq!(guard.snapshot().breaker, HalfOpen);
    take(&guard).finish(Verdict::Succeeded, 0);
    assert_eq!(guard.snapshot().breaker, Closed);
}

#[tokio::test(start_paused = true)]
async fn calls_from_before_it_opened_have_no_say() {
    let guard = with_breaker(8);
    let [succeeds, fails, dropped] = [(); 3].map(|()| take(&guard));
    fail(&guard, 0..20);
    sleep(OPEN_FOR).await;
    let probe = take(&guard);
    assert_eq!(refusal(&guard, &under(&dropped)), Some(Refusal::BreakerOpen));
    succeeds.finish(Verdict::Succeeded, 0);
    fails.finish(Verdict::TimedOut, 99);
    drop(dropped);
    assert_eq!((guard.snapshot().breaker, guard.is_refusing()), (HalfOpen, true));
    probe.finish(Verdict::Succeeded, 0);
    assert_eq!(guard.snapshot().breaker, Closed);
}

#[tokio::test(start_paused = true)]
async fn waiters_are_refused_if_it_opens_while_they_queue() {
    let guard = with_breaker(1);
    fail(&guard, 0..19);
    let last = take(&guard);
    let waiters =
        [arrive(&guard, Priority::Caller).await, arrive(&guard, Priority::Background).await];
    last.finish(Verdict::TimedOut, 19);
    for waiter in waiters {
        assert_eq!(waiter.await.unwrap().err(), Some(Refusal::BreakerOpen));
    }
    assert_load(&guard, 0, 0);
}

#[tokio::test(start_paused = true)]
async fn calls_nested_under_the_probe_pass_only_while_it_is_out() {
    let guard = half_open(1).await;
    let probe = take(&guard);
    let priority = under(&probe);
    let inner = guard.try_acquire(&priority).unwrap();
    guard.try_acquire(&under(&inner)).unwrap().finish(Verdict::Succeeded, 0);
    inner.finish(Verdict::Succeeded, 0);
    assert_eq!(guard.snapshot().breaker, HalfOpen);
    drop(probe);
    let _next_probe = take(&guard);
    assert_eq!(refusal(&guard, &priority), Some(Refusal::BreakerOpen));
}

#[tokio::test(start_paused = true)]
async fn extreme_durations_work() {
    for (span, state) in [(Duration::ZERO, HalfOpen), (Duration::MAX, Open)] {
        let breaker =
            BreakerSettings { threshold: 1.0, min_calls: 0, window: span, open_for: span };
        let guard = Guard::new(GuardSettings { breaker: Some(breaker), ..limit(usize::MAX) });
        fail(&guard, 0..1);
        assert_eq!(guard.snapshot().breaker, state);
    }
}
