//! Cached absences.

use std::time::Instant;

use seawall::{Rate, Source};
use seawall_tests::{Origin, Server, eventually};

use crate::instance::Instance;
use crate::penetration::filtered::FilterChecks;
use crate::penetration::{PATIENCE, unknown_ids};

#[tokio::test]
async fn a_key_cached_as_absent_is_found_everywhere_once_it_is_created() {
    let (server, origin) = (Server::start().await, Origin::new());
    let url = server.url();
    let writer = Instance::with(&url, &origin, |rows| rows).await;
    let with_l1 = Instance::with(&url, &origin, |rows| rows).await;
    let without_l1 = Instance::with(&url, &origin, |rows| rows.l1_capacity(0)).await;

    for id in 0..20 {
        for instance in [&writer, &with_l1, &without_l1] {
            assert_eq!(instance.rows.get(&id).await.unwrap(), None);
        }
        assert_eq!(origin.loads_of(id), 1);

        writer.create(id..id + 1).await;
        without_l1.finds([id]).await;
        writer.finds([id]).await;
        let heard = async || with_l1.client.health().notices > id;
        eventually("the notice arrives", PATIENCE, heard).await;
        with_l1.finds([id]).await;
    }
}

#[tokio::test]
async fn absences_push_no_value_out_of_l1() {
    let origin = Origin::with_rows(0..100);
    let instance = Instance::without_redis(&origin, |rows| rows.l1_capacity(100)).await;
    instance.finds(0..100).await;
    // Read more often than the values, so that an admission policy alone would prefer them.
    for ids in unknown_ids(3, 500).chunks(10) {
        for _ in 0..4 {
            instance.rejections(ids).await;
        }
    }

    assert!(instance.rows.stats().l1_entries <= 100 + 10);
    for id in 0..100 {
        assert_eq!(instance.rows.lookup(&id).await.unwrap().source(), Source::L1);
    }
}

#[tokio::test]
async fn absences_are_written_to_redis_at_a_bounded_rate() {
    let (server, origin, began) = (Server::start().await, Origin::with_rows(0..50), Instant::now());
    let rate = Rate::per_second(10);
    let instance = Instance::with(&server.url(), &origin, |rows| rows.absent_rate(rate)).await;
    let ids = unknown_ids(4, 500);
    instance.rejections(&ids).await;
    instance.finds(0..50).await;
    let loads = origin.loads();
    instance.rejections(&ids).await;
    assert_eq!(origin.loads(), loads, "L1 has the absences that Redis was spared");

    instance.client.shutdown().await;
    let absences = server.keys("shop:row:*").await.len() - 50;
    let most = 10.0 + 10.0 * began.elapsed().as_secs_f64();
    assert!(absences >= 10 && absences as f64 <= most, "{absences} of at most {most}");
}
