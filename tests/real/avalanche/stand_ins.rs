//! What a reader gets when its load fails, is refused or is slow.

use seawall::TestClock;
use seawall_tests::Behaviour;
use tokio::time::{Instant, sleep, timeout};

use super::*;

const TTL: Duration = secs(1000);
const WINDOW: Duration = secs(500);

/// A keyspace whose rows 0 and 1 have just gone stale.
async fn stale_rows(
    settings: impl FnOnce(KeyspaceBuilder<u64, Row>) -> KeyspaceBuilder<u64, Row>,
) -> (Rows, Origin, TestClock) {
    let (clock, origin) = (TestClock::new(), Origin::with_rows(0..3));
    let client = Client::builder("shop").clock(&clock).build().await.unwrap();
    let builder = rows(&client, &origin).ttl(TTL).jitter(0.0).stale_if_error(WINDOW);
    let rows = settings(builder).build().unwrap();
    read_all(&rows, 0..2).await;
    clock.advance(TTL);
    (rows, origin, clock)
}

async fn is_stale(rows: &Rows, id: u64) -> bool {
    rows.lookup(&id).await.unwrap().is_stale()
}

#[tokio::test]
async fn a_thousand_readers_of_a_failing_origin_cause_few_calls_and_evict_nothing() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..40));
    let client = connect(server.url()).await;
    let rows = rows(&client, &origin).ttl(millis(500)).stale_if_error(WINDOW).build().unwrap();
    prime(&rows, &server, 0..40).await;
    origin.set_behaviour(Behaviour::Fail);
    sleep(millis(500)).await;
    origin.reset_counts();

    let began = Instant::now();
    while began.elapsed() < secs(10) {
        for answer in read_all(&rows, (0..1000).map(|reader| reader % 40)).await {
            let answer = answer.unwrap();
            assert!(answer.is_stale() && answer.value().is_some());
        }
        sleep(millis(200)).await;
    }
    // One call for each key until the breaker opens, three canaries, and then a probe and a canary every two
    // seconds.
    let most = 40 + 3 + 2 * (began.elapsed().as_secs() as usize / 2 + 1);
    assert!(origin.loads() <= most, "{} calls", origin.loads());
    for id in 0..40 {
        assert!(is_stored(&server, id).await);
    }

    origin.set_behaviour(Behaviour::Answer);
    eventually("fresh values return", PATIENCE, async || !is_stale(&rows, 0).await).await;
}

#[tokio::test]
async fn a_stale_value_serves_until_the_end_of_its_window() {
    let (rows, origin, clock) = stale_rows(|it| it).await;
    origin.set_behaviour(Behaviour::Fail);
    assert!(is_stale(&rows, 0).await);
    // The test clock also runs by itself, so the last look leaves a margin.
    clock.advance(WINDOW - secs(2));
    assert!(is_stale(&rows, 0).await);
    clock.advance(secs(2));
    assert_eq!(failure(&rows, 0).await, ErrorKind::Origin);
}

#[tokio::test]
async fn an_invalidated_or_cleared_value_is_never_served_as_stale() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..2));
    let clients = [connect(server.url()).await, connect(server.url()).await];
    let [here, there] = (clients.each_ref())
        .map(|it| rows(it, &origin).ttl(millis(200)).stale_if_error(WINDOW).build().unwrap());
    prime(&here, &server, 0..2).await;
    prime(&there, &server, 0..2).await;
    origin.set_behaviour(Behaviour::Fail);
    sleep(millis(200)).await;

    for id in 0..2 {
        eventually("both serve it stale", PATIENCE, async || {
            is_stale(&here, id).await && is_stale(&there, id).await
        })
        .await;
        if id == 0 { here.invalidate(&0).await } else { here.clear().await }.unwrap();
        assert_eq!(failure(&here, id).await, ErrorKind::Origin);
        eventually("it is heard", PATIENCE, async || clients[1].health().notices > id).await;
        assert_eq!(failure(&there, id).await, ErrorKind::Origin);
    }
}

#[tokio::test]
async fn a_value_invalidated_during_its_failing_load_is_not_served_as_stale() {
    let (rows, origin, _) = stale_rows(|it| it).await;
    origin.set_behaviour(Behaviour::Fail);
    let hold = origin.hold_next_load();
    let read = start_read(&rows, 0);
    hold.held().await;
    rows.invalidate(&0).await.unwrap();
    hold.release();
    assert_eq!(read.await.unwrap().unwrap_err().kind(), ErrorKind::Origin);
}

#[tokio::test]
async fn the_order_is_stale_value_then_fallback_then_error_and_a_fallback_is_not_cached() {
    let fallback = |id, error: Error| async move {
        (id < 3 && error.kind() == ErrorKind::Origin).then_some(Row { id, version: 0 })
    };
    let (rows, origin, _) = stale_rows(|it| it.fallback(fallback)).await;
    origin.set_behaviour(Behaviour::Fail);
    assert!(is_stale(&rows, 0).await);
    assert_eq!(version(&rows, 0).await, 1);
    assert_eq!((source(&rows, 2).await, version(&rows, 2).await), (Source::Fallback, 0));
    assert_eq!(failure(&rows, 3).await, ErrorKind::Origin);

    assert!(rows.peek(&2).await.unwrap().is_none());
    origin.set_behaviour(Behaviour::Answer);
    assert_eq!(version(&rows, 2).await, 1);
}

#[tokio::test]
async fn nothing_hides_an_error_that_is_not_an_origin_failure() {
    let fallback = |id, _| async move { Some(Row { id, version: 0 }) };
    let (rows, origin, _) =
        stale_rows(|it| it.fallback(fallback).is_origin_failure(|_| false)).await;
    origin.set_behaviour(Behaviour::Fail);
    assert_eq!(failure(&rows, 0).await, ErrorKind::Rejected);
    assert_eq!(failure(&rows, 2).await, ErrorKind::Rejected);
}

#[tokio::test]
async fn soft_timeout_returns_the_stale_value_and_lets_the_load_finish() {
    let (rows, origin, _) = stale_rows(|it| it.soft_timeout(millis(20))).await;
    origin.bump(0);
    let hold = origin.hold_next_load();
    assert!(timeout(PATIENCE / 2, is_stale(&rows, 0)).await.unwrap());

    hold.finish().await;
    eventually("the load is cached", PATIENCE, async || version(&rows, 0).await == 2).await;
    assert_eq!(origin.loads_of(0), 2);
}

#[tokio::test]
async fn a_reader_that_has_a_stale_value_does_not_queue() {
    let (rows, origin, _) = stale_rows(|it| it.max_concurrent_loads(1)).await;
    let hold = origin.hold_next_load();
    let _cold = start_read(&rows, 2);
    hold.held().await;
    assert!(timeout(PATIENCE / 2, is_stale(&rows, 0)).await.unwrap());
    assert_eq!(origin.loads_of(0), 1);
}
