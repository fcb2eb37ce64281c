//! The origin's circuit breaker.

use seawall::{Breaker, BreakerState, OriginGuard};
use seawall_tests::{Behaviour, OriginError};

use super::*;

async fn fail(rows: &Rows, ids: Range<u64>) {
    for id in ids {
        assert_eq!(failure(rows, id).await, ErrorKind::Origin);
    }
}

async fn half_open(client: &Client) {
    let due = async || state(client).breaker == BreakerState::HalfOpen;
    eventually("a probe is due", PATIENCE, due).await;
}

#[tokio::test]
async fn it_opens_once_keys_that_loaded_before_fail_too_and_absent_is_a_success() {
    let (client, origin) = (without_redis().await, Origin::with_rows(0..10));
    let rows = rows(&client, &origin).build().unwrap();
    for id in 0..20 {
        assert_eq!(rows.get(&id).await.unwrap().is_some(), id < 10);
    }
    origin.set_behaviour(Behaviour::Fail);
    fail(&rows, 20..39).await;
    assert_eq!(state(&client).breaker, BreakerState::Closed);

    fail(&rows, 39..40).await;
    let is_open = async || state(&client).breaker == BreakerState::Open;
    eventually("three canaries have failed", PATIENCE, is_open).await;
    assert_eq!(failure(&rows, 40).await, ErrorKind::BreakerOpen);
    assert!(!client.health().is_healthy());
    assert_eq!((version(&rows, 0).await, origin.loads()), (1, 43));
}

#[tokio::test]
async fn one_probe_goes_through_and_closes_it_even_if_its_caller_is_dropped() {
    let (client, origin) = (without_redis().await, Origin::with_rows(0..100));
    let breaker = Breaker::default().min_calls(4).open_for(millis(50));
    let rows = rows(&client, &origin).breaker(breaker).build().unwrap();
    origin.set_behaviour(Behaviour::Fail);
    fail(&rows, 0..6).await;
    origin.set_behaviour(Behaviour::Answer);
    half_open(&client).await;

    let hold = origin.hold_next_load();
    let probe = start_read(&rows, 6);
    hold.held().await;
    for answer in read_all(&rows, 7..100).await {
        assert_eq!(answer.unwrap_err().kind(), ErrorKind::BreakerOpen);
    }
    assert_eq!(origin.loads(), 7);

    probe.abort();
    assert!(probe.await.unwrap_err().is_cancelled());
    hold.release();
    healthy(&client).await;
    assert_eq!(source(&rows, 5).await, Source::Origin);
}

#[tokio::test]
async fn a_probe_that_never_returns_is_followed_by_another() {
    let (client, origin) = (without_redis().await, Origin::with_rows(0..3));
    let breaker = Breaker::default().min_calls(1).open_for(millis(50));
    let rows = rows(&client, &origin).breaker(breaker).load_timeout(millis(500)).build().unwrap();
    (0..2).for_each(|id| origin.set_behaviour_of(id, Behaviour::Hang));
    assert_eq!(failure(&rows, 0).await, ErrorKind::LoadTimeout);

    half_open(&client).await;
    assert_eq!(failure(&rows, 1).await, ErrorKind::LoadTimeout);
    half_open(&client).await;
    version(&rows, 2).await;
    assert_eq!((state(&client).breaker, origin.in_flight()), (BreakerState::Closed, 0));
}

#[tokio::test]
async fn one_bad_row_that_is_retried_does_not_open_it() {
    let (client, origin) = (without_redis().await, Origin::with_rows(0..2));
    let rows = rows(&client, &origin).build().unwrap();
    origin.set_behaviour_of(0, Behaviour::Fail);
    for _ in 0..100 {
        fail(&rows, 0..1).await;
    }
    assert!(origin.loads() < 50 && version(&rows, 1).await == 1);
}

#[tokio::test]
async fn errors_that_are_not_origin_failures_do_not_open_it() {
    let (client, origin) = (without_redis().await, Origin::new());
    let rows = rows(&client, &origin).is_origin_failure(|it| !it.is::<OriginError>());
    let rows = rows.build().unwrap();
    origin.set_behaviour(Behaviour::Fail);
    for id in 0..100 {
        let error = rows.get(&id).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Rejected);
        assert!(error.downcast_ref::<OriginError>().is_some());
    }
}

#[tokio::test]
async fn origin_errors_leave_redis_in_use() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let client = connect(server.url()).await;
    let breaker = Breaker::default().open_for(secs(60));
    let rows = rows(&client, &origin).breaker(breaker).l1_capacity(0).build().unwrap();
    prime(&rows, &server, 0..1).await;
    origin.set_behaviour(Behaviour::Fail);
    read_all(&rows, 1..100).await;

    assert_eq!(state(&client).breaker, BreakerState::Open);
    assert!(client.health().nodes[0].reachable);
    assert_eq!(source(&rows, 0).await, Source::L2);
}

#[tokio::test]
async fn a_probe_may_read_through_the_same_guard() {
    let (client, origin) = (without_redis().await, Origin::with_rows(0..2));
    let breaker = Breaker::default().min_calls(1).open_for(millis(50));
    let guard = OriginGuard::builder().breaker(breaker).build().unwrap();
    let inner = rows(&client, &origin).guard(&guard).build().unwrap();
    let outer = client.keyspace("outer").guard(&guard).loader(move |id: u64| {
        let inner = inner.clone();
        async move { inner.get(&id).await.map(|row| row.as_deref().copied()) }
    });
    let outer = outer.build().unwrap();
    origin.set_behaviour(Behaviour::Fail);
    fail(&outer, 2..3).await;
    origin.set_behaviour(Behaviour::Answer);

    half_open(&client).await;
    assert_eq!((version(&outer, 1).await, state(&client).breaker), (1, BreakerState::Closed));
}
