//! A cluster that loses one of its three shards.

use std::future::poll_fn;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::join_all;
use seawall::{Delivery, Source};
use seawall_tests::{Deployment, Origin, Server, Topology, eventually, slot_of};

use crate::deployments::clients::{brisk, patient};
use crate::deployments::traffic::Traffic;
use crate::deployments::{BUS, PATIENCE, RECORD, TAG_LOG, entry};
use crate::instance::Instance;

/// One row on `shard`, and one on each of the others.
async fn rows_around(deployment: &Deployment, shard: &Server) -> (u64, Vec<u64>) {
    let mut others = Vec::new();
    let mut own = 0;
    for primary in deployment.primaries().await {
        let mut id = 0;
        while deployment.owner_of(entry(id)).await != primary {
            id += 1;
        }
        if primary == *shard { own = id } else { others.push(id) }
    }
    (own, others)
}

/// Loses, for good, the shard that owns a Redis key.
async fn lose_shard(of: &str, lose: fn(&Server)) {
    let deployment = Deployment::start(Topology::Cluster).await;
    let victim = deployment.owner_of(of).await;
    let (stranded, spared) = rows_around(&deployment, &victim).await;
    let origin = Origin::with_rows(spared.iter().copied().chain([stranded]));
    let writer = Instance::without_l1(brisk(deployment.url()), &origin).await;
    let witness = Instance::build(brisk(deployment.url()), &origin).await;
    for id in origin.ids() {
        writer.hits(id, Source::L2).await;
        witness.hits(id, Source::L1).await;
    }
    origin.reset_counts();

    lose(&victim);
    let outage = async {
        let noticed = async || !writer.reaches(&victim) && !witness.reaches(&victim);
        let (_, newcomer) = tokio::join!(
            eventually("the loss is noticed", PATIENCE, noticed),
            Instance::without_l1(brisk(deployment.url()).require_redis(true), &origin),
        );
        let other = deployment.primaries().await.into_iter().filter(|node| *node != victim);
        let other: Vec<_> = other.collect();
        eventually("all three subscribe on live nodes", PATIENCE, async || {
            let mut subscribers = 0;
            for node in &other {
                subscribers += node.command(["PUBSUB", "NUMSUB", BUS]).await.array()[1].integer();
            }
            subscribers == 3
        })
        .await;
        newcomer
    };
    let traffic = Traffic { writer: &writer, witness: &witness, read: &spared, written: &[] };
    let newcomer = traffic.during(outage).await;
    assert_eq!(origin.loads(), 0);

    // Without the record a new instance does not know which generation of entries counts.
    let level = if of == RECORD { Source::Origin } else { Source::L2 };
    for &id in &spared {
        assert_eq!(newcomer.source(id).await, level);
    }

    assert_eq!(witness.source(stranded).await, Source::L1);
    assert_eq!(writer.write(stranded).await, Delivery::Queued);
    assert!(writer.is_current(stranded).await);
    if of == TAG_LOG {
        assert!(witness.lookup(&stranded).await.unwrap().is_unchecked());
    } else {
        witness.catches_up(stranded).await;
    }

    let delivery = if of == TAG_LOG { Delivery::Queued } else { Delivery::Confirmed };
    assert_eq!(writer.write(spared[0]).await, delivery);
    witness.catches_up(spared[0]).await;
    writer.hits(spared[0], Source::L2).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_others_keep_hitting_when_the_shard_of_the_log_is_killed() {
    lose_shard(TAG_LOG, Server::kill).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_others_keep_hitting_when_the_shard_of_the_log_is_frozen() {
    lose_shard(TAG_LOG, Server::freeze).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_others_keep_hitting_when_the_shard_of_the_record_is_frozen() {
    lose_shard(RECORD, Server::freeze).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_others_keep_hitting_when_the_third_shard_is_killed() {
    lose_shard(BUS, Server::kill).await;
}

/// On the test's one thread, `join_all` begins all its reads before their lookup can run.
#[tokio::test]
async fn a_key_that_has_moved_to_a_frozen_shard_holds_up_no_read_that_began_with_it() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let (home, mut ids) = (deployment.owner_of(RECORD).await, Vec::new());
    for id in 0..40 {
        ids.extend((deployment.owner_of(entry(id)).await == home).then_some(id));
    }
    let reader = Instance::without_l1(patient(deployment.url()), &Origin::with_rows(0..40)).await;
    for &id in &ids {
        reader.hits(id, Source::L2).await;
    }
    let (moved, others) = ids.split_first().unwrap();
    let frozen = deployment.primaries().await.into_iter().find(|it| *it != home).unwrap();
    deployment.begin_migration(slot_of(entry(*moved)), &frozen).await.move_keys().await;

    frozen.freeze();
    let (source, sources) = tokio::join!(reader.source(*moved), async {
        let sources = join_all(others.iter().map(|id| reader.source(*id))).await;
        frozen.thaw();
        sources
    });
    assert_eq!((source, sources), (Source::L2, vec![Source::L2; others.len()]));
}

#[tokio::test]
async fn a_busy_key_is_read_from_redis_while_its_slot_migrates() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let (moved, home) = (0, deployment.owner_of(entry(0)).await);
    let mut neighbour = 1;
    while deployment.owner_of(entry(neighbour)).await != home {
        neighbour += 1;
    }
    let origin = Origin::with_rows([moved, neighbour]);
    let reader = Instance::without_l1(patient(deployment.url()), &origin).await;
    reader.hits(moved, Source::L2).await;
    reader.hits(neighbour, Source::L2).await;
    let target = deployment.primaries().await.into_iter().find(|it| *it != home).unwrap();
    deployment.begin_migration(slot_of(entry(moved)), &target).await.move_keys().await;

    // New reads of both keys begin whenever the task is polled, ahead of the read that waits.
    let traffic = poll_fn(|_| {
        [moved, neighbour].iter().for_each(|id| drop(reader.rows.get(id).now_or_never()));
        Poll::Pending
    });
    tokio::select! {
        biased;
        () = traffic => {}
        source = reader.source(moved) => assert_eq!(source, Source::L2),
    }
}

async fn promote_replica(of: &str, lose: fn(&Server)) {
    let deployment = Deployment::builder(Topology::Cluster).replicas().start().await;
    let victim = deployment.owner_of(of).await;
    let (stranded, spared) = rows_around(&deployment, &victim).await;
    let lost = (stranded + 1..).find(|id| slot_of(entry(*id)) == slot_of(entry(stranded))).unwrap();
    let origin = Origin::with_rows(spared.iter().copied().chain([stranded, lost]));
    let writer = Instance::without_l1(brisk(deployment.url()), &origin).await;
    let witness = Instance::build(brisk(deployment.url()), &origin).await;
    for id in origin.ids() {
        writer.hits(id, Source::L2).await;
    }
    writer.write_unreplicated(lost, &deployment).await;

    lose(&victim);
    let failover = async {
        let heir = deployment.wait_for_failover(&victim).await;
        let moved = async || writer.reaches(&heir) && witness.reaches(&heir);
        eventually("both use the promoted replica", PATIENCE, moved).await;
        assert!(writer.is_current(lost).await);
    };
    let traffic =
        Traffic { writer: &writer, witness: &witness, read: &spared, written: &[stranded] };
    traffic.during(failover).await;

    writer.notifies(&witness, stranded).await;
    assert!(witness.is_current(lost).await);
    writer.hits(stranded, Source::L2).await;
    assert!(writer.is_current(stranded).await);
    assert_eq!(writer.client.health().nodes.len(), 3);
    for id in spared {
        assert_eq!(writer.source(id).await, Source::L2);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_replica_takes_over_the_bus_from_a_frozen_shard() {
    promote_replica(BUS, Server::freeze).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_replica_takes_over_the_record_from_a_killed_shard() {
    promote_replica(RECORD, Server::kill).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cluster_that_requires_full_coverage_goes_down_whole_and_comes_back() {
    let builder = Deployment::builder(Topology::Cluster);
    let deployment = builder.config("cluster-require-full-coverage yes").start().await;
    let victim = deployment.owner_of(TAG_LOG).await;
    let (_, spared) = rows_around(&deployment, &victim).await;
    let origin = Origin::with_rows(spared.clone());
    let reader = Instance::without_l1(patient(deployment.url()), &origin).await;
    reader.hits(spared[0], Source::L2).await;

    victim.kill();
    reader.hits(spared[0], Source::Origin).await;
    eventually("health names the cause", PATIENCE, async || {
        let mut problems = reader.client.health().nodes.into_iter().filter_map(|node| node.problem);
        problems.any(|problem| problem.contains("the cluster is down"))
    })
    .await;
    victim.restart().await;
    reader.hits(spared[0], Source::L2).await;
}

/// An instance that is between two subscriptions would miss the notice for a key of the dead shard,
/// and could not check that key either.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_subscription_on_another_shard_is_kept_while_no_heartbeat_can_be_sent() {
    let deployment = Deployment::start(Topology::Cluster).await;
    deployment.owner_of(BUS).await.kill();
    let _instance = Instance::build(patient(deployment.url()), &Origin::new()).await;
    // Longer than a subscription may be silent.
    tokio::time::sleep(std::time::Duration::from_millis(3500)).await;
    let mut subscriptions = 0;
    for node in deployment.servers().iter().filter(|node| node.is_running()) {
        subscriptions += node.command_count("subscribe").await;
    }
    assert_eq!(subscriptions, 1);
}
