//! Logical expiry and renewal ahead of expiry.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use seawall::Source;
use seawall_tests::{Behaviour, Origin, Row, Server, eventually};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::breakdown::{
    Builder, PATIENCE, Rows, SECOND, connect, fresh_version, on_a_test_clock, rows, version,
};

const SHORT: Duration = Duration::from_millis(300);

/// An instance that reads key 1 on every tick of the timer.
struct Reader {
    rows: Rows,
    reads: Arc<AtomicU64>,
    latest: Arc<AtomicU64>,
    _task: AbortOnDropHandle<()>,
}

impl Reader {
    async fn start(server: &Server, origin: &Origin, policy: fn(Builder) -> Builder) -> Self {
        let rows = policy(rows(&connect(&server.url()).await, origin)).build().unwrap();
        let [reads, latest] = [(); 2].map(|()| Arc::new(AtomicU64::new(0)));
        rows.get(&1).await.unwrap();
        let (own, count, seen) = (rows.clone(), reads.clone(), latest.clone());
        let task = tokio::spawn(async move {
            loop {
                seen.store(version(&own, 1).await.unwrap(), SeqCst);
                count.fetch_add(1, SeqCst);
                sleep(Duration::from_millis(1)).await;
            }
        });
        Self { rows, reads, latest, _task: AbortOnDropHandle::new(task) }
    }

    async fn reads_on(&self) {
        let enough = self.reads.load(SeqCst) + 3;
        eventually("reads go on", PATIENCE, async || self.reads.load(SeqCst) >= enough).await;
    }

    async fn sees(&self, version: u64) {
        let seen = async || self.latest.load(SeqCst) >= version;
        eventually("the value advances", PATIENCE, seen).await;
    }
}

fn logical_expiry(rows: Builder) -> Builder {
    rows.ttl(SHORT).refresh_ahead(0.0).stale_while_revalidate(Duration::MAX)
}

/// Holds each load until every instance has finished more reads, which a waiting read would not.
async fn nobody_waits(policy: fn(Builder) -> Builder, loads_every: Duration) {
    const LIFETIMES: u32 = 12;
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let fleet = join_all((0..4).map(|_| Reader::start(&server, &origin, policy))).await;
    let mut hold = origin.hold_next_load();
    hold.held().await;
    let waits = || {
        let stats = fleet.iter().map(|reader| reader.rows.stats());
        Vec::from_iter(
            stats.map(|stats| (stats.reads.origin, stats.loads - stats.background_loads)),
        )
    };
    let (first_waits, began) = (waits(), Instant::now());
    origin.reset_counts();

    for _ in 0..LIFETIMES {
        join_all(fleet.iter().map(Reader::reads_on)).await;
        origin.bump(1);
        hold = origin.hold_next_load();
        hold.held().await;
    }

    let lifetimes = began.elapsed().div_duration_f64(loads_every);
    assert!(lifetimes > f64::from(LIFETIMES - 1), "{LIFETIMES} loads in {lifetimes} lifetimes");
    assert_eq!((origin.loads(), origin.peak_concurrency()), (LIFETIMES as usize, 1));
    assert_eq!(waits(), first_waits);
    join_all(fleet.iter().map(|reader| reader.sees(LIFETIMES.into()))).await;
}

#[tokio::test]
async fn under_logical_expiry_nobody_waits_and_the_fleet_loads_once_a_lifetime() {
    nobody_waits(logical_expiry, SHORT).await;
}

/// A share of 0.6 leaves a busy machine over a second for each renewal.
#[tokio::test]
async fn under_refresh_ahead_nobody_waits_and_the_fleet_loads_once_a_lifetime() {
    nobody_waits(|rows| rows.ttl(SECOND * 2).refresh_ahead(0.6), Duration::from_millis(800)).await;
}

#[tokio::test]
async fn a_loader_slower_than_the_ttl_still_advances_the_value() {
    let advances = async |policy: fn(Builder) -> Builder| {
        let (server, origin) = (Server::start().await, Origin::with_rows([1]));
        origin.set_latency(SHORT * 3 / 2);
        let fleet = join_all((0..4).map(|_| Reader::start(&server, &origin, policy))).await;
        for _ in 0..2 {
            let version = origin.bump(1).version;
            join_all(fleet.iter().map(|reader| reader.sees(version))).await;
        }
        assert_eq!(origin.peak_concurrency(), 1);
    };
    tokio::join!(advances(logical_expiry), advances(|rows| rows.ttl(SHORT)));
}

#[tokio::test]
async fn an_endless_stale_window_leaves_no_expiry_in_redis() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1, 2]));
    for (id, window) in [(1, Duration::MAX), (2, SECOND * 600)] {
        let rows = rows(&connect(&server.url()).await, &origin).ttl(SECOND * 60);
        let rows = rows.stale_while_revalidate(window).build().unwrap();
        rows.set(&id, origin.bump(id)).await.unwrap();
    }
    assert_eq!(server.command(["TTL", "shop:row:1"]).await.integer(), -1);
    assert!((601..=660).contains(&server.command(["TTL", "shop:row:2"]).await.integer()));
}

#[tokio::test]
async fn a_value_is_served_stale_inside_its_window_and_not_after() {
    let ((client, clock), origin) = (on_a_test_clock().await, Origin::with_rows([1, 2]));
    let rows = rows(&client, &origin).ttl(SECOND * 1000).stale_while_revalidate(SECOND * 1000);
    let rows = rows.build().unwrap();
    rows.get_many(&[1, 2]).await;
    origin.bump(1);
    origin.bump(2);

    clock.advance(SECOND * 1500);
    let found = rows.lookup(&1).await.unwrap();
    assert_eq!((found.value().unwrap().version, found.is_stale()), (1, true));
    eventually("it is renewed", PATIENCE, async || fresh_version(&rows, 1).await == Some(2)).await;

    clock.advance(SECOND * 501);
    assert_eq!(version(&rows, 2).await, Some(2));
}

#[tokio::test]
async fn a_read_renews_in_the_last_fifth_of_a_life_and_earlier_for_a_slow_loader() {
    let ((client, clock), origin) = (on_a_test_clock().await, Origin::with_rows([1, 2]));
    let rows = rows(&client, &origin).ttl(SECOND * 1000).build().unwrap();
    rows.get(&1).await.unwrap();
    origin.bump(1);
    clock.advance(SECOND * 750);
    assert_eq!(version(&rows, 1).await, Some(1));
    // A renewal would have begun before this load.
    rows.get(&2).await.unwrap();
    assert_eq!(origin.loads_of(1), 1);
    clock.advance(SECOND * 51);
    assert_eq!(version(&rows, 1).await, Some(1));
    eventually("it is renewed", PATIENCE, async || fresh_version(&rows, 1).await == Some(2)).await;

    // With a share this small, only the loader's own time can make a value due 1.9 s early.
    let slow = client.keyspace("slow").loader(origin.loader()).jitter(0.0);
    let slow: Rows = slow.ttl(SECOND * 1000).refresh_ahead(1e-6).build().unwrap();
    origin.set_latency(SECOND);
    slow.get(&2).await.unwrap();
    clock.advance(Duration::from_millis(998_100));
    assert_eq!(slow.lookup(&2).await.unwrap().source(), Source::L1);
    eventually("it is renewed", PATIENCE, async || slow.stats().background_loads == 1).await;
}

#[tokio::test]
async fn a_refresh_takes_the_value_that_another_instance_has_renewed() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    // The first value is due at once, and its successor lasts.
    let ttl_for = |_: &u64, row: &Row| if row.version == 1 { SHORT } else { PATIENCE };
    let instance = async || {
        let rows = logical_expiry(rows(&connect(&server.url()).await, &origin));
        rows.ttl_for(ttl_for).build().unwrap()
    };
    let (first, second) = (instance().await, instance().await);
    first.set(&1, origin.row(1).unwrap()).await.unwrap();
    origin.bump(1);
    assert_eq!(version(&second, 1).await, Some(1));

    for rows in [&first, &second] {
        eventually("it is renewed", PATIENCE, async || version(rows, 1).await == Some(2)).await;
    }
    assert_eq!(origin.loads(), 1);
}

#[tokio::test]
async fn a_failed_refresh_keeps_the_value_and_backs_off() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let reader = Reader::start(&server, &origin, logical_expiry).await;
    let began = Instant::now();
    origin.set_behaviour(Behaviour::Fail);
    let failed = async || reader.rows.stats().failed_loads >= 5;
    eventually("five refreshes fail", PATIENCE, failed).await;
    // The four pauses are 100, 200, 400 and 800 ms, each less a quarter at most.
    assert!(began.elapsed() > Duration::from_millis(1125));
    reader.reads_on().await;
    assert_eq!(reader.rows.stats().reads.error, 0);

    origin.bump(1);
    origin.set_behaviour(Behaviour::Answer);
    reader.sees(2).await;
}

#[tokio::test]
async fn a_refresh_that_is_running_at_an_invalidation_brings_nothing_back() {
    for by_itself in [true, false] {
        let (server, origin) = (Server::start().await, Origin::with_rows([1]));
        let reader = Reader::start(&server, &origin, logical_expiry).await;
        let other = logical_expiry(rows(&connect(&server.url()).await, &origin)).build().unwrap();
        let refresh = origin.hold_next_load();
        refresh.held().await;
        let rows = reader.rows.clone();
        drop(reader);

        origin.bump(1);
        if by_itself { &rows } else { &other }.invalidate(&1).await.unwrap();
        refresh.finish().await;
        let refused = async || rows.stats().refused_commits == 1;
        eventually("the refresh's commit is refused", PATIENCE, refused).await;
        let gone = async || rows.peek(&1).await.unwrap().is_none();
        eventually("the notice arrives", PATIENCE, gone).await;
        assert_eq!((version(&rows, 1).await, version(&other, 1).await), (Some(2), Some(2)));
    }
}

#[tokio::test]
async fn an_invalidated_value_is_not_served_stale_even_if_its_load_fails() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let clients = [connect(&server.url()).await, connect(&server.url()).await];
    let fleet = clients.each_ref().map(|it| logical_expiry(rows(it, &origin)).build().unwrap());
    join_all(fleet.iter().map(|rows| version(rows, 1))).await;
    origin.set_behaviour(Behaviour::Fail);
    sleep(SHORT).await;
    for rows in &fleet {
        assert!(rows.lookup(&1).await.unwrap().is_stale());
    }

    fleet[0].invalidate(&1).await.unwrap();
    assert!(fleet[0].get(&1).await.is_err());
    eventually("the notice arrives", PATIENCE, async || clients[1].health().notices == 1).await;
    assert!(fleet[1].get(&1).await.is_err());
}

#[tokio::test]
async fn a_refresh_that_finds_the_row_gone_makes_the_entry_absent() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let instance = async || {
        let rows = logical_expiry(rows(&connect(&server.url()).await, &origin));
        rows.ttl(PATIENCE * 2).ttl_for(|_, _| SHORT)
    };
    let (first, second) = (instance().await.build().unwrap(), instance().await.build().unwrap());
    assert_eq!((version(&first, 1).await, version(&second, 1).await), (Some(1), Some(1)));
    origin.remove(1);
    for rows in [&first, &second] {
        eventually("the row is absent", PATIENCE, async || version(rows, 1).await.is_none()).await;
    }
    let stats = [first.stats(), second.stats()];
    assert_eq!(stats.each_ref().map(|stats| stats.absent_loads), [1, 0]);
    assert_eq!(stats[0].loads - stats[0].background_loads, 1);
}
