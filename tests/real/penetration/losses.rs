//! A filter that may be incomplete rejects nothing, and `health()` says why.

use seawall::FilterState;
use seawall_tests::{Deployment, Origin, Server, Topology, eventually, slot_of};

use crate::instance::Instance;
use crate::penetration::filtered::{FilterChecks, a_newcomer_finds, filtered};
use crate::penetration::{FILTER, PATIENCE, RECORD, SECOND};

async fn losses_refuse_no_key(topology: Topology) {
    let (deployment, origin) = (Deployment::start(topology).await, Origin::with_rows(0..200));
    let url = deployment.url();
    let reader = Instance::with(&url, &origin, filtered).await;
    let writer = Instance::with(&url, &origin, |rows| rows).await;
    let nobody_is_refused = async |old: u64| {
        let new = old + 1000;
        writer.create(new..new + 20).await;
        a_newcomer_finds(&url, &origin, old..old + 20).await.finds(new..new + 20).await;
        reader.finds(old + 20..old + 40).await;
        reader.rejects_nothing().await;
        reader.filter_reaches(FilterState::NotBuilt).await;
    };

    reader.rebuild().await;
    deployment.command_for(FILTER, ["DEL", FILTER]).await;
    a_newcomer_finds(&url, &origin, 180..200).await.filter_reaches(FilterState::Lost).await;
    nobody_is_refused(0).await;
    assert!(deployment.keys("shop:#filter*").await.is_empty(), "an add brought the bitmap back");

    reader.rebuild().await;
    reader.rejects_unknown_ids().await;
    deployment.command_for(RECORD, ["DEL", RECORD]).await;
    nobody_is_refused(40).await;

    reader.rebuild().await;
    reader.rejects_unknown_ids().await;
    deployment.flush_all().await;
    nobody_is_refused(80).await;
}

#[tokio::test]
async fn no_key_is_refused_after_the_loss_of_the_bitmap_the_record_or_everything() {
    losses_refuse_no_key(Topology::Single).await;
}

#[tokio::test]
async fn no_key_is_refused_after_those_losses_on_a_cluster() {
    losses_refuse_no_key(Topology::Cluster).await;
}

#[tokio::test]
async fn no_key_is_refused_after_a_restart_from_a_snapshot_that_lacks_it() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..20));
    let writer = Instance::with(&server.url(), &origin, filtered).await;
    writer.rebuild().await;
    server.snapshot().await;
    writer.create(20..40).await;
    // It would replay its recent writes.
    writer.client.shutdown().await;
    server.restart_from_snapshot().await;

    let reader = a_newcomer_finds(&server.url(), &origin, 0..40).await;
    reader.filter_reaches(FilterState::ServerChanged).await;
    reader.rebuild().await;
    reader.rejects_unknown_ids().await;
}

/// The reader is running, but has no write to replay, and neither it nor its scripts can name the server.
#[tokio::test]
async fn without_info_no_key_is_refused_after_a_restart_from_a_snapshot_that_lacks_it() {
    let server = Server::builder().user("nameless", "secret", "~* &* +@all -info").start().await;
    let (url, origin) =
        (format!("redis://nameless:secret@{}", server.address()), Origin::with_rows(0..20));
    let reader = Instance::with(&url, &origin, filtered).await;
    reader.rebuild().await;
    reader.rejects_unknown_ids().await;
    server.snapshot().await;
    let writer = Instance::with(&url, &origin, |rows| rows).await;
    writer.create(20..40).await;
    writer.client.shutdown().await;
    server.restart_from_snapshot().await;

    reader.reconnects().await;
    reader.becomes_healthy().await;
    a_newcomer_finds(&url, &origin, 0..40).await;
}

async fn a_failover_refuses_no_key(topology: Topology) {
    let deployment = Deployment::builder(topology).replicas().start().await;
    let (url, origin) = (deployment.url(), Origin::with_rows(0..20));
    let reader = Instance::with(&url, &origin, filtered).await;
    reader.rebuild().await;
    let primary = deployment.owner_of(FILTER).await;
    deployment.wait_for_replication(&primary).await;
    // Rows that the new primary's filter lacks, as when their adds are lost with the old one.
    (20..40).for_each(|id| _ = origin.bump(id));
    let successor = deployment.failover(&primary).await;
    assert_eq!(successor.command(["EXISTS", FILTER]).await.integer(), 1);

    reader.filter_reaches(FilterState::ServerChanged).await;
    reader.finds(0..40).await;
    reader.rebuild().await;
    reader.rejects_unknown_ids().await;
}

#[tokio::test]
async fn no_key_is_refused_after_a_sentinel_failover() {
    a_failover_refuses_no_key(Topology::Sentinel).await;
}

#[tokio::test]
async fn no_key_is_refused_after_a_cluster_failover() {
    a_failover_refuses_no_key(Topology::Cluster).await;
}

#[tokio::test]
async fn no_key_is_refused_during_or_after_a_move_of_the_filters_slot() {
    let (cluster, origin) = (Deployment::start(Topology::Cluster).await, Origin::with_rows(0..20));
    let url = cluster.url();
    let writer = Instance::with(&url, &origin, filtered).await;
    writer.rebuild().await;
    let source = cluster.owner_of(FILTER).await;
    let target = cluster.servers().into_iter().find(|node| *node != source).unwrap();

    let migration = cluster.begin_migration(slot_of(FILTER), &target).await;
    migration.move_key(FILTER).await;
    let created = Vec::from_iter((20..40).map(|id| origin.bump(id).id));
    writer.rows.invalidate_many(&created).await.unwrap();
    a_newcomer_finds(&url, &origin, 10..30).await;
    migration.finish().await;

    a_newcomer_finds(&url, &origin, 30..40).await.filter_reaches(FilterState::ServerChanged).await;
    let replayed = async || writer.client.health().queued_writes == 0;
    eventually("the adds are replayed", PATIENCE, replayed).await;
    writer.rebuild().await;
    writer.rejects_unknown_ids().await;
}

#[tokio::test]
async fn a_filter_past_its_greatest_age_or_without_room_for_a_key_rejects_nothing() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..20));
    let url = server.url();
    let builder = Instance::with(&url, &origin, filtered).await;
    let strict = Instance::with(&url, &origin, |rows| filtered(rows).bloom_max_age(SECOND)).await;
    builder.rebuild().await;
    strict.filter_reaches(FilterState::TooOld).await;
    strict.rejects_nothing().await;
    builder.rejects_unknown_ids().await;

    server.command(["CONFIG", "SET", "maxmemory", "1"]).await;
    builder.create(20..40).await;
    server.command(["CONFIG", "SET", "maxmemory", "0"]).await;
    a_newcomer_finds(&url, &origin, 0..40).await;
    builder.filter_reaches(FilterState::NotBuilt).await;
}
