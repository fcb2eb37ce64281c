use std::ops::Range;

use seawall_resilience::BreakerSettings;
use seawall_resilience::BreakerState::{Closed, Open};
use tokio::time::sleep;

use crate::*;

fn guard() -> Guard {
    Guard::new(GuardSettings { breaker: Some(BreakerSettings::default()), ..limit(2) })
}

fn fail(guard: &Guard, subjects: Range<u64>) {
    subjects.for_each(|subject| take(guard).finish(Verdict::Failed, subject));
}

fn test(guard: &Guard, verdict: Verdict) {
    let canary = guard.canary().unwrap();
    assert!(guard.canary().is_none());
    guard.try_acquire(&Priority::Urgent).unwrap().finish(verdict, 0);
    canary.finish(verdict);
}

#[tokio::test(start_paused = true)]
async fn twenty_errors_in_a_row_and_three_canaries_open_it_however_many_successes_came_before() {
    let guard = guard();
    (0..1000).for_each(|_| take(&guard).finish(Verdict::Succeeded, 0));
    fail(&guard, 0..19);
    assert!(!guard.wants_canary());
    fail(&guard, 19..20);
    for state in [Closed, Closed, Open] {
        test(&guard, Verdict::Failed);
        assert_eq!(guard.snapshot().breaker, state);
    }
    assert!(!guard.wants_canary());
}

#[tokio::test(start_paused = true)]
async fn no_number_of_errors_opens_it_while_a_canary_is_out_or_has_lately_succeeded() {
    let guard = guard();
    fail(&guard, 0..20);
    let canary = guard.canary().unwrap();
    fail(&guard, 20..1000);
    canary.finish(Verdict::Succeeded);
    fail(&guard, 1000..2000);
    assert_eq!(guard.snapshot().breaker, Closed);
    test(&guard, Verdict::TimedOut);
    assert_eq!(guard.snapshot().breaker, Open);
}

#[tokio::test(start_paused = true)]
async fn without_a_canary_it_opens_after_thirty_errors_in_a_row_and_a_late_one_closes_it() {
    let guard = guard();
    fail(&guard, 0..29);
    assert_eq!(guard.snapshot().breaker, Closed);
    fail(&guard, 29..30);
    assert_eq!(guard.snapshot().breaker, Open);
    test(&guard, Verdict::Succeeded);
    assert_eq!(guard.snapshot().breaker, Closed);
}

#[tokio::test(start_paused = true)]
async fn a_probe_with_a_bad_subject_does_not_keep_it_open() {
    let guard = guard();
    fail(&guard, 0..30);
    test(&guard, Verdict::Failed);
    sleep(2 * SECOND).await;
    fail(&guard, 40..41);
    test(&guard, Verdict::Succeeded);
    assert_eq!(guard.snapshot().breaker, Closed);
}
