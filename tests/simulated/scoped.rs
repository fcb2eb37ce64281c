//! `get_scoped`.

use std::convert::Infallible;

use futures_util::future::{join_all, pending};
use seawall::{Client, ErrorKind};
use seawall_sim::{Simulation, Topology};
use seawall_tests::{Origin, Row};
use tokio::time::{Instant, sleep, timeout};

use crate::service::{Rows, TOPOLOGIES, millis, rows, secs};

async fn start(sim: &Simulation) -> (Client, Rows) {
    let client = sim.client().await;
    let users = client.keyspace("user").ttl(secs(10)).jitter(0.0).max_concurrent_loads(1);
    (client.clone(), users.build().unwrap())
}

async fn read(users: &Rows, origin: &Origin) -> u64 {
    users.get_scoped(&1, async || origin.load(1).await).await.unwrap().unwrap().version
}

#[test]
fn it_is_one_load_for_all_and_an_invalidation_elsewhere_keeps_its_value_out() {
    for topology in TOPOLOGIES {
        Simulation::run(1, topology, async |sim| {
            let (origin, fleet) =
                (Origin::with_rows([1]), [start(sim).await.1, start(sim).await.1]);
            origin.set_latency(millis(100));
            let write = async {
                sleep(millis(50)).await;
                origin.bump(1);
                fleet[1].invalidate(&1).await.unwrap();
            };
            assert_eq!(tokio::join!(biased; read(&fleet[0], &origin), write).0, 1);
            sleep(millis(10)).await;
            let reads = fleet.iter().cycle().take(20).map(|users| read(users, &origin));
            assert_eq!((join_all(reads).await, origin.loads()), (vec![2; 20], 2));
        });
    }
}

#[test]
fn a_waiter_takes_over_at_once_from_a_leader_that_is_dropped_or_panics() {
    for (panics, is_elsewhere) in [(false, false), (false, true), (true, false), (true, true)] {
        Simulation::run(1, Topology::Single, async |sim| {
            let (origin, (client, users)) = (Origin::with_rows([1]), start(sim).await);
            let waiters = if is_elsewhere { start(sim).await.1 } else { users.clone() };
            let began = Instant::now();
            let leader = users.get_scoped(&1, async || -> Result<Option<Row>, Infallible> {
                sleep(millis(if panics { 100 } else { 9999 })).await;
                std::panic::resume_unwind(Box::new(()))
            });
            let waiter = async {
                sleep(millis(20)).await;
                read(&waiters, &origin).await
            };
            let (led, waited) = tokio::join!(biased; timeout(millis(110), leader), waiter);
            assert_eq!(
                led.ok().map(|it| it.unwrap_err().kind()),
                panics.then_some(ErrorKind::Panicked)
            );
            assert!(waited == 1 && began.elapsed() < millis(140), "{:?}", began.elapsed());
            assert_eq!(client.health().keyspaces[0].running_loads, 0);
        });
    }
}

#[test]
fn a_dropped_leader_leaves_no_lease_and_a_slow_one_is_cancelled() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, users) = start(sim).await;
        let hang = || users.get_scoped(&1, pending::<Result<Option<Row>, Infallible>>);
        for patience in [0, 2, 100] {
            assert!(timeout(millis(patience), hang()).await.is_err());
            sleep(millis(20)).await;
            assert!(!sim.shard_of("soak:user:1").keys().contains(&"soak:user:1".into()));
            assert_eq!(client.health().keyspaces[0].running_loads, 0);
        }
        assert_eq!(hang().await.unwrap_err().kind(), ErrorKind::LoadTimeout);
    });
}

#[test]
fn one_read_runs_the_refresh_while_the_others_are_served() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, (_, users)) = (Origin::with_rows([1]), start(sim).await);
        read(&users, &origin).await;
        sleep(secs(9)).await;
        origin.bump(1);
        origin.set_latency(millis(100));
        let others = async {
            sleep(millis(20)).await;
            timeout(millis(1), read(&users, &origin)).await.unwrap()
        };
        assert_eq!(tokio::join!(biased; read(&users, &origin), others), (1, 1));
        sleep(millis(10)).await;
        assert_eq!((read(&users, &origin).await, origin.loads()), (2, 2));
    });
}

#[test]
fn its_own_reads_borrow_its_permit_and_cannot_ask_for_its_key() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows([1, 2]));
        let users = rows(&client, "user", &origin).max_concurrent_loads(1).build().unwrap();
        let found = users.get_scoped(&1, async || {
            assert_eq!(users.get(&1).await.unwrap_err().kind(), ErrorKind::Recursive);
            users.get_scoped(&2, || origin.load(2)).await.map(|row| row.map(|row| *row))
        });
        assert_eq!(found.await.unwrap().unwrap().id, 2);
    });
}

#[test]
fn a_load_that_outlasts_soft_timeout_still_renews_the_value() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, users) = (Origin::with_rows([1]), sim.client().await.keyspace("user"));
        let users = users.ttl(secs(10)).stale_if_error(secs(3600)).soft_timeout(millis(100));
        let users = users.build().unwrap();
        read(&users, &origin).await;
        sleep(secs(20)).await;
        origin.bump(1);
        origin.set_latency(millis(150));
        assert_eq!(read(&users, &origin).await, 2);
    });
}

#[test]
fn a_leader_that_is_dropped_in_the_guards_queue_leaves_it_at_once() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, (client, users)) = (Origin::with_rows([1, 2]), start(sim).await);
        origin.set_latency(secs(1));
        let dropped = async {
            sleep(millis(20)).await;
            assert!(timeout(millis(20), read(&users, &origin)).await.is_err());
            sleep(millis(20)).await;
            assert_eq!(client.health().keyspaces[0].waiting_loads, 0);
            assert!(!sim.shard_of("soak:user:1").keys().contains(&"soak:user:1".into()));
        };
        tokio::join!(biased; users.get_scoped(&2, || origin.load(2)), dropped).0.unwrap();
    });
}

#[test]
fn a_panic_is_a_failure_like_any_other_to_its_caller() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, users) = (Origin::with_rows([1]), sim.client().await.keyspace("user"));
        let users = users.ttl(secs(10)).stale_if_error(secs(3600)).build().unwrap();
        read(&users, &origin).await;
        sleep(secs(20)).await;
        let found = users.get_scoped(&1, async || -> Result<Option<Row>, Infallible> {
            std::panic::resume_unwind(Box::new(()))
        });
        assert_eq!(found.await.unwrap().unwrap().version, 1);
    });
}
