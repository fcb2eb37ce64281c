//! A caller that holds what another's load is waiting for.

use std::sync::Arc;

use futures_util::future::join_all;
use seawall_sim::{Simulation, Topology};
use seawall_tests::{Behaviour, Origin, Row};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::service::{millis, secs};

#[test]
fn transactions_that_hold_the_whole_pool_get_a_row_whose_load_waits_for_a_connection() {
    for other_is_scoped in [false, true] {
        Simulation::run(1, Topology::Single, async |sim| {
            let (origin, pool) = (Origin::with_rows([1]), Arc::new(Semaphore::new(2)));
            origin.set_latency(millis(10));
            let (own_origin, own_pool) = (origin.clone(), Arc::clone(&pool));
            let load = move |id| {
                let (origin, pool) = (own_origin.clone(), Arc::clone(&own_pool));
                async move {
                    let _connection = pool.acquire().await;
                    origin.load(id).await
                }
            };
            let rows = sim.client().await.keyspace("row").loader(load.clone()).build().unwrap();
            let transaction = async || {
                let (_connection, began) = (pool.acquire().await, Instant::now());
                sleep(millis(50)).await;
                assert_eq!(
                    rows.get_scoped(&1, || origin.load(1)).await.unwrap().as_deref().copied(),
                    origin.row(1)
                );
                began.elapsed()
            };
            let other = async {
                if other_is_scoped {
                    rows.get_scoped(&1, || load(1)).await
                } else {
                    rows.get(&1).await
                }
            };
            let (first, second, other) = tokio::join!(biased; transaction(), transaction(), other);
            assert!(first.max(second) < secs(1) && other.is_ok(), "{first:?}, {second:?}");
            sleep(millis(50)).await;
            assert_eq!((origin.loads(), rows.peek(&1).await.unwrap().is_some()), (2, true));
        });
    }
}

#[test]
fn a_load_that_is_only_slow_is_repeated_a_few_times_and_not_at_all_once_that_is_known() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows(0..10);
        origin.set_latency(secs(2));
        let rows = sim.client().await.keyspace::<u64, Row>("row").build().unwrap();
        for id in 0..3 {
            let reads = join_all((0..100).map(|_| rows.get_scoped(&id, || origin.load(id)))).await;
            assert!(reads.iter().all(Result::is_ok));
        }
        assert_eq!([0, 1, 2].map(|id| origin.loads_of(id)), [4, 1, 1]);
    });
}

#[test]
fn a_read_whose_own_loader_fails_too_still_gets_the_stale_value() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let rows =
            sim.client().await.keyspace::<u64, Row>("row").ttl(secs(1)).stale_if_error(secs(60));
        let rows = rows.build().unwrap();
        let read = || rows.get_scoped(&1, || origin.load(1));
        read().await.unwrap();
        sleep(secs(2)).await;
        origin.set_behaviour(Behaviour::Hang);
        assert!(join_all((0..5).map(|_| read())).await.iter().all(Result::is_ok));
    });
}
