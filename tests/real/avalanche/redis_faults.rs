//! Redis is frozen, dead, slow, empty, full or not there yet.

use std::time::Instant;

use seawall::{BreakerState, Delivery};
use seawall_tests::{Link, ReservedAddress};
use tokio::time::{sleep, timeout};

use super::*;

#[tokio::test]
async fn at_most_three_reads_in_a_row_wait_for_a_frozen_redis_and_each_for_one_timeout() {
    let (server, origin, limit) = (Server::start().await, Origin::with_rows(0..100), secs(1));
    let client = attached(patient(server.url()).command_timeout(limit)).await;
    let rows = rows(&client, &origin).build().unwrap();
    prime(&rows, &server, 0..1).await;

    server.freeze();
    let mut waits = Vec::new();
    for id in 1..100 {
        let began = Instant::now();
        assert_eq!(source(&rows, id).await, Source::Origin);
        waits.push(began.elapsed());
    }
    waits.retain(|wait| *wait > limit / 2);
    assert!((1..=3).contains(&waits.len()), "{waits:?}");
    assert!(waits.iter().all(|wait| *wait < limit * 7 / 4), "{waits:?}");
    assert_eq!(source(&rows, 0).await, Source::L1);
    assert_eq!(state(&client).breaker, BreakerState::Closed);

    server.thaw();
    healthy(&client).await;
}

#[tokio::test]
async fn no_read_fails_or_waits_for_a_dead_redis() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..100));
    let client = connect(server.url()).await;
    let rows = rows(&client, &origin).build().unwrap();
    prime(&rows, &server, 0..1).await;

    server.kill();
    let reads = async {
        for id in 1..100 {
            assert_eq!(source(&rows, id).await, Source::Origin);
        }
    };
    timeout(secs(4), reads).await.expect("all of them take less than one command timeout");
    assert_eq!(source(&rows, 0).await, Source::L1);
    assert_eq!(state(&client).breaker, BreakerState::Closed);
}

#[tokio::test]
async fn five_milliseconds_of_latency_trip_nothing() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..10));
    let link = Link::start(&server).await;
    let client = attached(Client::builder("shop").redis(link.url())).await;
    let rows = rows(&client, &origin).l1_capacity(0).build().unwrap();
    prime(&rows, &server, 0..10).await;

    link.set_latency(millis(5));
    link.reset_traffic();
    for id in 0..200 {
        version(&rows, id % 10).await;
    }
    let health = client.health();
    assert!(health.is_healthy() && health.nodes[0].round_trip >= Some(millis(5)), "{health:?}");
    assert_eq!((origin.loads(), link.traffic().connections), (10, 0));
}

#[tokio::test]
async fn health_follows_real_round_trips() {
    let server = Server::start().await;
    let link = Link::start(&server).await;
    let client = attached(Client::builder("shop").redis(link.url())).await;
    assert_eq!(client.health().nodes[0].address, link.address().to_string());

    // The sockets stay open and nobody reads, so only a heartbeat can tell.
    link.black_hole();
    disconnected(&client).await;
    assert_eq!(client.invalidate_tag("sale").await.unwrap(), Delivery::Queued);
    let health = client.health();
    assert!(!health.is_healthy() && health.nodes[0].problem.is_some());
    assert_eq!((health.nodes[0].round_trip, health.queued_writes), (None, 1));

    link.restore();
    healthy(&client).await;
}

/// Starts 1,000 cold reads under a limit of 10, and strikes while they wait for the guard.
async fn cold_reads_survive(strike: impl AsyncFn(&Server), mend: impl AsyncFn(&Server)) {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..1000));
    let client = connect(server.url()).await;
    let rows = rows(&client, &origin).max_concurrent_loads(10).l1_capacity(0).build().unwrap();
    origin.set_latency(millis(2));
    let holds: Vec<_> = (0..10).map(|_| origin.hold_next_load()).collect();
    let fault = async {
        eventually("the rest queue", PATIENCE, async || state(&client).waiting_loads == 990).await;
        strike(&server).await;
        drop(holds);
    };
    let (answers, ()) = tokio::join!(read_all(&rows, 0..1000), fault);
    for (id, answer) in (0..).zip(answers) {
        assert_eq!(answer.unwrap().value().unwrap().id, id);
    }

    mend(&server).await;
    eventually("every read is a hit", PATIENCE, async || {
        let answers = read_all(&rows, 0..1000).await;
        answers.into_iter().all(|answer| answer.unwrap().source() == Source::L2)
    })
    .await;
    assert_eq!(origin.peak_concurrency(), 10);
}

#[tokio::test]
async fn the_origin_stays_within_its_limit_when_redis_is_killed() {
    cold_reads_survive(async |server| server.kill(), async |server| server.restart().await).await;
}

#[tokio::test]
async fn the_origin_stays_within_its_limit_when_redis_is_flushed() {
    cold_reads_survive(async |server| drop(server.command(["FLUSHALL"]).await), async |_| ()).await;
}

#[tokio::test]
async fn l1_serves_through_an_outage_until_l1_ttl() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let client = connect(server.url()).await;
    let rows = rows(&client, &origin).l1_ttl(secs(2)).build().unwrap();
    let began = Instant::now();
    prime(&rows, &server, 0..1).await;
    server.kill();
    origin.bump(0);
    disconnected(&client).await;

    eventually("L1 lets go", secs(3), async || version(&rows, 0).await == 2).await;
    assert!(began.elapsed() >= millis(1990));
}

#[tokio::test]
async fn after_an_empty_restart_a_reader_with_an_unverified_entry_does_not_queue() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..30));
    let client = connect(server.url()).await;
    let rows = rows(&client, &origin).max_concurrent_loads(1).build().unwrap();
    prime(&rows, &server, 0..20).await;
    server.kill();
    disconnected(&client).await;
    server.restart().await;
    healthy(&client).await;

    let hold = origin.hold_next_load_of(29);
    let cold = start_read(&rows, 29);
    hold.held().await;
    for answer in timeout(PATIENCE / 2, read_all(&rows, 0..20)).await.unwrap() {
        assert_eq!(answer.unwrap().source(), Source::L1);
    }
    assert_eq!((origin.loads(), state(&client).waiting_loads), (21, 0));

    hold.release();
    cold.await.unwrap().unwrap();
    origin.bump(0);
    eventually("the entry is replaced", PATIENCE, async || version(&rows, 0).await == 2).await;
    assert_eq!(origin.peak_concurrency(), 1);
}

#[tokio::test]
async fn a_client_starts_without_redis_and_attaches_within_two_seconds() {
    let (address, origin) = (ReservedAddress::new(), Origin::with_rows(0..3));
    let client = patient(address.url()).build().await.unwrap();
    let rows = rows(&client, &origin).build().unwrap();
    assert_eq!(source(&rows, 0).await, Source::Origin);
    assert!(!client.health().is_healthy());

    let server = Server::builder().at(address).start().await;
    eventually("it attaches", secs(2), async || client.health().is_healthy()).await;
    prime(&rows, &server, 1..2).await;

    // Long enough for every backoff to reach its ceiling.
    server.kill();
    sleep(secs(5)).await;
    server.restart().await;
    eventually("it attaches again", secs(2), async || client.health().nodes[0].reachable).await;
    healthy(&client).await;
    prime(&rows, &server, 2..3).await;
    origin.bump(2);
    connect(server.url()).await.invalidator("row").invalidate(&2).await.unwrap();
    eventually("the bus works", secs(2), async || version(&rows, 2).await == 2).await;
}

#[tokio::test]
async fn a_redis_that_is_out_of_memory_fails_no_read_and_still_takes_invalidations() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..50));
    let client = connect(server.url()).await;
    let rows = rows(&client, &origin).l1_capacity(0).build().unwrap();
    prime(&rows, &server, 0..3).await;
    server.command(["CONFIG", "SET", "maxmemory-policy", "noeviction"]).await;
    server.command(["CONFIG", "SET", "maxmemory", "1"]).await;

    for id in 10..50 {
        assert_eq!(source(&rows, id).await, Source::Origin);
    }
    assert!(!is_stored(&server, 10).await);
    assert_eq!(source(&rows, 0).await, Source::L2);
    origin.bump(0);
    assert_eq!(rows.invalidate(&0).await.unwrap(), Delivery::Confirmed);
    assert_eq!(rows.set(&1, origin.bump(1)).await.unwrap(), Delivery::Confirmed);
    assert_eq!((version(&rows, 0).await, version(&rows, 1).await), (2, 2));
    origin.bump(2);
    assert_eq!(rows.clear().await.unwrap(), Delivery::Confirmed);
    assert_eq!(version(&rows, 2).await, 2);
    assert!(client.health().is_healthy());

    server.command(["CONFIG", "SET", "maxmemory", "0"]).await;
    prime(&rows, &server, 3..4).await;
}

#[tokio::test]
async fn a_read_after_an_outage_does_not_trust_a_load_from_within_it() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let link = Link::start(&server).await;
    let client = connect(link.url()).await;
    let rows = rows(&client, &origin).build().unwrap();
    link.cut();
    disconnected(&client).await;
    let hold = origin.hold_next_load();
    let _early = start_read(&rows, 0);
    hold.held().await;

    origin.bump(0);
    connect(server.url()).await.invalidator("row").invalidate(&0).await.unwrap();
    link.restore();
    healthy(&client).await;
    let (late, ()) = tokio::join!(biased; version(&rows, 0), async { hold.release() });
    assert_eq!(late, 2);
}

#[tokio::test]
async fn a_commit_that_is_delayed_does_not_make_its_value_younger() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..2));
    let link = Link::start(&server).await;
    let clients = [connect(link.url()).await, connect(server.url()).await];
    let [slow, other] = (clients.each_ref())
        .map(|it| rows(it, &origin).ttl(millis(500)).stale_while_revalidate(secs(60)));
    let (slow, other) = (slow.build().unwrap(), other.build().unwrap());
    prime(&slow, &server, 1..2).await;
    let commit = link.hold_request("store");
    version(&slow, 0).await;
    commit.held().await;
    sleep(millis(550)).await;
    commit.finish().await;
    assert!(other.peek(&0).await.unwrap().expect("the lease still stood").is_stale());
}
