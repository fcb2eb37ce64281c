//! Tenants that do not suffer for each other: `partition_by` and `max_loads_per_partition`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{BreakerState, Client, ErrorKind, Keyspace, KeyspaceBuilder};
use seawall_sim::{Simulation, Topology};
use seawall_tests::{Behaviour, Origin, Row};
use tokio::time::{Instant, sleep};

use crate::service::{millis, secs};

type Key = (usize, u64);
const DEAD: usize = 0;
const SLOW: usize = 1;
const WELL: usize = 2;

/// A database for each tenant.
fn origins() -> Arc<[Origin; 3]> {
    let origins = [(); 3].map(|()| Origin::with_rows(0..1000));
    origins[DEAD].set_behaviour(Behaviour::Fail);
    origins[SLOW].set_latency(secs(3));
    origins[WELL].set_latency(millis(10));
    Arc::new(origins)
}

fn partitioned(client: &Client, origins: &Arc<[Origin; 3]>) -> KeyspaceBuilder<Key, Row> {
    let origins = Arc::clone(origins);
    let rows = client.keyspace("row").loader(move |(tenant, id): Key| origins[tenant].load(id));
    rows.partition_by(|(tenant, _)| *tenant).max_loads_per_partition(3)
}

fn with_batches(
    rows: KeyspaceBuilder<Key, Row>,
    origins: &Arc<[Origin; 3]>,
) -> KeyspaceBuilder<Key, Row> {
    let origins = Arc::clone(origins);
    rows.max_batch_size(2).batch_loader(move |keys: Vec<Key>| {
        let tenant = keys[0].0;
        assert!(keys.iter().all(|key| key.0 == tenant), "a batch mixes tenants");
        let rows = origins[tenant].load_batch(keys.iter().map(|key| key.1).collect());
        async move {
            rows.await
                .map(|rows| Vec::from_iter(rows.into_iter().map(|(id, row)| ((tenant, id), row))))
        }
    })
}

/// Reads a new key every 20 ms for ten seconds. Returns how each read ended, and how long it took.
async fn traffic(rows: &Keyspace<Key, Row>, tenant: usize) -> Vec<(Option<ErrorKind>, Duration)> {
    let read = async |id: u64| {
        sleep(millis(20 * id)).await;
        let began = Instant::now();
        (rows.get(&(tenant, id)).await.err().map(|error| error.kind()), began.elapsed())
    };
    join_all((0..500).map(read)).await
}

#[test]
fn a_dead_tenant_and_a_slow_one_cost_a_healthy_one_nothing() {
    for window in [None, Some(millis(5))] {
        Simulation::run(1, Topology::Single, async |sim| {
            let (client, origins) = (sim.client().await, origins());
            let rows = partitioned(&client, &origins).max_concurrent_loads(8);
            let rows = window
                .into_iter()
                .fold(rows, |rows, it| with_batches(rows, &origins).batch_window(it));
            let rows = rows.build().unwrap();

            let (dead, slow, well) =
                tokio::join!(traffic(&rows, DEAD), traffic(&rows, SLOW), traffic(&rows, WELL));

            assert!(dead.iter().any(|(error, _)| *error == Some(ErrorKind::BreakerOpen)));
            assert!(origins[DEAD].loads() <= 40, "{} loads", origins[DEAD].loads());
            assert_eq!(origins[SLOW].peak_concurrency(), 3);
            assert!(slow.iter().any(|(error, _)| *error == Some(ErrorKind::Overloaded)));
            assert!(well.iter().all(|(error, took)| error.is_none() && *took < millis(30)));
            let health = client.health();
            assert!(health.is_healthy() && health.keyspaces[0].open_partitions == 1);

            origins[DEAD].set_behaviour(Behaviour::Answer);
            assert!(rows.get(&(DEAD, 999)).await.is_ok());
            assert_eq!(client.health().keyspaces[0].open_partitions, 0);
        });
    }
}

#[test]
fn a_slow_tenants_batches_and_warm_up_keep_to_its_cap_and_hold_up_no_other() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origins) = (sim.client().await, origins());
        let rows = with_batches(partitioned(&client, &origins), &origins).max_concurrent_loads(8);
        let rows = rows.build().unwrap();
        let keys = |ids: std::ops::Range<u64>| {
            Vec::from_iter(
                [SLOW, WELL].into_iter().flat_map(|it| ids.clone().map(move |id| (it, id))),
            )
        };

        let _warming = tokio::spawn(rows.warm(keys(100..140)).into_future());
        let batch = keys(0..40);
        let watch = async {
            sleep(secs(1)).await;
            assert!((0..40).all(|id| origins[WELL].loads_of(id) == 1));
        };
        let (results, ()) = tokio::join!(rows.get_many(&batch), watch);

        assert!(results[40..].iter().all(Result::is_ok));
        assert_eq!(origins[SLOW].peak_concurrency(), 3);
    });
}

#[test]
fn when_every_tenant_fails_the_guards_own_breaker_opens() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::new());
        origin.set_behaviour(Behaviour::Fail);
        origin.set_latency(millis(50));
        let rows = client.keyspace("row").loader(origin.loader()).partition_by(|tenant| *tenant);
        let rows = rows.max_concurrent_loads(8).build().unwrap();

        for first in (0..10_000).step_by(100) {
            rows.get_many(&Vec::from_iter(first..first + 100)).await;
            sleep(millis(50)).await;
        }

        assert!(origin.loads() <= 40 && origin.peak_concurrency() <= 8, "{} loads", origin.loads());
        assert_ne!(client.health().keyspaces[0].breaker, BreakerState::Closed);
    });
}

#[test]
fn a_nested_read_finishes_when_its_partition_is_full_of_loads_that_wait_for_its_permit() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origins) = (sim.client().await, origins());
        let guard = client.guard("database").max_concurrent_loads(1).build().unwrap();
        let rows = partitioned(&client, &origins).guard(&guard).build().unwrap();
        let inner = rows.clone();
        let page = move |id: u64| {
            let rows = inner.clone();
            async move {
                sleep(millis(100)).await;
                rows.get(&(WELL, id)).await.map(|row| row.map(|row| row.id))
            }
        };
        let pages = client.keyspace("page").guard(&guard).loader(page).build().unwrap();
        let others = async {
            sleep(millis(50)).await;
            rows.get_many(&[1, 2, 3, 4].map(|id| (WELL, id))).await
        };

        let began = Instant::now();
        let (page, others) = tokio::join!(pages.get(&0), others);

        assert!(page.is_ok() && others.iter().all(Result::is_ok) && began.elapsed() < secs(1));
    });
}

#[test]
fn a_dead_tenant_opens_no_breaker_through_its_pages_and_a_slow_one_lowers_no_limit() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origins) = (sim.client().await, origins());
        let guard = client.guard("database").target_latency(millis(100)).build().unwrap();
        let rows = partitioned(&client, &origins).guard(&guard).build().unwrap();
        let inner = rows.clone();
        let page = move |id: u64| {
            let rows = inner.clone();
            async move { rows.get(&(DEAD, id)).await.map(|_| Some(0u8)) }
        };
        let pages = client.keyspace("page").guard(&guard).loader(page).build().unwrap();

        for id in 0..40 {
            let slow = [0, 1, 2].map(|step| (SLOW, 3 * id + step));
            let (page, _) = tokio::join!(pages.get(&id), rows.get_many(&slow));
            assert!(page.is_err());
        }
        assert!(pages.get_many(&Vec::from_iter(100..200)).await.iter().all(Result::is_err));

        assert!(rows.get(&(WELL, 0)).await.is_ok());
        assert_eq!(client.health().keyspaces[0].load_limit, 64);
    });
}

#[test]
fn a_tenant_that_stays_dead_does_not_keep_the_guards_breaker_open() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows(0..30));
        let rows = client.keyspace("row").loader(origin.loader()).partition_by(|tenant| *tenant);
        let rows = rows.build().unwrap();
        origin.set_behaviour(Behaviour::Fail);
        rows.get_many(&Vec::from_iter(0..30)).await;
        assert_eq!(rows.get(&1).await.unwrap_err().kind(), ErrorKind::BreakerOpen);
        origin.set_behaviour(Behaviour::Answer);
        origin.set_behaviour_of(0, Behaviour::Fail);
        sleep(millis(2100)).await;

        assert_eq!(rows.get(&0).await.unwrap_err().kind(), ErrorKind::Origin);
        assert!(rows.get(&1).await.is_ok());
    });
}

#[test]
fn a_warm_up_of_many_tenants_finishes_under_a_small_limit() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows(0..1000));
        origin.set_latency(millis(20));
        let guard = client.guard("database").fleet_concurrent_loads(1).build().unwrap();
        let rows = crate::service::rows(&client, "row", &origin).guard(&guard);
        let rows = rows.partition_by(|tenant| *tenant).build().unwrap();

        rows.warm(0..1000).await;

        assert_eq!((origin.loads(), origin.peak_concurrency()), (1000, 1));
    });
}
