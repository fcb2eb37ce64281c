//! A hundred thousand keys. These take longest, and the module's name makes them start first.

use std::sync::Arc;

use futures_util::future::join_all;
use seawall_tests::{Origin, Server, eventually};
use tokio::sync::Semaphore;

use crate::breakdown::warm_up::counts;
use crate::breakdown::{PATIENCE, SECOND, connect, on_a_test_clock, rows, version};

const KEYS: u64 = 100_000;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn three_instances_warm_100_000_keys_with_one_load_each_within_their_guards() {
    let server = Server::start().await;
    // An origin for each instance, because the guard's limits are per instance.
    let origins = [(); 3].map(|()| Origin::with_rows(0..KEYS));
    let warm = async |origin: &Origin| {
        origin.set_latency(SECOND / 200);
        let rows = rows(&connect(&server.url()).await, origin).batch_loader(origin.batch_loader());
        let rows = rows.max_batch_size(50).max_concurrent_loads(2).l1_capacity(0).build().unwrap();
        tokio::spawn(rows.warm(0..KEYS).concurrency(3).into_future()).await.unwrap()
    };
    let summaries = join_all(origins.iter().map(warm)).await;

    let loads_of = |id| origins.iter().map(|origin| origin.loads_of(id)).sum::<usize>();
    assert_eq!((0..KEYS).filter(|id| loads_of(*id) != 1).count(), 0);
    for (origin, summary) in origins.iter().zip(summaries) {
        let loaded = origin.loads() as u64;
        assert_eq!(counts(summary.progress), [loaded, KEYS - loaded, 0]);
        assert!(loaded > 0 && origin.peak_concurrency() <= 2);
    }
    assert_eq!(server.keys("shop:[^#]*").await.len() as u64, KEYS);
}

#[tokio::test]
async fn refreshes_are_bounded_when_100_000_keys_fall_due_together() {
    let ((client, clock), origin) = (on_a_test_clock().await, Origin::with_rows(0..KEYS));
    // The guard has room for all, so the bound is the refreshes' own.
    let rows = rows(&client, &origin).ttl(SECOND * 10_000).max_concurrent_loads(KEYS as usize);
    let (gate, load) = (Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)), origin.batch_loader());
    let passage = gate.clone();
    let rows = rows.l1_capacity(KEYS * 2).batch_loader(move |ids| {
        let (passage, load) = (passage.clone(), load(ids));
        async move { (passage.acquire().await.map(drop), load.await).1 }
    });
    let rows = rows.load_timeout(SECOND * 1000).build().unwrap();
    assert_eq!(rows.warm(0..KEYS).await.progress.loaded, KEYS);
    gate.forget_permits(Semaphore::MAX_PERMITS);

    clock.advance(SECOND * 8500);
    for id in 0..KEYS {
        assert_eq!(version(&rows, id).await, Some(1));
    }
    let running = || client.health().keyspaces[0].running_loads;
    eventually("the refreshes begin", PATIENCE, async || running() >= 256).await;
    gate.add_permits(KEYS as usize);
    eventually("the refreshes end", PATIENCE, async || running() == 0).await;
    assert_eq!(origin.loads(), KEYS as usize + 256);

    let last = origin.bump(KEYS - 1);
    let renewed = async || version(&rows, last.id).await == Some(2);
    eventually("a later read renews a key that had to wait", PATIENCE, renewed).await;
}
