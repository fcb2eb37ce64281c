//! `Mode::Shadow`.

use std::collections::HashMap;
use std::convert::Infallible;

use futures_util::future::join_all;
use futures_util::stream;
use seawall::{ErrorKind, Mode, ShadowReads, Source};
use seawall_sim::{Simulation, Topology};
use seawall_tests::{Behaviour, Origin, Row};
use tokio::time::sleep;

use crate::service::{Rows, TOPOLOGIES, millis, rows, secs, version};

fn counts(rows: &Rows) -> [u64; 3] {
    let ShadowReads { hits, misses, mismatches, .. } = rows.stats().shadow;
    [hits, misses, mismatches]
}

#[test]
fn each_read_is_one_load_and_the_cache_is_warm_when_it_takes_over() {
    for topology in TOPOLOGIES {
        Simulation::run(1, topology, async |sim| {
            let origin = Origin::with_rows(0..10);
            let start = async || rows(&sim.client().await, "user", &origin).mode(Mode::Shadow);
            let (first, second) = (start().await.build().unwrap(), start().await.build().unwrap());
            for id in (0..10).cycle().take(40) {
                assert_eq!(first.lookup(&id).await.unwrap().source(), Source::Origin);
                sleep(millis(10)).await;
            }
            second.get_many(&Vec::from_iter(0..10)).await;
            assert_eq!((counts(&first), counts(&second)), ([30, 10, 0], [10, 0, 0]));
            assert_eq!((origin.loads(), first.stats().shadow.hit_ratio()), (50, Some(0.75)));

            origin.bump(1);
            assert_eq!((version(&first, 1).await, counts(&first)), (2, [31, 10, 1]));
            sleep(secs(5)).await;
            assert_eq!(first.stats().verified.stale, 1);
            first.set_mode(Mode::Normal);
            assert_eq!(first.lookup(&2).await.unwrap().source(), Source::L1);
            assert_eq!(version(&first, 1).await, 2);
        });
    }
}

#[test]
fn no_read_gets_an_older_answer_than_the_origin_would_give() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let users = rows(&sim.client().await, "user", &origin).mode(Mode::Shadow);
        let users = users.ttl(secs(2)).stale_if_error(secs(60)).bloom(100, 0.001).build().unwrap();
        users.rebuild_bloom(|| stream::iter([Ok::<_, Infallible>(1)])).await.unwrap();
        origin.set_latency(millis(100));
        let read_own_write = async |pause: u64| {
            sleep(millis(pause * 30)).await;
            let written = origin.bump(1).version;
            assert!(version(&users, 1).await >= written);
        };
        join_all((0..100).map(read_own_write)).await;

        origin.put(7, 1);
        assert_eq!((version(&users, 7).await, users.stats().filter_misses), (1, 1));
        assert!(users.peek(&1).await.unwrap().is_none());
        origin.set_behaviour(Behaviour::Fail);
        assert_eq!(users.get(&1).await.unwrap_err().kind(), ErrorKind::Origin);
    });
}

#[test]
fn reads_that_bring_their_loaders_find_a_stale_entry_too() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let users =
            sim.client().await.keyspace::<u64, Row>("user").mode(Mode::Shadow).build().unwrap();
        for second in 0..8 {
            let loader = origin.loader();
            assert_eq!(
                users.get_with(&1, move || loader(1)).await.unwrap().map(|it| *it),
                origin.row(1)
            );
            origin.put(1, 2);
            sleep(millis(900 + second)).await;
        }
        assert_eq!(users.stats().verified.stale, 1);
    });
}

#[test]
fn the_order_of_a_map_is_no_mismatch() {
    Simulation::run(1, Topology::Single, async |sim| {
        let map = |_: u8| async {
            Ok::<_, Infallible>(Some(HashMap::<u8, u8>::from_iter((0..9).zip(3..))))
        };
        let maps =
            sim.client().await.keyspace("map").loader(map).mode(Mode::Shadow).build().unwrap();
        for _ in 0..10 {
            maps.get(&1).await.unwrap();
            sleep(millis(10)).await;
        }
        assert_eq!((maps.stats().shadow.hits, maps.stats().shadow.mismatches), (9, 0));
    });
}

#[test]
fn reads_of_a_cold_key_share_a_load_that_waits_for_the_guard() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows(0..2));
        let rows = rows(&client, "user", &origin).mode(Mode::Shadow).max_concurrent_loads(1);
        let rows = rows.build().unwrap();
        origin.set_latency(secs(1));
        let later = (1..=20).map(async |turn| {
            sleep(millis(20 * turn)).await;
            version(&rows, 1).await
        });
        tokio::join!(biased; version(&rows, 0), join_all(later));
        assert_eq!(origin.loads_of(1), 1);
    });
}
