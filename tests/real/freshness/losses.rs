//! Redis loses writes that it had confirmed, or an instance loses those that it had queued.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Delivery, Source};
use seawall_tests::{
    Deployment, Link, Origin, PATIENCE, Server, Topology, eventually, small_or_full,
};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{lasting, old_answers, start};
use crate::instance::{Instance, TAG_LOG, entry};

/// Reads the rows below `count` on a new instance, and returns how many it had to load.
async fn loads_of_a_newcomer(url: &str, origin: &Origin, count: u64) -> usize {
    let (newcomer, before) = (Instance::with(url, origin, lasting).await, origin.loads());
    assert_eq!(old_answers(&newcomer, count).await, 0);
    newcomer.stop().await;
    origin.loads() - before
}

/// Has Redis hold the rows below `count`. On a busy machine a lease can lapse before its commit.
async fn fill(url: &str, origin: &Origin, count: u64) {
    let are_stored = async || loads_of_a_newcomer(url, origin, count).await == 0;
    eventually("Redis has every row", PATIENCE, are_stored).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn deleted_rows_do_not_come_back_with_an_old_snapshot() {
    let run = async |(topology, has_log)| {
        let (deployment, origin) = (Deployment::start(topology).await, Origin::with_rows(0..50));
        let (url, log) = (deployment.url(), deployment.owner_of(TAG_LOG).await);
        let primaries = deployment.primaries().await;
        let server = primaries.iter().find(|it| (**it == log) == has_log).unwrap();
        fill(&url, &origin, 50).await;
        let writer = start(&url, &origin).await;
        server.snapshot().await;
        (0..50).for_each(|id| origin.remove(id));

        writer.invalidate_many(&Vec::from_iter(0..50)).await.unwrap();
        sleep(Duration::from_secs(small_or_full(1, 70))).await;

        server.restart_from_snapshot().await;
        assert_eq!(old_answers(&writer, 50).await, 0);
        eventually("the server is back", PATIENCE, async || {
            writer.client.health().is_healthy() && writer.write(1000).await == Delivery::Confirmed
        })
        .await;
        writer.becomes_healthy().await;
        assert_eq!(old_answers(&start(&url, &origin).await, 50).await, 0);
    };
    let cases = [(Topology::Single, true), (Topology::Cluster, true), (Topology::Cluster, false)];
    join_all(cases.map(run)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_restart_or_a_failover_that_loses_nothing_costs_no_load() {
    for topology in [Topology::Single, Topology::Cluster] {
        let deployment = Deployment::builder(topology).replicas().start().await;
        let (url, origin) = (deployment.url(), Origin::with_rows(0..500));
        fill(&url, &origin, 500).await;
        let (writer, reader) =
            tokio::join!(start(&url, &origin), Instance::with(&url, &origin, lasting));
        let _writes = JoinSet::from_iter([async move {
            let (mut running, per_step) = (JoinSet::new(), small_or_full(1, 20));
            let mut steps = tokio::time::interval(Duration::from_millis(10));
            for id in 1000.. {
                let rows = writer.rows.clone();
                running.spawn(async move { rows.invalidate(&id).await });
                while running.try_join_next().is_some() {}
                if id % per_step == 0 {
                    steps.tick().await;
                }
            }
        }]);
        sleep(Duration::from_secs(small_or_full(1, 45))).await;

        let old = deployment.owner_of(TAG_LOG).await;
        let new = if topology == Topology::Single {
            // The server closes the connection in place of a reply.
            drop(old.try_command(["SHUTDOWN", "SAVE"]).await);
            old.restart_from_snapshot().await;
            old
        } else {
            deployment.failover(&old).await
        };
        eventually("it is reached", PATIENCE, async || {
            reader.reaches(&new) && reader.invalidate(&999).await.unwrap() == Delivery::Confirmed
        })
        .await;
        origin.reset_counts();
        assert_eq!(old_answers(&reader, 500).await, 0);
        sleep(Duration::from_secs(small_or_full(3, 15))).await;
        loads_of_a_newcomer(&url, &origin, 500).await;
        assert_eq!(origin.loads(), 0, "{topology:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_failover_that_loses_the_writes_of_a_writer_who_has_left_leaves_no_old_value() {
    let (deployment, origin) =
        (Deployment::start(Topology::Sentinel).await, Origin::with_rows(0..1000));
    let (url, primary) = (deployment.url(), deployment.owner_of(TAG_LOG).await);
    fill(&url, &origin, 1000).await;
    let (writer, survivor) = tokio::join!(Instance::start(&url, &origin), start(&url, &origin));
    writer.write_unreplicated(0, &deployment).await;
    for hundred in 0..5 {
        join_all((0..100).map(|id| writer.write(hundred * 100 + id))).await;
        sleep(Duration::from_millis(400)).await;
    }
    writer.stop().await;

    primary.kill();
    let new = deployment.wait_for_failover(&primary).await;
    assert_eq!(new.keys(&entry(499)).await.len(), 1, "the delete was not lost");
    eventually("it is reached", PATIENCE, async || survivor.reaches(&new)).await;
    survivor.becomes_healthy().await;
    assert_eq!(old_answers(&survivor, 100).await, 0);
    let newcomer = Instance::with(&url, &origin, lasting).await;
    assert_eq!(newcomer.source(999).await, Source::L2);
    assert_eq!(old_answers(&newcomer, 1000).await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_a_writer_queued_and_took_with_it_in_an_outage_is_cleared() {
    let run = async |is_stopped| {
        let (server, origin) = (Server::start().await, Origin::with_rows(0..1000));
        let link = Link::start(&server).await;
        let (writer, reader) =
            (start(&link.url(), &origin).await, start(&server.url(), &origin).await);
        writer.write(0).await;
        writer.becomes_healthy().await;
        fill(&server.url(), &origin, 1000).await;

        server.freeze();
        let has_noticed = async || [&writer, &reader].iter().all(|it| !it.reaches(&server));
        eventually("the outage is seen", PATIENCE, has_noticed).await;
        (0..200).for_each(|id| _ = origin.bump(id));
        assert_eq!(
            writer.invalidate_many(&Vec::from_iter(0..200)).await.unwrap(),
            Delivery::Queued
        );
        if is_stopped {
            link.cut();
        }
        sleep(Duration::from_secs(small_or_full(2, 10))).await;
        server.thaw();
        sleep(Duration::from_secs(10)).await;

        let loads = loads_of_a_newcomer(&server.url(), &origin, 1000).await;
        assert_eq!(loads, if is_stopped { 1000 } else { 200 });
    };
    tokio::join!(run(true), run(false));
}
