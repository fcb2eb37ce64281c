//! Warm-up.

use std::time::Instant;

use futures_util::stream;
use seawall::{ErrorKind, Rate, WarmProgress};
use seawall_tests::{Behaviour, Origin, Server, eventually};

use crate::breakdown::{PATIENCE, SECOND, connect, fresh_version, on_a_test_clock, rows, version};

pub(crate) fn counts(progress: WarmProgress) -> [u64; 3] {
    [progress.loaded, progress.skipped, progress.failed]
}

#[tokio::test]
async fn a_warm_up_keeps_to_its_concurrency_and_to_the_load_rate() {
    let ((client, _), origin) = (on_a_test_clock().await, Origin::with_rows(0..100));
    let rows = rows(&client, &origin).load_rate(Rate::per_second(100)).build().unwrap();
    origin.set_latency(SECOND / 100);
    let began = Instant::now();
    let summary = rows.warm_stream(stream::iter(0..100)).concurrency(3).await;
    assert_eq!((counts(summary.progress), origin.peak_concurrency()), ([100, 0, 0], 3));
    // The first ten are the burst.
    assert!(began.elapsed() >= SECOND * 89 / 100);
}

#[tokio::test]
async fn a_warm_up_skips_what_is_fresh_reports_progress_and_lists_failures() {
    let (server, origin) = (Server::start().await, Origin::with_rows(1..=9));
    let other = rows(&connect(&server.url()).await, &origin).build().unwrap();
    let rows = rows(&connect(&server.url()).await, &origin).validate(|id| *id > 0).build().unwrap();
    other.warm([1, 2]).await;
    rows.warm([3]).await;
    origin.set_behaviour_of(4, Behaviour::Fail);
    origin.reset_counts();

    let mut reports = Vec::new();
    let summary = rows.warm(0..=10).on_progress(|so_far| reports.push(counts(so_far))).await;

    assert_eq!((counts(summary.progress), origin.loads()), ([6, 3, 2], 7));
    let totals = reports.iter().map(|counts| counts.iter().sum::<u64>());
    assert_eq!(Vec::from_iter(totals), Vec::from_iter(1..=11));
    let failures = Vec::from_iter(summary.failures.iter().map(|(id, error)| (*id, error.kind())));
    assert_eq!(failures, [(0, ErrorKind::InvalidKey), (4, ErrorKind::Origin)]);
    assert_eq!(fresh_version(&other, 9).await, Some(1));
}

#[tokio::test]
async fn keys_that_are_warmed_together_expire_apart() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..100));
    let rows = rows(&connect(&server.url()).await, &origin).batch_loader(origin.batch_loader());
    rows.ttl(SECOND * 100_000).jitter(0.1).build().unwrap().warm(0..100).await;
    let mut lives = Vec::new();
    for id in 0..100 {
        lives.push(server.command(["TTL", &format!("shop:row:{id}")]).await.integer());
    }
    lives.sort_unstable();
    assert!((89_000..93_000).contains(&lives[0]) && (97_000..=100_000).contains(&lives[99]));
}

#[tokio::test]
async fn a_warm_up_that_is_running_at_an_invalidation_brings_nothing_back() {
    for by_itself in [true, false] {
        let (server, origin) = (Server::start().await, Origin::with_rows([1, 2]));
        let other = rows(&connect(&server.url()).await, &origin).build().unwrap();
        let rows = rows(&connect(&server.url()).await, &origin).batch_loader(origin.batch_loader());
        let rows = rows.build().unwrap();
        let load = origin.hold_next_load();
        let warming = tokio::spawn(rows.warm([1, 2]).into_future());
        load.held().await;

        origin.bump(1);
        if by_itself { &rows } else { &other }.invalidate(&1).await.unwrap();
        load.release();
        warming.await.unwrap();
        assert_eq!(fresh_version(&other, 2).await, Some(1));
        assert_eq!((version(&rows, 1).await, version(&other, 1).await), (Some(2), Some(2)));
    }
}

#[tokio::test]
async fn a_read_is_loaded_before_the_warm_up_that_waits_for_the_guard() {
    let ((client, _), origin) = (on_a_test_clock().await, Origin::with_rows(0..10));
    let rows = rows(&client, &origin).max_concurrent_loads(1).build().unwrap();
    let waiting = || client.health().keyspaces[0].waiting_loads;
    let (first, wanted) = (origin.hold_next_load(), origin.hold_next_load_of(9));
    let warming = tokio::spawn(rows.warm(0..5).into_future());
    eventually("the warm-up queues", PATIENCE, async || waiting() == 4).await;
    let read = tokio::spawn(async move { version(&rows, 9).await });
    eventually("the read queues", PATIENCE, async || waiting() == 5).await;

    first.release();
    wanted.held().await;
    assert_eq!(origin.loads(), 2);
    wanted.release();
    assert_eq!((read.await.unwrap(), warming.await.unwrap().progress.loaded), (Some(1), 5));
}
