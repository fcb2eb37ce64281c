use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::time::{Instant, sleep, timeout};

use crate::*;

#[tokio::test(start_paused = true)]
async fn callers_go_first_and_each_class_keeps_its_order() {
    let guard = Guard::new(limit(1));
    let held = take(&guard);
    let first_background = arrive(&guard, Priority::Background).await;
    let first_caller = arrive(&guard, Priority::Caller).await;
    let second_background = arrive(&guard, Priority::Background).await;
    let second_caller = arrive(&guard, Priority::Caller).await;
    assert_load(&guard, 1, 4);
    drop(held);
    assert_eq!(refusal(&guard, &Priority::Caller), Some(Refusal::NoPermitInTime));
    for call in [first_caller, second_caller, first_background, second_background] {
        call.await.unwrap().unwrap().finish(Verdict::Succeeded, 0);
    }
    assert_load(&guard, 0, 0);
}

#[tokio::test(start_paused = true)]
async fn a_caller_takes_the_newest_background_place_in_a_full_queue() {
    let guard = Guard::new(GuardSettings { max_waiters: 2, ..limit(1) });
    let _held = take(&guard);
    let older = arrive(&guard, Priority::Background).await;
    let newer = arrive(&guard, Priority::Background).await;
    let late = arrive(&guard, Priority::Background).await;
    assert_eq!(late.await.unwrap().err(), Some(Refusal::QueueFull));
    for displaced in [newer, older] {
        assert!(!displaced.is_finished());
        let _caller = arrive(&guard, Priority::Caller).await;
        assert_eq!(displaced.await.unwrap().err(), Some(Refusal::QueueFull));
        assert_load(&guard, 1, 2);
    }
    let third_caller = arrive(&guard, Priority::Caller).await;
    assert_eq!(third_caller.await.unwrap().err(), Some(Refusal::QueueFull));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_refused_at_its_deadline() {
    let guard = Guard::new(limit(1));
    let past = Instant::now();
    sleep(SECOND).await;
    let _held = guard.acquire(Priority::Caller, past).await.unwrap();
    let deadline = deadline_after(SECOND);
    assert_eq!(
        guard.acquire(Priority::Caller, deadline).await.err(),
        Some(Refusal::NoPermitInTime)
    );
    assert_eq!(Instant::now(), deadline);
    assert_load(&guard, 1, 0);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_cancelled_after_its_grant_passes_the_slot_on() {
    let guard = Guard::new(limit(1));
    let held = take(&guard);
    let cancelled = arrive(&guard, Priority::Caller).await;
    let next = arrive(&guard, Priority::Caller).await;
    drop(held);
    cancelled.abort();
    assert!(cancelled.await.unwrap_err().is_cancelled());
    next.await.unwrap().unwrap().finish(Verdict::Succeeded, 0);
    assert_load(&guard, 0, 0);
}

#[tokio::test(start_paused = true)]
async fn the_longest_wait_is_a_usable_deadline() {
    let guard = Guard::new(limit(1));
    let _held = take(&guard);
    let call = guard.acquire(Priority::Caller, deadline_after(Duration::MAX));
    assert!(timeout(MINUTE, call).await.is_err());
    assert_load(&guard, 1, 0);
}

#[tokio::test(start_paused = true)]
async fn a_random_mix_of_calls_keeps_the_limit_and_leaves_nothing_behind() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rate = random.bool().then(|| rate(200, SECOND));
        let guard = Guard::new(GuardSettings { max_waiters: 20, rate, ..limit(3) });
        let peak = Arc::new(AtomicUsize::new(0));
        let working = Arc::new(AtomicUsize::new(0));
        let mut calls = Vec::new();
        for _ in 0..200 {
            let (guard, peak, working) = (guard.clone(), peak.clone(), working.clone());
            let mut random = random.fork();
            calls.push(tokio::spawn(async move {
                sleep(MS * random.u32(..400)).await;
                let mut priority =
                    if random.bool() { Priority::Caller } else { Priority::Background };
                let mut chain = Vec::new();
                for _ in 0..random.u32(1..4) {
                    let call = guard.acquire(priority, deadline_after(MS * random.u32(..60)));
                    let Ok(Ok(permit)) = timeout(MS * random.u32(..60), call).await else { break };
                    priority = under(&permit);
                    chain.push(permit);
                    peak.fetch_max(working.fetch_add(1, SeqCst) + 1, SeqCst);
                    sleep(MS * random.u32(..20)).await;
                    working.fetch_sub(1, SeqCst);
                }
                random.shuffle(&mut chain);
            }));
        }
        for call in calls {
            call.await.unwrap();
        }
        assert_eq!(peak.load(SeqCst), 3, "seed {seed}");
        assert_load(&guard, 0, 0);
    }
}
