//! One load serves everyone, however it ends.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::{ErrorKind, Source};
use seawall_tests::{
    Behaviour, Deployment, Origin, OriginError, Row, Server, eventually, on_every_topology,
};

use crate::instance::{Instance, PATIENCE, entry, stored};

async fn a_cold_key_costs_the_fleet_one_load(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::with_rows([1]));
    let fleet = join_all((0..8).map(|_| Instance::start(&url, &origin))).await;
    let hold = origin.hold_next_load();

    let reads: Vec<_> = fleet.iter().flat_map(|it| (0..250).map(|_| it.begin(1))).collect();
    hold.held().await;
    eventually("every read waits for the one load", PATIENCE, async || {
        let stats: Vec<_> = fleet.iter().map(|instance| instance.stats()).collect();
        stats.iter().all(|stats| stats.shared_reads == 249)
            && stats.iter().map(|stats| stats.lease_waits).sum::<u64>() == 7
    })
    .await;
    hold.release();

    for read in reads {
        assert_eq!(read.await.unwrap(), Some(1));
    }
    assert_eq!(origin.loads(), 1);
}
on_every_topology!(a_cold_key_costs_the_fleet_one_load);

#[tokio::test]
async fn a_load_outlives_the_caller_that_began_it() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let a = Instance::start(&server.url(), &origin).await;
    let hold = origin.hold_next_load();
    let leader = a.begin(1);
    hold.held().await;
    let waiters: Vec<_> = (0..20).map(|_| a.begin(1)).collect();
    eventually("the waiters join", PATIENCE, async || a.stats().shared_reads == 20).await;

    leader.abort();
    assert!(leader.await.unwrap_err().is_cancelled());
    hold.release();

    for waiter in waiters {
        assert_eq!(waiter.await.unwrap(), Some(1));
    }
    stored(&server, 1).await;
    assert_eq!(origin.loads(), 1);
}

/// The runtime has one thread, so all twenty reads have joined before their flight first runs.
async fn every_waiter_gets_the_error(behaviour: Behaviour, kind: ErrorKind) {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let timeout = if behaviour == Behaviour::Hang { Duration::from_millis(300) } else { PATIENCE };
    let a = Instance::with(&server.url(), &origin, |rows| rows.load_timeout(timeout)).await;
    origin.set_behaviour(behaviour);

    for result in join_all((0..20).map(|_| a.get(&1))).await {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_eq!(error.downcast_ref::<OriginError>().is_some(), behaviour == Behaviour::Fail);
    }
    assert_eq!((origin.loads(), origin.in_flight()), (1, 0));

    eventually("the lease is gone", PATIENCE, async || server.keys(&entry(1)).await.is_empty())
        .await;
    assert_eq!(server.info("expired_keys").await.unwrap(), "0", "the lease ran out instead");
    assert!(a.peek(&1).await.unwrap().is_none());

    origin.set_behaviour(Behaviour::Answer);
    assert_eq!(a.version(1).await, Some(1));
    assert_eq!((origin.loads(), a.stats().lease_waits), (2, 0));
}

#[tokio::test]
async fn a_loader_that_fails_fails_every_waiter_and_leaves_nothing() {
    every_waiter_gets_the_error(Behaviour::Fail, ErrorKind::Origin).await;
}

#[tokio::test]
async fn a_loader_that_panics_fails_every_waiter_and_leaves_nothing() {
    every_waiter_gets_the_error(Behaviour::Panic, ErrorKind::Panicked).await;
}

#[tokio::test]
async fn a_loader_that_hangs_fails_every_waiter_and_leaves_nothing() {
    every_waiter_gets_the_error(Behaviour::Hang, ErrorKind::LoadTimeout).await;
}

#[tokio::test]
async fn an_instance_that_waits_for_a_failing_load_takes_over() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let a = Instance::start(&server.url(), &origin).await;
    let b = Instance::start(&server.url(), &origin).await;
    origin.set_behaviour(Behaviour::Fail);
    let hold = origin.hold_next_load();
    let holder = a.clone();
    let failing = tokio::spawn(async move { holder.get(&1).await });
    hold.held().await;
    origin.set_behaviour(Behaviour::Answer);
    let waiting = b.begin(1);
    eventually("B waits for the lease", PATIENCE, async || b.stats().lease_waits == 1).await;

    hold.release();

    assert_eq!(failing.await.unwrap().unwrap_err().kind(), ErrorKind::Origin);
    assert_eq!(waiting.await.unwrap(), Some(1));
    assert_eq!(server.info("expired_keys").await.unwrap(), "0", "the lease ran out instead");
}

#[tokio::test]
async fn a_callers_own_loader_runs_only_when_a_load_is_due() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let a = Instance::start(&server.url(), &origin).await;
    let b = Instance::start(&server.url(), &origin).await;
    let own = Origin::new();
    own.put(1, 7);

    for instance in [&a, &a, &b] {
        let loader = own.loader();
        let row = instance.get_with(&1, move || loader(1)).await.unwrap();
        assert_eq!(row.as_deref(), Some(&Row { id: 1, version: 7 }));
    }
    assert_eq!((own.loads(), origin.loads()), (1, 0));
}

#[tokio::test]
async fn an_absence_is_shared_and_a_peek_never_loads() {
    let (server, origin) = (Server::start().await, Origin::new());
    let a = Instance::start(&server.url(), &origin).await;
    let b = Instance::start(&server.url(), &origin).await;
    assert!(a.peek(&1).await.unwrap().is_none());
    assert_eq!(origin.loads(), 0);

    assert_eq!(a.version(1).await, None);
    stored(&server, 1).await;

    let cached = b.peek(&1).await.unwrap().unwrap();
    assert_eq!((cached.value(), cached.source()), (None, Source::L2));
    assert_eq!((b.version(1).await, origin.loads()), (None, 1));
}
