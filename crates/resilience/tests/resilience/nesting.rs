use tokio::time::{Instant, sleep};

use crate::*;

#[tokio::test(start_paused = true)]
async fn nesting_completes_on_one_slot_behind_a_full_queue() {
    let guard = Guard::new(GuardSettings { max_waiters: 1, ..limit(1) });
    let mut chain = vec![take(&guard)];
    let waiter = arrive(&guard, Priority::Caller).await;
    for depth in 0..100 {
        chain.push(guard.acquire(under(&chain[depth]), deadline_after(SECOND)).await.unwrap());
    }
    assert_load(&guard, 1, 1);
    drop(chain);
    assert!(waiter.await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_fan_out_uses_the_lent_slot_and_the_free_ones_and_no_more() {
    let guard = Guard::new(limit(4));
    let outer = take(&guard);
    let start = Instant::now();
    let mut calls = tokio::task::JoinSet::new();
    for _ in 0..100 {
        let (guard, priority) = (guard.clone(), under(&outer));
        calls.spawn(async move {
            let permit = guard.acquire(priority, deadline_after(MINUTE)).await.unwrap();
            sleep(SECOND).await;
            permit.finish(Verdict::Succeeded, 0);
        });
    }
    calls.join_all().await;
    assert_eq!(start.elapsed(), 25 * SECOND);
    assert_load(&guard, 1, 0);
}

#[tokio::test(start_paused = true)]
async fn a_slot_stays_taken_until_lender_and_borrower_are_done() {
    let guard = Guard::new(limit(1));
    let outer = take(&guard);
    let priority = under(&outer);
    let inner = guard.try_acquire(&priority).unwrap();
    drop(outer);
    assert_eq!(refusal(&guard, &Priority::Caller), Some(Refusal::NoPermitInTime));
    assert_eq!(refusal(&guard, &priority), Some(Refusal::NoPermitInTime));
    drop(inner);
    assert_load(&guard, 0, 0);

    let _on_its_own_slot = guard.try_acquire(&priority).unwrap();
    assert_load(&guard, 1, 0);
}

#[tokio::test(start_paused = true)]
async fn a_slot_is_not_lent_again_while_a_borrowers_borrower_runs() {
    let guard = Guard::new(limit(1));
    let outer = take(&guard);
    let middle = guard.try_acquire(&under(&outer)).unwrap();
    let inner = guard.try_acquire(&under(&middle)).unwrap();
    let sibling = arrive(&guard, under(&outer)).await;
    drop(middle);
    assert_load(&guard, 1, 1);
    drop(inner);
    assert!(sibling.await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn another_guards_loan_lends_nothing() {
    let (guard, other) = (Guard::new(limit(1)), Guard::new(limit(1)));
    let (_held, foreign) = (take(&guard), take(&other));
    assert!(guard.same_as(&guard.clone()) && !guard.same_as(&other));
    assert_eq!(refusal(&guard, &under(&foreign)), Some(Refusal::NoPermitInTime));
}
