//! Pinned keys.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use seawall::{ErrorKind, Source};
use seawall_tests::{Behaviour, Link, Origin, Server, eventually};
use tokio::time::sleep;

use crate::breakdown::{
    PATIENCE, Rows, SECOND, connect, fresh_version, on_a_test_clock, rows, version,
};

async fn becomes(rows: &Rows, id: u64, wanted: u64) {
    let loaded = async || fresh_version(rows, id).await == Some(wanted);
    eventually("the pin is loaded", PATIENCE, loaded).await;
}

#[tokio::test]
async fn a_pin_never_expires_while_an_unread_key_causes_no_load() {
    let ((client, clock), origin) = (on_a_test_clock().await, Origin::with_rows(1..=3));
    let rows = rows(&client, &origin).ttl(SECOND * 1000).refresh_ahead(0.0).build().unwrap();
    rows.pin(&1).unwrap();
    rows.pin(&2).unwrap();
    rows.get(&3).await.unwrap();
    becomes(&rows, 1, 1).await;
    becomes(&rows, 2, 1).await;
    rows.unpin(&2);

    for _ in 0..12 {
        let next = origin.bump(1).version;
        clock.advance(SECOND * 850);
        assert!(fresh_version(&rows, 1).await.is_some());
        becomes(&rows, 1, next).await;
    }
    assert_eq!([1, 2, 3].map(|id| origin.loads_of(id)), [13, 1, 1]);
    assert_eq!(rows.lookup(&1).await.unwrap().source(), Source::L1);
}

#[tokio::test]
async fn a_fleet_keeps_a_pin_fresh_for_ten_lifetimes_with_one_load_each() {
    let (server, origin, ttl) = (Server::start().await, Origin::with_rows([1]), SECOND / 3);
    let instance = async || rows(&connect(&server.url()).await, &origin).ttl(ttl).build().unwrap();
    let (fleet, witness) = (join_all((0..3).map(|_| instance())).await, instance().await);
    let began = Instant::now();
    fleet.iter().for_each(|rows| rows.pin(&1).unwrap());

    sleep(ttl * 10).await;
    becomes(&witness, 1, origin.bump(1).version).await;
    // A loader that a busy machine makes slow is started after half a lifetime at the earliest.
    let (loads, most) = (origin.loads(), began.elapsed().div_duration_f64(ttl / 2) + 1.0);
    assert!(loads >= 5 && loads as f64 <= most, "{loads} loads, and at most {most} are due");
    assert!(fleet.iter().all(|rows| rows.stats().reads.total() == 0));
}

#[tokio::test]
async fn a_pin_is_loaded_again_after_an_invalidation_a_clear_and_a_flush() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let pinned = rows(&connect(&server.url()).await, &origin).build().unwrap();
    let other = rows(&connect(&server.url()).await, &origin).l1_capacity(0).build().unwrap();
    let first = origin.hold_next_load();
    pinned.pin(&1).unwrap();
    first.held().await;

    origin.bump(1);
    other.invalidate(&1).await.unwrap();
    first.release();
    becomes(&other, 1, 2).await;

    origin.bump(1);
    pinned.invalidate(&1).await.unwrap();
    becomes(&other, 1, 3).await;

    origin.bump(1);
    other.clear().await.unwrap();
    becomes(&other, 1, 4).await;

    origin.bump(1);
    server.command(["FLUSHALL"]).await;
    becomes(&other, 1, 5).await;
    becomes(&pinned, 1, 5).await;
}

/// Without L1 such a key always has a read's flight, which the pin's scheduler can only join.
#[tokio::test]
async fn a_pin_that_is_read_without_pause_is_renewed_ahead_even_without_refresh_ahead() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let link = Link::start(&server).await;
    let rows = rows(&connect(&link.url()).await, &origin).ttl(SECOND * 2).refresh_ahead(0.0);
    let rows = rows.l1_capacity(0).build().unwrap();
    rows.set(&1, origin.row(1).unwrap()).await.unwrap();
    link.set_latency(Duration::from_millis(20));
    rows.pin(&1).unwrap();

    // A busy machine can sleep through the end of one life, but not of three.
    while rows.stats().background_loads == 0 {
        assert_eq!(version(&rows, 1).await, Some(1));
        assert!(rows.stats().reads.origin < 3, "the pinned key keeps expiring");
    }
}

#[tokio::test]
async fn a_pin_that_cannot_be_renewed_does_not_keep_redis_busy() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let rows = rows(&connect(&server.url()).await, &origin).ttl(SECOND / 10);
    let rows = rows.stale_while_revalidate(Duration::MAX).build().unwrap();
    rows.set(&1, origin.bump(1)).await.unwrap();
    origin.set_behaviour(Behaviour::Fail);
    rows.pin(&1).unwrap();
    // Reads fail their refreshes too, so the key backs off for longer than the pin's own pause.
    let backed_off = async || rows.get(&1).await.is_ok() && rows.stats().failed_loads >= 5;
    eventually("the key backs off", PATIENCE, backed_off).await;

    let began = Instant::now();
    server.reset_command_counts().await;
    sleep(SECOND * 2).await;
    let looks = server.command_count("get").await;
    assert!(looks <= 3 * began.elapsed().as_secs(), "{looks} looks");
    origin.set_behaviour(Behaviour::Answer);
    becomes(&rows, 1, origin.bump(1).version).await;
}

#[tokio::test]
async fn a_pin_is_refused_without_a_loader_for_a_bad_key_and_past_the_limit() {
    let ((client, _), origin) = (on_a_test_clock().await, Origin::new());
    let unloaded: Rows = client.keyspace("unloaded").build().unwrap();
    assert!(unloaded.pin(&1).unwrap_err().to_string().contains("`loader`"));

    let rows = rows(&client, &origin).validate(|id| *id > 0).build().unwrap();
    assert_eq!(rows.pin(&0).unwrap_err().kind(), ErrorKind::InvalidKey);
    (1..=10_000).for_each(|id| rows.pin(&id).unwrap());
    assert!(rows.pin(&10_001).unwrap_err().to_string().contains("10,000"));
    rows.pin(&1).unwrap();
    rows.unpin(&1);
    rows.pin(&10_001).unwrap();
}
