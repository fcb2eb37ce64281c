//! The client without Redis.

use futures_util::future::join_all;
use seawall::{Client, Delivery, ErrorKind, Source};
use seawall_tests::{Behaviour, Origin, eventually};

use crate::instance::{Instance, PATIENCE, Settings};

pub(crate) async fn alone(origin: &Origin, settings: fn(Settings) -> Settings) -> Instance {
    Instance::on(Client::builder("app").build().await.unwrap(), origin, settings)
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
