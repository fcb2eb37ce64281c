//! Building beside the live filter.

use futures_util::{StreamExt, stream};
use seawall::{ErrorKind, FilterState};
use seawall_tests::{Deployment, Link, Origin, OriginError, Server, Topology};

use crate::instance::Instance;
use crate::penetration::filtered::{FilterChecks, a_newcomer_finds, filtered, listing};
use crate::penetration::{NEXT, RECORD, UPLOAD};

async fn rebuilds_lose_no_key(topology: Topology) {
    let (deployment, origin) = (Deployment::start(topology).await, Origin::with_rows(0..100));
    let url = deployment.url();
    let writer = Instance::with(&url, &origin, |rows| rows).await;
    // It has read the record from before there was any filter.
    writer.create(100..110).await;
    let first = Instance::with(&url, &origin, filtered).await;
    let larger = Instance::with(&url, &origin, |rows| rows.bloom(200_000, 0.000_1)).await;

    for (builder, from) in [(&first, 200), (&larger, 300), (&first, 400)] {
        writer.create(from..from + 20).await;
        let listed = origin.ids().len() as u64;
        let rebuild = builder.rebuild_halfway().await;
        writer.create(from + 20..from + 60).await;
        let meanwhile = a_newcomer_finds(&url, &origin, from + 20..from + 40).await;
        if from > 200 {
            meanwhile.rejects_unknown_ids().await;
        }
        assert_eq!(rebuild.finish().await.unwrap(), listed);
        a_newcomer_finds(&url, &origin, from..from + 60).await.rejects_unknown_ids().await;
    }
    larger.finds(0..50).await;

    // A key that was written lately is not rejected, in case a failover has lost its bits.
    let deleted = Vec::from_iter(50..100);
    deleted.iter().for_each(|id| origin.remove(*id));
    first.rebuild().await;
    assert_eq!(first.rejections(&deleted).await, deleted.len());
}

#[tokio::test]
async fn a_rebuild_keeps_rows_created_before_and_during_it_and_drops_deleted_ones() {
    rebuilds_lose_no_key(Topology::Single).await;
}

#[tokio::test]
async fn a_rebuild_on_a_cluster_does_the_same() {
    rebuilds_lose_no_key(Topology::Cluster).await;
}

#[tokio::test]
async fn a_build_that_fails_or_loses_a_part_leaves_the_live_filter() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..100));
    let (url, link) = (server.url(), Link::start(&server).await);
    let writer = Instance::with(&url, &origin, |rows| rows).await;
    let builder = Instance::with(&link.url(), &origin, filtered).await;
    builder.rebuild().await;

    let failing = || listing(&origin).take(50).chain(stream::iter([Err(OriginError)]));
    let error = builder.rows.rebuild_bloom(failing).await.unwrap_err();
    assert_eq!((error.kind(), error.downcast_ref()), (ErrorKind::Origin, Some(&OriginError)));
    assert!(server.keys("shop:#filter-*").await.is_empty());
    a_newcomer_finds(&url, &origin, 0..100).await.rejects_unknown_ids().await;

    for (lost, from) in [(NEXT, 100), (UPLOAD, 200), (RECORD, 300)] {
        let rebuild = builder.rebuild_halfway().await;
        writer.create(from..from + 20).await;
        let swap = link.hold_request("\r\nswap\r\n");
        let lose = async {
            swap.held().await;
            assert_eq!(server.command(["DEL", lost]).await.integer(), 1);
            writer.create(from + 20..from + 40).await;
            swap.release();
        };
        let (built, ()) = tokio::join!(rebuild.finish(), lose);
        assert_eq!(built.unwrap_err().kind(), ErrorKind::RedisUnavailable);
        let newcomer = a_newcomer_finds(&url, &origin, from..from + 40).await;
        newcomer
            .filter_reaches(if lost == RECORD { FilterState::NotBuilt } else { FilterState::Ready })
            .await;
    }
}

#[tokio::test]
async fn a_rebuild_that_is_dropped_leaves_the_live_filter_and_room_for_the_next() {
    let origin = Origin::with_rows(0..100);
    let instance = Instance::without_redis(&origin, filtered).await;
    instance.rebuild().await;
    let rebuild = instance.rebuild_halfway().await;
    rebuild.build.abort();
    instance.create(100..110).await;
    instance.finds(0..110).await;
    instance.rejects_unknown_ids().await;
    assert_eq!(instance.rows.rebuild_bloom(|| listing(&origin)).await.unwrap(), 110);
}
