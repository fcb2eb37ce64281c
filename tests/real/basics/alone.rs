//! The client without Redis.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Client, Delivery, ErrorKind, Source};
use seawall_tests::{Behaviour, Origin, eventually};

use crate::instance::{Instance, PATIENCE, Settings};

pub(crate) async fn alone(origin: &Origin, settings: fn(Settings) -> Settings) -> Instance {
    Instance::on(Client::builder("shop").build().await.unwrap(), origin, settings)
}

#[tokio::test]
async fn reads_share_one_load_and_then_hit() {
    let origin = Origin::with_rows([1]);
    let a = alone(&origin, |rows| rows).await;
    let hold = origin.hold_next_load();
    let reads: Vec<_> = (0..250).map(|_| a.begin(1)).collect();
    eventually("the reads join", PATIENCE, async || a.stats().shared_reads == 249).await;
    hold.release();

    assert!(join_all(reads).await.into_iter().all(|read| read.unwrap() == Some(1)));
    assert_eq!((a.version(2).await, a.version(2).await), (None, None));
    assert_eq!(a.source(1).await, Source::L1);
    let reads = a.stats().reads;
    assert_eq!((origin.loads(), reads.origin, reads.l1, reads.absent), (2, 251, 1, 1));
    let health = a.client.health();
    assert!(health.is_healthy() && health.nodes.is_empty());
}

#[tokio::test]
async fn every_write_is_confirmed_and_beats_a_held_loader() {
    let origin = Origin::with_rows(0..4);
    let a = alone(&origin, |rows| rows).await;
    for id in 0..4 {
        let hold = origin.hold_next_load();
        let early = a.begin(id);
        hold.held().await;

        let row = origin.bump(id);
        let delivery = match id {
            0 => a.invalidate(&id).await,
            1 => a.invalidate_many(&[id, 100]).await,
            2 => a.set(&id, row).await,
            _ => a.clear().await,
        };
        hold.release();

        assert_eq!((delivery.unwrap(), early.await.unwrap()), (Delivery::Confirmed, Some(1)));
        assert_eq!(a.version(id).await, Some(2), "row {id}");
    }
}

#[tokio::test]
async fn a_failure_is_not_cached() {
    let origin = Origin::with_rows([1]);
    let a = alone(&origin, |rows| rows).await;
    origin.set_behaviour(Behaviour::Fail);
    assert_eq!(a.get(&1).await.unwrap_err().kind(), ErrorKind::Origin);
    origin.set_behaviour(Behaviour::Answer);
    assert_eq!(a.version(1).await, Some(1));
}

#[tokio::test]
async fn l1_keeps_within_its_entries_and_its_bytes() {
    let origin = Origin::with_rows(0..500);
    let by_entries = alone(&origin, |rows| rows.l1_capacity(50)).await;
    let by_bytes = alone(&origin, |rows| rows.l1_max_bytes(1000)).await;
    for id in 0..500 {
        assert_eq!((by_entries.version(id).await, by_bytes.version(id).await), (Some(1), Some(1)));
    }
    assert!((25..=50).contains(&by_entries.stats().l1_entries), "{:?}", by_entries.stats());
    assert!((500..=1000).contains(&by_bytes.stats().l1_bytes), "{:?}", by_bytes.stats());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_loader_that_blocks_its_thread_times_out_and_keeps_its_permit_until_it_returns() {
    let (client, barrier) =
        (Client::builder("shop").build().await.unwrap(), Arc::new(Barrier::new(2)));
    let own_barrier = Arc::clone(&barrier);
    let rows = client.keyspace::<u64, u64>("row").load_timeout(Duration::from_millis(50));
    let rows = rows.max_wait(PATIENCE).loader(move |id| {
        tokio::task::block_in_place(|| own_barrier.wait());
        async move { std::io::Result::Ok(Some(id)) }
    });
    let (rows, running) = (rows.build().unwrap(), || client.health().keyspaces[0].running_loads);

    let (first, second) = tokio::join!(rows.get(&1), rows.get(&1));
    for error in [first.unwrap_err(), second.unwrap_err()] {
        assert_eq!(error.to_string(), "the loader ran past `load_timeout`");
    }
    assert_eq!(running(), 1);
    barrier.wait();
    assert_eq!(rows.warm([2]).await.failures[0].1.kind(), ErrorKind::LoadTimeout);
    barrier.wait();
    eventually("the loader has returned", PATIENCE, async || running() == 0).await;
    assert!(rows.peek(&1).await.unwrap().is_none(), "its late value is dropped");
}
