use tokio::time::{Instant, sleep};

use crate::*;

fn paced(calls: u32, per: Duration, max_concurrent: usize) -> Guard {
    Guard::new(GuardSettings { rate: Some(rate(calls, per)), ..limit(max_concurrent) })
}

#[tokio::test(start_paused = true)]
async fn the_first_second_admits_the_rate_and_a_small_burst() {
    let guard = paced(100, SECOND, 1);
    let deadline = deadline_after(SECOND);
    let mut admitted = 0;
    while guard.acquire(Priority::Caller, deadline).await.is_ok() {
        admitted += 1;
    }
    assert_eq!(admitted, 110);
}

#[tokio::test(start_paused = true)]
async fn a_caller_gets_the_next_token_before_older_background_work() {
    let guard = paced(1, SECOND, 1);
    let start = Instant::now();
    take(&guard).finish(Verdict::Succeeded, 0);
    let background = arrive(&guard, Priority::Background).await;
    let caller = arrive(&guard, Priority::Caller).await;
    assert_load(&guard, 0, 2);
    caller.await.unwrap().unwrap().finish(Verdict::Succeeded, 0);
    assert_eq!(start.elapsed(), SECOND);
    background.await.unwrap().unwrap().finish(Verdict::Succeeded, 0);
    assert_eq!(start.elapsed(), 2 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn try_acquire_leaves_a_due_token_to_a_waiter_of_its_class_or_higher() {
    let guard = paced(1, SECOND, 1);
    take(&guard).finish(Verdict::Succeeded, 0);
    let mut waiter = Box::pin(guard.acquire(Priority::Background, deadline_after(MINUTE)));
    assert!(tokio::time::timeout(MS, &mut waiter).await.is_err());
    sleep(SECOND).await;
    assert_eq!(refusal(&guard, &Priority::Background), Some(Refusal::RateLimited));
    assert_eq!(refusal(&guard, &Priority::Caller), None);
    assert!(waiter.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn the_next_waiter_gets_the_token_that_a_cancelled_one_waited_for() {
    let guard = paced(1, SECOND, 1);
    let start = Instant::now();
    take(&guard).finish(Verdict::Succeeded, 0);
    let cancelled = arrive(&guard, Priority::Caller).await;
    let next = arrive(&guard, Priority::Caller).await;
    cancelled.abort();
    next.await.unwrap().unwrap().finish(Verdict::Succeeded, 0);
    assert_eq!(start.elapsed(), SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_token_that_cannot_come_in_time_is_refused_at_once() {
    let guard = paced(1, MINUTE, 1);
    let start = Instant::now();
    take(&guard).finish(Verdict::Succeeded, 0);
    let answer = guard.acquire(Priority::Caller, deadline_after(SECOND)).await;
    assert_eq!((answer.err(), start.elapsed()), (Some(Refusal::RateLimited), Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_behind_others_for_a_token_is_rate_limited() {
    let guard = paced(1, SECOND, 1);
    take(&guard).finish(Verdict::Succeeded, 0);
    let _first = arrive(&guard, Priority::Caller).await;
    let answer = guard.acquire(Priority::Caller, deadline_after(10 * MS)).await;
    assert_eq!(answer.err(), Some(Refusal::RateLimited));
}

#[tokio::test(start_paused = true)]
async fn waiters_for_a_slot_do_not_save_up_tokens() {
    let guard = paced(1, SECOND, 1);
    let held = take(&guard);
    let calls = [arrive(&guard, Priority::Caller).await, arrive(&guard, Priority::Caller).await];
    sleep(10 * SECOND).await;
    let freed = Instant::now();
    drop(held);
    for call in calls {
        call.await.unwrap().unwrap().finish(Verdict::Succeeded, 0);
    }
    assert_eq!(freed.elapsed(), SECOND);
}

#[tokio::test(start_paused = true)]
async fn nested_calls_pay_the_rate() {
    let guard = paced(1, SECOND, 1);
    let start = Instant::now();
    let outer = take(&guard);
    guard
        .acquire(under(&outer), deadline_after(MINUTE))
        .await
        .unwrap()
        .finish(Verdict::Succeeded, 0);
    assert_eq!(start.elapsed(), SECOND);
}
