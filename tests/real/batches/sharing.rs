//! Each key of a batch is a flight of its own: shared, invalidated and routed apart from the rest.

use seawall::{Delivery, Source};
use seawall_tests::{Deployment, Origin, Topology, eventually};
use tokio::task::JoinHandle;

use crate::batches::results::{batching, versions};
use crate::instance::{Instance, PATIENCE, entry};

/// Reads a batch in a task of its own.
pub(crate) fn begin(
    a: &Instance,
    ids: impl IntoIterator<Item = u64>,
) -> JoinHandle<Vec<Option<u64>>> {
    let (a, ids) = (a.clone(), Vec::from_iter(ids));
    tokio::spawn(async move { versions(&a, &ids).await })
}

async fn overlapping_batches_in_opposite_orders_load_each_key_once(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::with_rows(0..1000));
    let a = batching(&url, &origin, |rows| rows).await;
    let b = batching(&url, &origin, |rows| rows).await;

    // Each instance holds one half's leases, and waits for the other's.
    let (low, high) = (origin.hold_next_load_of(0), origin.hold_next_load_of(99));
    let first = begin(&a, 0..50);
    low.held().await;
    let downwards = begin(&b, (0..100).rev());
    high.held().await;
    let (upwards, single) = (begin(&a, 0..100), b.begin(10));
    let both_wait = async || (a.stats().lease_waits, b.stats().lease_waits) == (50, 50);
    eventually("each waits for the other", PATIENCE, both_wait).await;
    drop((low, high));

    assert_eq!((first.await.unwrap(), single.await.unwrap()), (vec![Some(1); 50], Some(1)));
    assert_eq!(upwards.await.unwrap(), [Some(1); 100]);
    assert_eq!(downwards.await.unwrap(), [Some(1); 100]);
    assert_eq!((origin.batch_sizes(), origin.loads()), (vec![50, 50], 100));

    // With one permit each, and the claims interleaved as they happen to be.
    let narrow = || batching(&url, &origin, |it| it.max_batch_size(7).max_concurrent_loads(1));
    let (a, b) = (narrow().await, narrow().await);
    for first in [100, 200, 300] {
        let (up, down) = (begin(&a, first..first + 80), begin(&b, (first + 20..first + 100).rev()));
        assert_eq!([up.await.unwrap(), down.await.unwrap()], [[Some(1); 80]; 2]);
    }
    assert!((0..400).all(|id| origin.loads_of(id) == 1));
}

async fn a_batch_joins_a_single_read_and_outlives_its_caller(deployment: Deployment) {
    let origin = Origin::with_rows(0..10);
    let a = batching(&deployment.url(), &origin, |rows| rows).await;
    let (one, rest) = (origin.hold_next_load_of(3), origin.hold_next_load_of(4));
    let single = a.begin(3);
    one.held().await;
    let batch = begin(&a, 0..10);
    rest.held().await;
    let waiter = a.begin(5);
    eventually("both have joined", PATIENCE, async || a.stats().shared_reads == 2).await;

    batch.abort();
    assert!(batch.await.unwrap_err().is_cancelled());
    drop((one, rest));

    assert_eq!((single.await.unwrap(), waiter.await.unwrap()), (Some(1), Some(1)));
    assert_eq!(versions(&a, &origin.ids()).await, [Some(1); 10]);
    assert_eq!((origin.batch_sizes(), origin.loads()), (vec![9], 10));
}

async fn a_key_that_is_invalidated_during_a_batch_is_alone_not_stored(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::with_rows(0..40));
    let a = batching(&url, &origin, |rows| rows).await;
    let b = batching(&url, &origin, |rows| rows).await;
    for (done, first, writer, listener) in [(1, 0, &a, &b), (2, 20, &b, &a)] {
        let (ids, changed) = (Vec::from_iter(first..first + 20), first + 7);
        let hold = origin.hold_next_load();
        let batch = begin(&a, ids.clone());
        hold.held().await;

        origin.bump(changed);
        listener.hears(writer.invalidate(&changed)).await;
        hold.release();

        assert_eq!(batch.await.unwrap(), [Some(1); 20]);
        a.holds(19 * done).await;
        let newcomer = batching(&url, &origin, |rows| rows).await;
        for (instance, source) in [(&a, Source::L1), (&newcomer, Source::L2)] {
            for id in &ids {
                let cached = instance.peek(id).await.unwrap().map(|found| found.source());
                assert_eq!(cached, (*id != changed).then_some(source), "row {id}");
            }
        }
        assert_eq!(newcomer.version(changed).await, Some(2));
    }
}

async fn invalidate_many_reaches_its_keys_everywhere_and_no_others(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::with_rows(0..1200));
    let a = batching(&url, &origin, |rows| rows).await;
    let b = batching(&url, &origin, |rows| rows).await;
    let ids = origin.ids();
    // Row 0 is still being loaded.
    assert_eq!(versions(&a, &ids[1..]).await, [Some(1); 1199]);
    assert_eq!(versions(&b, &ids[1..]).await, [Some(1); 1199]);
    let (hold, early) = (origin.hold_next_load_of(0), b.begin(0));
    hold.held().await;

    assert_eq!(a.invalidate_many(&ids[..0]).await.unwrap(), Delivery::Confirmed);
    ids.iter().for_each(|id| _ = origin.bump(*id));
    let changed = [&ids[..1100], &ids[..10]].concat();
    assert_eq!(a.invalidate_many(&changed).await.unwrap(), Delivery::Confirmed);
    eventually("three notices arrive", PATIENCE, async || b.client.health().notices == 3).await;
    hold.release();
    assert_eq!(early.await.unwrap(), Some(1));

    let expected = [vec![Some(2); 1100], vec![Some(1); 100]].concat();
    for instance in [&batching(&url, &origin, |rows| rows).await, &a, &b] {
        assert_eq!(versions(instance, &ids).await, expected);
    }
}

on_single_and_cluster!(
    overlapping_batches_in_opposite_orders_load_each_key_once,
    a_batch_joins_a_single_read_and_outlives_its_caller,
    a_key_that_is_invalidated_during_a_batch_is_alone_not_stored,
    invalidate_many_reaches_its_keys_everywhere_and_no_others,
);

/// The shard that goes down is the one with the keyspace's record, which every read needs.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn with_one_shard_down_the_other_keys_still_hit() {
    let (cluster, origin) = (Deployment::start(Topology::Cluster).await, Origin::with_rows(0..60));
    let a = batching(&cluster.url(), &origin, |rows| rows).await;
    let b = batching(&cluster.url(), &origin, |rows| rows.l1_capacity(0)).await;
    let ids = origin.ids();
    assert_eq!(versions(&a, &ids).await, [Some(1); 60]);
    assert_eq!(versions(&b, &ids).await, [Some(1); 60]);
    let shard = cluster.owner_of("{shop:row}").await;
    let lost = shard.keys("shop:row:*").await;
    assert!((10..40).contains(&lost.len()));

    shard.kill();
    origin.reset_counts();
    ids.iter().for_each(|id| _ = origin.bump(*id));

    let version = |id: &u64| Some(if lost.contains(&entry(*id).into_bytes()) { 2 } else { 1 });
    assert_eq!(versions(&b, &ids).await, Vec::from_iter(ids.iter().map(version)));
    assert_eq!(origin.batch_sizes(), [lost.len()]);

    // The deletes that can be made are made, and the others wait in the journal.
    assert_eq!(a.invalidate_many(&ids).await.unwrap(), Delivery::Queued);
    assert!(cluster.keys("shop:row:*").await.is_empty());
    assert_eq!(versions(&a, &ids).await, [Some(2); 60]);
}
