//! Where reads save work: lookups that share a task, instant loads that need no second one, and
//! keys that a full L1 turns away.

use std::io;

use futures_util::future::join_all;
use seawall::{ErrorKind, Source};
use seawall_sim::{Simulation, Topology};
use seawall_tests::{Behaviour, Origin, Row};
use tokio::time::{sleep, timeout};

use crate::service::{Rows, loads_in_reading, millis, rows, secs, version};

#[test]
fn a_panic_in_a_shared_lookup_fails_only_its_own_read() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows(0..21);
        let warm = rows(&sim.client().await, "user", &origin).build().unwrap();
        loads_in_reading(&warm, &origin, 0..20).await;
        let users = rows(&sim.client().await, "user", &origin).weigher(|id, _| {
            assert_ne!(*id, 7);
            100
        });
        let (users, ids) = (users.build().unwrap(), Vec::from_iter(0..20));
        // Lookups are shared once the values are known to be small.
        version(&users, 0).await;
        let own = users.get_with(&20, async || io::Result::Ok(Some(Row { id: 20, version: 9 })));
        let (results, own) = tokio::join!(join_all(ids.iter().map(|id| users.get(id))), own);
        for (id, result) in (0..).zip(results) {
            let expected = if id == 7 { Err(ErrorKind::Panicked) } else { Ok(id) };
            assert_eq!(result.map(|it| it.unwrap().id).map_err(|it| it.kind()), expected);
        }
        assert_eq!(own.unwrap().unwrap().version, 9);
    });
}

#[test]
fn a_slow_miss_holds_up_no_hit_that_was_looked_up_with_it() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1, 2]);
        let users = rows(&sim.client().await, "user", &origin).l1_capacity(0).build().unwrap();
        loads_in_reading(&users, &origin, 1..2).await;
        origin.set_behaviour(Behaviour::Hang);
        let (miss, hit) = tokio::join!(users.get(&2), timeout(millis(5), users.lookup(&1)));
        assert_eq!(hit.unwrap().unwrap().source(), Source::L2);
        assert_eq!(miss.unwrap_err().kind(), ErrorKind::LoadTimeout);
    });
}

/// Its loads have all been instant.
async fn with_a_streak(sim: &Simulation, origin: &Origin) -> Rows {
    let users = rows(&sim.client_without_redis().await, "user", origin).build().unwrap();
    for id in 100..200 {
        users.get(&id).await.unwrap();
    }
    users
}

#[test]
fn an_instant_loader_that_panics_or_hangs_fails_as_any_other_does() {
    for (behaviour, kind) in
        [(Behaviour::Panic, ErrorKind::Panicked), (Behaviour::Hang, ErrorKind::LoadTimeout)]
    {
        Simulation::run(1, Topology::Single, async |sim| {
            let origin = Origin::with_rows([1]);
            let users = with_a_streak(sim, &origin).await;
            origin.set_behaviour(behaviour);
            assert_eq!(users.get(&1).await.unwrap_err().kind(), kind);
            origin.set_behaviour(Behaviour::Answer);
            assert_eq!(version(&users, 1).await, 1);
        });
    }
}

#[test]
fn an_instant_loader_that_has_to_wait_outlives_its_caller() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let (users, loads) = (with_a_streak(sim, &origin).await, origin.loads());
        origin.set_latency(millis(100));
        assert!(timeout(millis(10), users.get(&1)).await.is_err());
        sleep(secs(1)).await;
        assert_eq!(users.lookup(&1).await.unwrap().source(), Source::L1);
        assert_eq!(origin.loads(), loads + 1);
    });
}

#[test]
fn no_loader_sees_its_callers_task_locals() {
    tokio::task_local!(static TENANT: u64);
    Simulation::run(1, Topology::Single, async |sim| {
        let tenants = sim.client_without_redis().await.keyspace::<u64, u64>("tenant");
        let tenants = tenants.loader(async |_| io::Result::Ok(TENANT.try_with(|it| *it).ok()));
        let tenants = tenants.build().unwrap();
        for id in 0..100 {
            assert_eq!(TENANT.scope(1, tenants.get(&id)).await.unwrap(), None);
        }
    });
}

#[test]
fn a_full_l1_makes_room_for_what_is_set_or_warmed() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client_without_redis().await, Origin::with_rows(0..300));
        let users = rows(&client, "user", &origin).l1_capacity(100).build().unwrap();
        loads_in_reading(&users, &origin, 0..100).await;
        users.warm(200..240).await;
        users.set(&240, origin.row(240).unwrap()).await.unwrap();
        assert_eq!(loads_in_reading(&users, &origin, 200..241).await, 0);
    });
}
